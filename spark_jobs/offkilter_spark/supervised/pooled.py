"""The one model over all rows: where to train it, and its search and fit for each round of the split."""

from dataclasses import dataclass

from pyspark.sql import SparkSession

from offkilter.plurals import counted
from offkilter.run.attempt import Workspace
from offkilter.supervised.config import SupervisedModel
from offkilter.supervised.evaluation.split import SplitSide
from offkilter.supervised.features.profiling import FeatureStatistics
from offkilter.supervised.features.table import FeatureFiles
from offkilter.supervised.models.fitted import FittedModel
from offkilter.supervised.models.model_set import ModelSpec
from offkilter.supervised.models.one_node import OneNodeLearner, memory_needed
from offkilter.supervised.models.params import candidates, check_parameters, untranslated
from offkilter.supervised.models.search import Learner, is_fixed, search_round
from offkilter.tuning import Params, Trial
from offkilter_spark.fanout import fan_out
from offkilter_spark.supervised.resources import barrier_slots, node_cores, node_memory

ROWS_PER_WORKER = 50_000  # with fewer, XGBoost's workers spend longer agreeing on a split than finding it


@dataclass(frozen=True)
class TrainingMethod:
    library: str
    fits_one_node: bool
    workers: int
    rows: int
    reason: str


def choose_method(
    spark: SparkSession, model: SupervisedModel, spec: ModelSpec, stats: FeatureStatistics
) -> TrainingMethod:
    slots = barrier_slots(spark)
    needed, available = memory_needed(stats, spec), int(model.memory or node_memory(spark))
    fits = needed <= available
    workers = min(model.workers or (max(stats.rows // ROWS_PER_WORKER, 1) if fits else slots), slots)
    size = f"{stats.rows:,} rows of {counted(spec.encoding.width, 'feature')} need about {_size(needed)}"
    library, on_workers = model.type, f"XGBoost on {counted(workers, 'worker')}"
    if model.type == "auto" and fits:
        library = "lightgbm"
        reason = f"Chose LightGBM on one node: {size}, which fits in its {_size(available)}."
        reason += " Distributing it would only be slower."
    elif model.type == "auto":
        library = "xgboost"
        reason = f"Chose distributed {on_workers}: {size}, and one node has {_size(available)}."
        if ignored := untranslated(model):
            reason += f" It has no counterpart of {', '.join(ignored)}."
    else:
        names = {"lightgbm": "LightGBM on one node", "xgboost": on_workers, "spark_gbt": "Spark ML's boosted trees"}
        names["logistic"] = "Spark ML's linear model"
        reason = f"Trained {names[model.type]}, as model.type asks."
        if library == "lightgbm" and not fits:
            reason += f" It may run out of memory: {size}, and one node has {_size(available)}."
    return TrainingMethod(library, fits, workers, stats.rows, reason)


def _size(size: int) -> str:
    unit, name = next((each for each in ((1e9, "GB"), (1e6, "MB")) if size >= each[0]), (1e3, "kB"))
    return f"{size / unit:,.1f} {name}"


def check_parameter_names(model: SupervisedModel, task: str | None) -> None:
    """Without `task`, it accepts the names of both a classifier and a regressor."""

    def spark_names() -> set[str]:
        from offkilter_spark.supervised.distributed import spark_estimator

        tasks = [task] if task else ["binary", "regression"]
        return {param.name for each in tasks for param in spark_estimator(model.type, each).params}

    check_parameters(model, spark_names)


def fit_rounds(
    spark: SparkSession,
    workspace: Workspace,
    model: SupervisedModel,
    spec: ModelSpec,
    rows: FeatureFiles,
    method: TrainingMethod,
) -> tuple[list[FittedModel], list[Trial]]:
    """A model for each of `spec.fitted_rounds`, each tuned on its own training rows, and the last one's trials."""
    check_parameter_names(model, spec.target.task)
    library, threads, rounds = method.library, node_cores(spark), spec.fitted_rounds
    grid = candidates(model, library, spec.target, method.rows)

    def tune(learner: Learner) -> list[list[Trial]]:
        return [search_round(learner, grid, round, spec.split.folds) for round in rounds]

    def fit(learner: Learner, best: list[Params]) -> list[FittedModel]:
        return [learner.fit(params, SplitSide("train", round)) for round, params in zip(rounds, best, strict=True)]

    def on_one_node(also_fit: bool) -> tuple[list[list[Trial]], list[FittedModel]]:
        learner = OneNodeLearner.load(library, spec, rows, threads)
        trials = tune(learner)
        return trials, fit(learner, [each[0].candidate for each in trials]) if also_fit else []

    # In a task, because a cluster's driver is its smallest process.
    if library == "lightgbm":
        trials, fitted = fan_out(spark, on_one_node, [True])[0]
        return fitted, trials[-1]
    from offkilter_spark.supervised.distributed import DistributedLearner

    distributed = DistributedLearner(library, spec, spark, rows, workspace, method.workers)
    # Starting XGBoost's workers takes seconds, which a search would pay for each candidate and fold.
    if library == "xgboost" and method.fits_one_node and not is_fixed(grid, library):
        trials, _ = fan_out(spark, on_one_node, [False])[0]
    else:
        trials = tune(distributed)
    return fit(distributed, [each[0].candidate for each in trials]), trials[-1]

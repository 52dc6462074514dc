"""evaluate: measure the new models on held-out days, keep each customer's best, and calibrate the alerts."""

import uuid
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS, YEARS_DAYS
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.store.parts import read_parts
from offkilter.store.tables import MODELS
from offkilter_spark.anomaly.batches import BatchLoader, write_fleet
from offkilter_spark.anomaly.train import TrainedRound
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.series.batches import CustomerGroup, of_customers, version_named


def run(attempt: Attempt, spark: SparkSession) -> Output:
    trained = [TrainedRound.model_validate(each) for each in attempt.earlier["train"].facts["trained"]]
    if not trained:
        return Output()
    loader = BatchLoader.of(attempt)
    groups = loader.divide(task_slots(spark), YEARS_DAYS)
    versions = tuple(_new_version(attempt, spark, loader, groups, each) for each in trained)
    overall = pc.field("metric") == "loss_over_baseline"
    ratios = read_parts(loader.store, versions[-1].tables["evaluation"], where=overall)["value"].to_pylist()
    held_out = f"On held-out {loader.pipeline.period}s"
    summary = (f"{held_out}, the models' loss averages {each:.0%} of the seasonal baseline's." for each in ratios)
    return Output(generations=versions, summary=tuple(summary))


def _new_version(
    attempt: Attempt, spark: SparkSession, loader: BatchLoader, groups: list[CustomerGroup], trained: TrainedRound
) -> ModelVersion:
    workspace, previous = attempt.workspace, version_named(attempt, trained.previous)
    results = fan_out(spark, partial(_evaluate, loader, workspace, trained, previous), groups)
    histograms = pa.concat_tables([histograms for _, histograms in results])
    fleet, evaluation = engine.calibrate(loader.pipeline, loader.fleet(trained.fleet), histograms)
    name = uuid.uuid4().hex[:12]
    tables = {
        "models": tuple(part for parts, _ in results for part in parts),
        "evaluation": workspace.write("evaluation", evaluation),
        "fleet": (write_fleet(workspace, name, fleet),),
    }
    return ModelVersion(id=name, as_of=trained.as_of, fingerprint=loader.pipeline.model_fingerprint(), tables=tables)


def _evaluate(
    loader: BatchLoader, workspace: Workspace, trained: TrainedRound, current: ModelVersion | None, group: CustomerGroup
) -> tuple[tuple[Part, ...], pa.Table]:
    last_day, fleet = trained.as_of - timedelta(days=1), loader.fleet(trained.fleet)
    candidates = read_parts(loader.store, trained.models, MODELS, where=of_customers(group))
    retrained = set(candidates["customer"].to_pylist())
    # Customers who keep their models need far less of their data loaded.
    new = loader.batch([each for each in group if each.id in retrained], last_day, current)
    rest = [each for each in group if each.id not in retrained]
    old = loader.batch(rest, last_day, current, history_days=SCORING_DAYS, breakdown_days=0)
    models, histograms = zip(*(engine.evaluate(batch, fleet, candidates) for batch in (new, old)), strict=True)
    return workspace.write("models", pa.concat_tables(models).sort_by("customer")), pa.concat_tables(histograms)

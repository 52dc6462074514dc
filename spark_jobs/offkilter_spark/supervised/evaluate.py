"""evaluate: judge the new model on held-out rows, and make it current if it is no worse than the current one."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.run.attempt import Attempt
from offkilter.store.manifest import Generation, Output, Part
from offkilter.store.parts import read_parts
from offkilter.supervised.examples import Rows
from offkilter.supervised.feature_table import Built
from offkilter.supervised.inputs import pipeline_of
from offkilter.supervised.layout import LABEL, Layout
from offkilter.supervised.metrics import EXACT_ROWS, Tally, sum_tallies
from offkilter.supervised.model_set import ModelSet, Trained, model_table
from offkilter.supervised.recipe import Recipe
from offkilter.supervised.scorer import Scorer
from offkilter.supervised.split import Split
from offkilter.tables import EVALUATION, MODELS
from offkilter_spark.supervised.scoring import with_scorer

_ROUNDING = 1e-9  # the same model can differ from itself by this much, when tasks add up in another order


def run(attempt: Attempt, spark: SparkSession) -> Output:
    if not attempt.earlier["train"].facts:
        return Output()
    trained = Trained.model_validate(attempt.earlier["train"].facts)
    plan, base, pipeline = attempt.plan, attempt.view, pipeline_of(attempt.plan)
    built = Built.model_validate(attempt.earlier["features"].facts["built"])
    tables = trained.tables
    new = ModelSet.load(plan.store, tables)
    rows = Rows(plan.store, built.features.parts, built.validation.parts)
    if pipeline.model.coefficients and len(built.features.labels) < 2:
        rows = replace(rows, features=(), validation=())
    exact = built.features.labelled + built.validation.labelled <= EXACT_ROWS

    current = (
        ModelSet.load(plan.store, base.current.tables) if base.current and not pipeline.model.coefficients else None
    )
    obstacle = current and _why_not_comparable(current.recipe, new.recipe, built.layout)
    rival = None if obstacle else current
    tally, shared = _judge(spark, rows, new, (rival or new).recipe.split, exact=exact)
    figures = tally.figures(independent=trained.independent) if tally.rows else {}
    summary = [_describe(figures, built.layout)] if figures else []
    verdict = "It is the current model now."
    if obstacle or (rival and math.isnan(shared.merit)):
        obstacle = obstacle or "it was trained on the rows that are held out now."
        verdict = f"It is the current model now. The one before could not be compared with it: {obstacle}"
    elif rival:
        _, theirs = _judge(spark, rows, rival, new.recipe.split, exact=exact)
        scores = (
            f"{shared.headline} against {theirs.headline} on {shared.rows:,} {built.layout.unit} that neither has seen"
        )
        if shared.merit < theirs.merit - pipeline.model.tolerance - _ROUNDING * abs(theirs.merit):
            kept = f"The new model is worse than the current one, which stays: {scores}."
            return Output(summary=tuple(summary), notices=(f"{kept} model.tolerance sets what is accepted.",))
        verdict = f"It is no worse than the one before, and is the current model now: {scores}."

    assert plan.day is not None
    generation = Generation(
        id=attempt.id,
        as_of=max(plan.day, base.current.as_of) if base.current else plan.day,
        fingerprint=pipeline.model_fingerprint(),
        tables={
            name: parts
            for name, parts in (tables | _reports(attempt, new, tables["models"], tally, figures)).items()
            if parts
        },
    )
    saved = plan.store.uri(tables["model_files"][-1].path.rpartition("/")[0])
    summary += [verdict, f"Its files are in {saved}."]
    useless = figures.get("auc_low", figures.get("auc", 1)) <= 0.5 or figures.get("r2", 1) <= 0
    notices = ("On the held-out rows, the model is not clearly better than a guess.",) if useless else ()
    return Output(generations=(generation,), summary=tuple(summary), notices=notices)


def _why_not_comparable(current: Recipe, new: Recipe, layout: Layout) -> str | None:
    if (current.target.name, set(current.target.classes)) != (new.target.name, set(new.target.classes)):
        return "it predicts another label, or other classes."
    if current.target.task == "binary" and current.target.classes != new.target.classes:
        return "it gives the probability of the other class."
    for column in current.encoding.columns:
        if column.categories is None and layout.features.get(column.name) == "text":
            return f'it needs "{column.name}" to be a number.'
    return current.misfit(layout)


def _judge(spark: SparkSession, rows: Rows, models: ModelSet, other: Split, *, exact: bool) -> tuple[Tally, Tally]:
    """On all the rows that are held out from these models, and on those that `other` holds out too."""
    target, split = models.recipe.target, models.recipe.split

    def work(tables: Iterable[pa.Table], scorer: Scorer) -> tuple[Tally, Tally]:
        whole = shared = Tally(target)
        for table in tables:
            labels, scores = target.encode(table[LABEL]), scorer.blind_scores(table, split.places(table).round)
            whole = whole.add(Tally.of(target, labels, scores, exact=exact))
            shared = shared.add(
                Tally.of(target, np.where(other.places(table).round >= 0, labels, np.nan), scores, exact=exact)
            )
        return whole, shared

    wholes, shareds = zip((Tally(target), Tally(target)), *with_scorer(spark, rows, models, work), strict=True)
    return sum_tallies(wholes), sum_tallies(shareds)


def _describe(figures: dict[str, float], layout: Layout) -> str:
    start = f"On {figures['rows']:,.0f} held-out {layout.unit}, the new model has"
    if "rmse" in figures:
        return f"{start} RMSE {figures['rmse']:.5g} and mean absolute error {figures['mae']:.5g}."
    if "auc" not in figures:
        return f"{start} error {figures['error']:.2%}."
    interval = f" (95% interval {figures['auc_low']:.3f} to {figures['auc_high']:.3f})" if "auc_low" in figures else ""
    return (
        f"{start} AUC {figures['auc']:.4f}{interval}, average precision {figures['average_precision']:.4f} "
        f"and error {figures['error']:.2%}."
    )


def _reports(
    attempt: Attempt, models: ModelSet, parts: tuple[Part, ...], tally: Tally, figures: dict[str, float]
) -> dict[str, tuple[Part, ...]]:
    write, importance = attempt.workspace.write, models.in_use.importance
    pooled, *own = parts
    (row,) = read_parts(attempt.plan.store, [pooled], MODELS).to_pylist()
    if tally.rows:
        row |= {"holdout_loss": tally.loss, "baseline_loss": tally.baseline_loss}
    return {
        "models": (*write("models", model_table([row])), *own),
        "evaluation": write("evaluation", pa.table([list(figures), list(figures.values())], schema=EVALUATION)),
        "importance": write(
            "importance", pa.table({"feature": list(importance), "importance": list(importance.values())})
        ),
        "curves": write("curves", tally.curves()),
        "confusion": write("confusion", tally.confusion_table()) if tally.rows else (),
    }

"""evaluate: judge the new model on held-out rows, and make it current if it is no worse than the current one."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.store.parts import read_parts
from offkilter.store.tables import EVALUATION, MODELS
from offkilter.supervised.evaluation import promotion
from offkilter.supervised.evaluation.drift import Samples, add_to_samples
from offkilter.supervised.evaluation.metrics import EXACT_ROWS, MetricTotals
from offkilter.supervised.evaluation.promotion import Performance, PromotionDecision, is_guess
from offkilter.supervised.evaluation.split import ValidationSplit
from offkilter.supervised.features.layout import GIVEN, LABEL, FeatureLayout
from offkilter.supervised.features.table import BuiltFeatures, FeatureFiles
from offkilter.supervised.inputs import is_in_the_past, model_day, pipeline_of
from offkilter.supervised.models.model_set import ModelSet, ModelSpec, Scorer, TrainFacts
from offkilter_spark.supervised.scoring import drift_from, with_scorer

Measure = Callable[[ModelSet, ValidationSplit], tuple[MetricTotals, MetricTotals, list[Samples]]]


def run(attempt: Attempt, spark: SparkSession) -> Output:
    if not attempt.earlier["train"].facts:
        return Output()
    trained = TrainFacts.model_validate(attempt.earlier["train"].facts)
    plan, base, pipeline = attempt.plan, attempt.view, pipeline_of(attempt.plan)
    built = BuiltFeatures.model_validate(attempt.earlier["features"].facts["examples"])
    tables = trained.tables
    new = ModelSet.load(plan.store, tables)
    rows = FeatureFiles.of(plan.store, built)
    if pipeline.model.coefficients and len(built.features.labels) < 2:
        rows = replace(rows, features=(), validation=())
    measure = partial(_measure, spark, rows, exact=built.features.labelled + built.validation.labelled <= EXACT_ROWS)

    in_the_past = is_in_the_past(plan, base)
    champion = None if in_the_past or pipeline.model.coefficients else base.current
    current = champion and ModelSet.load(plan.store, champion.tables)
    totals, shared, _ = measure(new, (current or new).spec.split)
    figures = totals.figures(independent=trained.independent) if totals.rows else {}
    summary = [_describe(figures, built.layout)] if figures else []
    notices = ["On the held-out rows, the new model is not clearly better than a guess."] if is_guess(figures) else []
    assert plan.day is not None
    model_version = ModelVersion(id=attempt.id, as_of=plan.day, fingerprint=pipeline.model_fingerprint(), tables=tables)
    if base.current and in_the_past:
        summary.append(f"It scores this run alone, since the current model has seen {plan.day} or later days.")
        return Output(summary=tuple(summary), notices=tuple(notices), facts=model_version.model_dump(mode="json"))

    if current:
        decision = _decide(attempt, measure, built.layout, current, new.spec, Performance(figures, shared))
        if decision.is_no_worse:
            summary.append(f"It is no worse than the one before, and is the current model now: {decision.reason}")
        elif plan.request.force:
            forced = f"The new model is current now, as forced, though it {decision.reason}"
            notices.append(f"{forced} `offkilter rollback` undoes that.")
        else:
            kept = f"The current model stays. The new one {decision.reason} --force replaces it anyway."
            if current.spec.mismatch(built.layout):
                raise OffkilterError(f"{kept} Until then, or until the feature is back, nothing can be scored.")
            return Output(summary=tuple(summary), notices=(*notices, kept))
    else:
        summary.append("It is the current model now.")

    reports = tables | _reports(attempt, new, tables["models"], totals, figures)
    filled = {name: parts for name, parts in reports.items() if parts}
    model_version = model_version.model_copy(update={"as_of": model_day(plan, base), "tables": filled})
    summary.append(f"Its files are in {plan.store.uri(tables['model_files'][-1].path.rpartition('/')[0])}.")
    return Output(generations=(model_version,), summary=tuple(summary), notices=tuple(notices))


def _decide(
    attempt: Attempt, measure: Measure, layout: FeatureLayout, current: ModelSet, spec: ModelSpec, new: Performance
) -> PromotionDecision:
    """`spec` is the new model's."""
    if spec.stray_labels > current.spec.stray_labels:
        return PromotionDecision(False, "comes from labels that have a new value, which may be misspelt.")
    pipeline, champion = pipeline_of(attempt.plan), attempt.view.current
    assert champion is not None
    stored = read_parts(attempt.plan.store, champion.tables.get("evaluation", ()), EVALUATION).to_pylist()
    caveat, theirs = current.spec.mismatch(layout), MetricTotals(current.spec.target)
    if not (caveat or promotion.target_difference(current.spec.target, spec.target)):
        _, theirs, samples = measure(current, spec.split)
        if (drift := drift_from(attempt, current, samples, layout)).is_fatal:
            caveat = f"{drift}."
        elif champion.fingerprint != pipeline.model_fingerprint():
            caveat = "`source` or `features` has changed."
    recorded = {row["metric"]: row["value"] for row in stored}
    return promotion.compare(new, Performance(recorded, theirs), caveat, pipeline.model.tolerance, layout.unit)


def _measure(
    spark: SparkSession, rows: FeatureFiles, models: ModelSet, other: ValidationSplit, *, exact: bool
) -> tuple[MetricTotals, MetricTotals, list[Samples]]:
    """On all the rows that are held out from these models, and on those that `other` holds out too.

    Each task also gives samples of the second kind.
    """
    target, split = models.spec.target, models.spec.split

    def work(tables: Iterable[pa.Table], scorer: Scorer) -> tuple[MetricTotals, MetricTotals, Samples]:
        whole = shared = MetricTotals(target)
        samples: Samples = {}
        for table in tables:
            rounds, is_shared = split.places(table).round, other.places(table).round >= 0
            labels, scores = target.encode(table[LABEL]), scorer.held_out_scores(table, rounds)
            whole += MetricTotals.of(target, labels, scores, exact=exact)
            shared += MetricTotals.of(target, np.where(is_shared, labels, np.nan), scores, exact=exact)
            # The source and `validation.path` may differ in their columns, and only one of them is held out.
            if (held_out := is_shared & (rounds >= 0)).any() and (GIVEN in table.column_names) == bool(rows.validation):
                add_to_samples(samples, table.filter(held_out))
        return whole, shared, samples

    results, nothing = with_scorer(spark, rows, models, work), MetricTotals(target)
    whole, shared = sum((each[0] for each in results), nothing), sum((each[1] for each in results), nothing)
    return whole, shared, [samples for *_, samples in results]


def _describe(figures: dict[str, float], layout: FeatureLayout) -> str:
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
    attempt: Attempt, models: ModelSet, parts: tuple[Part, ...], totals: MetricTotals, figures: dict[str, float]
) -> dict[str, tuple[Part, ...]]:
    write, shares = attempt.workspace.write, models.in_use.importance
    pooled, *own = parts
    (row,) = read_parts(attempt.plan.store, [pooled], MODELS).to_pylist()
    if totals.rows:
        row |= {"holdout_loss": totals.loss, "baseline_loss": totals.baseline_loss}
    return {
        "models": (*write("models", pa.Table.from_pylist([row], MODELS)), *own),
        "evaluation": write("evaluation", pa.table([list(figures), list(figures.values())], schema=EVALUATION)),
        "importance": write("importance", pa.table({"feature": list(shares), "importance": list(shares.values())})),
        "curves": write("curves", totals.curves()),
        "confusion": write("confusion", totals.confusion_table()) if totals.rows else (),
    }

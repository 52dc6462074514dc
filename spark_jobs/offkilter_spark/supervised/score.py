"""score: a prediction from the current model for every row of `features`, labelled or not."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.supervised.evaluation.drift import Samples, add_to_samples
from offkilter.supervised.features.table import BuiltFeatures, FeatureFiles
from offkilter.supervised.inputs import cutoffs, is_in_the_past
from offkilter.supervised.models.model_set import ModelSet, Scorer
from offkilter_spark.supervised.scoring import drift_from, with_scorer


def run(attempt: Attempt, spark: SparkSession) -> Output:
    plan, workspace, model_version = attempt.plan, attempt.workspace, attempt.view.current
    assert model_version is not None  # the plan was refused otherwise, or `evaluate` has just made one
    if for_this_run := attempt.earlier["evaluate"].facts:
        model_version = ModelVersion.model_validate(for_this_run)
    built = BuiltFeatures.model_validate(attempt.earlier["features"].facts["built"])
    models, layout = ModelSet.load(workspace.store, model_version.tables), built.layout
    if mismatch := models.spec.mismatch(layout):
        raise OffkilterError(
            f"The current model can not score these features: {mismatch} Retrain it, or restore the pipeline file."
        )
    round = models.spec.fitted_rounds[-1]  # that of the model in use

    def work(tables: Iterable[pa.Table], scorer: Scorer) -> tuple[list[Part], int, Samples]:
        parts: list[Part] = []
        samples: Samples = {}
        unscored = 0
        for rows in tables:
            scores, is_own = scorer.scores(rows, round)
            columns = {key: rows[key] for key in layout.keys} | scorer.spec.target.columns(scores)
            if scorer.spec.per_customer:
                columns["model"] = pa.array(["pooled", "own"]).take(is_own.astype(np.int8))
            parts += workspace.write("predictions", pa.table(columns))
            unscored += columns["prediction"].null_count
            add_to_samples(samples, rows)
        return parts, unscored, samples

    rows = replace(FeatureFiles.of(workspace.store, built), validation=(), labelled_only=False)
    results = with_scorer(spark, rows, models, work)
    unscored = sum(count for _, count, _ in results)
    notices = []
    if (drift := drift_from(attempt, models, [samples for *_, samples in results], layout)).findings:
        if drift.is_fatal and not plan.request.force:
            raise OffkilterError(
                f"Nothing was published, because the model's features have changed too much to trust it: {drift}. "
                "Repair the source. If the change is real, retrain with --force, or list the feature in "
                "features.allow_drift."
            )
        notices.append(f"Predictions may be off: {drift}.")
    if unscored:
        notices.append(f"{unscored:,} {layout.unit} have no prediction: they lack a feature that has a coefficient.")
    if model_version.fingerprint != plan.pipeline.model_fingerprint():
        notices.append(
            "`source` or `features` has changed since the current model was trained. "
            "If a feature now means something else, retrain with --force."
        )
    if cutoffs(plan)[0] is not None and model_version == attempt.view.current and is_in_the_past(plan, attempt.view):
        notices.append(f"The current model has seen {plan.day} or later days, so these predictions do not test it.")
    return Output(
        tables={"predictions": tuple(part for parts, *_ in results for part in parts)},
        summary=(f"Scored {built.features.rows - unscored:,} {layout.unit} with the model of {model_version.as_of}.",),
        notices=tuple(notices),
    )

"""score: a prediction from the current model for every row of `features`, labelled or not."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.store.manifest import Output, Part
from offkilter.supervised.examples import Rows
from offkilter.supervised.feature_table import Built
from offkilter.supervised.model_set import ModelSet
from offkilter.supervised.scorer import Scorer
from offkilter_spark.supervised.scoring import with_scorer


def run(attempt: Attempt, spark: SparkSession) -> Output:
    workspace, generation = attempt.workspace, attempt.view.current
    assert generation is not None  # the plan was refused otherwise, or `evaluate` has just made one
    built = Built.model_validate(attempt.earlier["features"].facts["built"])
    models, layout = ModelSet.load(workspace.store, generation.tables), built.layout
    if misfit := models.recipe.misfit(layout):
        raise OffkilterError(
            f"The current model can not score these features: {misfit} Retrain it, or restore the pipeline file."
        )
    round = models.round_in_use

    def work(tables: Iterable[pa.Table], scorer: Scorer) -> tuple[list[Part], int]:
        parts: list[Part] = []
        unscored = 0
        for rows in tables:
            scores, is_own = scorer.scores(rows, round)
            columns = {key: rows[key] for key in layout.keys} | scorer.recipe.target.columns(scores)
            if scorer.recipe.per_customer:
                columns["model"] = pa.array(["pooled", "own"]).take(is_own.astype(np.int8))
            parts += workspace.write("predictions", pa.table(columns))
            unscored += columns["prediction"].null_count
        return parts, unscored

    results = with_scorer(spark, Rows(workspace.store, built.features.parts, labelled_only=False), models, work)
    unscored = sum(count for _, count in results)
    notices = []
    if unscored:
        notices.append(f"{unscored:,} {layout.unit} have no prediction: they lack a feature that has a coefficient.")
    # A model that has just been compared on these features has shown that it suits them.
    if generation.fingerprint != attempt.plan.pipeline.model_fingerprint() and not attempt.earlier["train"].facts:
        notices.append(
            "`source` or `features` has changed since the current model was trained. "
            "If a feature now means something else, retrain."
        )
    return Output(
        tables={"predictions": tuple(part for parts, _ in results for part in parts)},
        summary=(f"Scored {built.features.rows - unscored:,} {layout.unit} with the model of {generation.as_of}.",),
        notices=tuple(notices),
    )

"""Trains each customer's own model, in the task that a shuffle has brought its rows to."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.plurals import counted
from offkilter.run.attempt import Workspace
from offkilter.store.manifest import Output, Part
from offkilter.supervised.config import SupervisedPipeline
from offkilter.supervised.failures import FailureCount, check_failures
from offkilter.supervised.features.table import FeatureFiles
from offkilter.supervised.models.model_set import ModelSpec, model_table
from offkilter.supervised.models.per_customer import CustomerTrainer
from offkilter.supervised.models.scorer import by_customer
from offkilter_spark.fanout import task_slots
from offkilter_spark.supervised.scoring import send_by_customer

_ROWS_PER_TASK = 50_000  # a model's size follows its rows, and a task holds its models until it writes them
_MAX_TASKS_PER_SLOT = 64


@dataclass(frozen=True)
class _CustomerModels:
    models: tuple[Part, ...]
    fold_models: tuple[Part, ...]
    types: Counter[str]
    failures: FailureCount


def train_own_models(
    spark: SparkSession,
    workspace: Workspace,
    pipeline: SupervisedPipeline,
    recipe: ModelSpec,
    examples: FeatureFiles,
    labelled: int,
    trained_through: date | None,
) -> Output:
    trainer = CustomerTrainer(pipeline.model, recipe, trained_through)

    def train(tables: dict[str, pa.Table]) -> _CustomerModels:
        held_out = dict(by_customer(tables["validation"])) if "validation" in tables else {}
        in_use, of_folds = [], []
        for customer, members in sorted(by_customer(tables["features"])) if "features" in tables else ():
            given = tables["validation"].take(held_out[customer]) if customer in held_out else None
            *earlier, last = trainer.rows_for(customer, tables["features"].take(members), given)
            in_use.append(last)
            of_folds += earlier
        failed = [
            f'the model of "{row["customer"]}" failed: {row["reason"].rstrip(".")}.'
            for row in in_use
            if row["type"] == "failed"
        ]
        return _CustomerModels(
            workspace.write("models", model_table(in_use)),
            workspace.write("fold_models", model_table(of_folds)),
            Counter(row["type"] for row in in_use),
            FailureCount(
                step="model.per_customer",
                outcome="The pooled model scores them.",
                tried=len(in_use),
                failed=len(failed),
                example=min(failed, default=""),
            ),
        )

    tasks = min(labelled / _ROWS_PER_TASK, _MAX_TASKS_PER_SLOT * task_slots(spark))
    exchange, sent = send_by_customer(spark, examples, tasks)
    results = exchange.receive([sent], train)
    types = sum((each.types for each in results), Counter[str]())
    return Output(
        tables={
            name: tuple(part for each in results for part in getattr(each, name)) for name in ("models", "fold_models")
        },
        summary=(
            f"Tuned a model of its own for {counted(types['lightgbm'], 'customer')}. "
            f"The pooled model scores the {types['pooled']:,} with too few labelled rows, and any with none.",
        ),
        notices=tuple(check_failures((each.failures for each in results), pipeline.model.max_failed)),
    )

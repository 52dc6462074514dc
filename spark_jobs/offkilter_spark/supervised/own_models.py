"""Trains each customer's own model, in the task that a shuffle has brought its rows to."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.pipeline.supervised import SupervisedPipeline
from offkilter.plurals import counted
from offkilter.run.attempt import Workspace
from offkilter.store.manifest import Output, Part
from offkilter.supervised.examples import Rows
from offkilter.supervised.model_set import model_table
from offkilter.supervised.per_customer import CustomerTrainer
from offkilter.supervised.recipe import Recipe
from offkilter.supervised.scorer import by_customer
from offkilter_spark.fanout import task_slots
from offkilter_spark.supervised.scoring import send_by_customer

_ROWS_PER_TASK = 50_000  # a model's size follows its rows, and a task holds its models until it writes them
_MAX_TASKS_PER_SLOT = 64


@dataclass(frozen=True)
class _Trained:
    models: tuple[Part, ...]
    fold_models: tuple[Part, ...]
    types: Counter[str]
    failures: list[str]


def train_own_models(
    spark: SparkSession,
    workspace: Workspace,
    pipeline: SupervisedPipeline,
    recipe: Recipe,
    examples: Rows,
    labelled: int,
    trained_through: date | None,
) -> Output:
    trainer = CustomerTrainer(pipeline.model, recipe, trained_through)

    def train(tables: dict[str, pa.Table]) -> _Trained:
        held_out = dict(by_customer(tables["validation"])) if "validation" in tables else {}
        in_use, of_folds = [], []
        for customer, members in sorted(by_customer(tables["features"])) if "features" in tables else ():
            given = tables["validation"].take(held_out[customer]) if customer in held_out else None
            *earlier, last = trainer.rows_for(customer, tables["features"].take(members), given)
            in_use.append(last)
            of_folds += earlier
        return _Trained(
            workspace.write("models", model_table(in_use)),
            workspace.write("fold_models", model_table(of_folds)),
            Counter(row["type"] for row in in_use),
            [f'"{row["customer"]}": {row["reason"]}' for row in in_use if row["type"] == "failed"][:1],
        )

    tasks = min(labelled / _ROWS_PER_TASK, _MAX_TASKS_PER_SLOT * task_slots(spark))
    exchange, sent = send_by_customer(spark, examples, tasks)
    results = exchange.receive([sent], train)
    types = sum((each.types for each in results), Counter[str]())
    notices: tuple[str, ...] = ()
    if failures := sorted(failure for each in results for failure in each.failures):
        share = f"{types['failed']:,} of {counted(types.total(), 'customer')}"
        sentence = f"The models of {share} failed, such as {failures[0].rstrip('.')}."
        if types["failed"] > pipeline.model.max_failed * types.total():
            raise OffkilterError(
                f"{sentence} That is more than model.max_failed ({pipeline.model.max_failed * 100:g}%)."
            )
        notices = (f"{sentence} The pooled model scores them.",)
    return Output(
        tables={
            name: tuple(part for each in results for part in getattr(each, name)) for name in ("models", "fold_models")
        },
        summary=(
            f"Tuned a model of its own for {counted(types['lightgbm'], 'customer')}. "
            f"The pooled model scores the {types['pooled']:,} with too few labelled rows, and any with none.",
        ),
        notices=notices,
    )

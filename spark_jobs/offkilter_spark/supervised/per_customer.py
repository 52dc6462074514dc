"""Trains each customer's own model, in the task that a shuffle has brought its rows to."""

from collections import Counter

import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.plurals import counted
from offkilter.run.attempt import Workspace
from offkilter.store.manifest import Output, Part
from offkilter.supervised.failures import FailureCount, check_failures, count_failures
from offkilter.supervised.features.table import FeatureFiles
from offkilter.supervised.grouping import row_numbers_by
from offkilter.supervised.models.model_set import write_models
from offkilter.supervised.models.per_customer import CustomerTrainer
from offkilter_spark.fanout import task_slots
from offkilter_spark.supervised.scoring import send_by_customer

_ROWS_PER_TASK = 50_000  # a model's size follows its rows, and a task holds its models until it writes them
_MAX_TASKS_PER_SLOT = 64


def train_own_models(
    spark: SparkSession, workspace: Workspace, trainer: CustomerTrainer, examples: FeatureFiles, labelled: int
) -> Output:
    def train(tables: dict[str, pa.Table]) -> tuple[dict[str, tuple[Part, ...]], Counter[str], FailureCount]:
        members = {name: row_numbers_by(rows["customer"]) for name, rows in tables.items()}
        held_out, in_use, of_folds = members.get("validation", {}), [], []
        for customer, own in sorted(members.get("features", {}).items()):
            given = tables["validation"].take(held_out[customer]) if customer in held_out else None
            *earlier, last = trainer.rows_for(customer, tables["features"].take(own), given)
            in_use.append(last)
            of_folds += earlier
        failed = (row for row in in_use if row["type"] == "failed")
        errors = [f'the model of "{row["customer"]}" failed: {row["reason"].rstrip(".")}.' for row in failed]
        failures = count_failures("model.per_customer", "The pooled model scores them.", len(in_use), errors)
        return write_models(workspace, in_use, of_folds), Counter(row["type"] for row in in_use), failures

    tasks = min(labelled / _ROWS_PER_TASK, _MAX_TASKS_PER_SLOT * task_slots(spark))
    exchange, sent = send_by_customer(spark, examples, tasks)
    written, counts, failures = zip(*exchange.receive([sent], train), strict=True)
    types = sum(counts, Counter[str]())
    return Output(
        tables={name: tuple(part for each in written for part in each[name]) for name in written[0]},
        summary=(
            f"Tuned a model of its own for {counted(types['lightgbm'], 'customer')}. "
            f"The pooled model scores the {types['pooled']:,} with too few labelled rows, and any with none.",
        ),
        notices=tuple(check_failures(failures, trainer.model.max_failed)),
    )

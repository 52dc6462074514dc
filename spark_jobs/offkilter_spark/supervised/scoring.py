"""Hands each task some rows, and the models that score them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import RDD
from pyspark.sql import SparkSession

from offkilter.store.manifest import Part
from offkilter.supervised.examples import Rows, read_part
from offkilter.supervised.model_set import ModelSet
from offkilter.supervised.scorer import Scorer
from offkilter.supervised.split import GIVEN
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.supervised.exchange import Exchange, Named, whole_waves

Result = TypeVar("Result")
_BUCKET_BYTES = 32 << 20  # of Parquet, which takes several times as much once read


def with_scorer(
    spark: SparkSession, rows: Rows, models: ModelSet, work: Callable[[Iterable[pa.Table], Scorer], Result]
) -> list[Result]:
    if not models.recipe.per_customer:
        return fan_out(spark, lambda share: work(share, Scorer(models)), rows.divided(task_slots(spark)))
    store = rows.store

    def own_models(part: Part) -> Named:
        table = read_part(store, part)
        yield "models", table.filter(pc.is_valid(table["customer"]))

    def score(tables: dict[str, pa.Table]) -> Result:
        return work([table for name, table in tables.items() if name != "models"], Scorer(models, tables.get("models")))

    exchange, sent = send_by_customer(spark, rows, sum(part.size for part in models.parts) / _BUCKET_BYTES)
    return exchange.receive([sent, exchange.send(spark, models.parts, own_models)], score)


def send_by_customer(spark: SparkSession, rows: Rows, at_least: float) -> tuple[Exchange, RDD]:
    """They arrive as `features` and `validation`."""

    def named(share: Rows) -> Named:
        return (("validation" if GIVEN in table.column_names else "features", table) for table in share)

    slots = task_slots(spark)
    exchange = Exchange("customer", whole_waves(max(rows.size / _BUCKET_BYTES, at_least), slots))
    return exchange, exchange.send(spark, rows.divided(slots), named)

"""Joins what is stored of lost files to the buckets that were aggregated from the files that are there."""

from collections.abc import Collection, Sequence
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from offkilter.series.config import Metric, SeriesPipeline
from offkilter.series.history.past import Past, StoredDays
from offkilter.series.history.reconciliation import Hold
from offkilter.series.tables import OF_SIZES, SERIES_TABLES
from offkilter.sources.origins import file_key
from offkilter.store import Store
from offkilter.store.manifest import SourceFile
from offkilter.store.tables import INSTANT
from offkilter_spark.series.aggregation import LEFT_OUT, UNREADABLE, WHOLE
from offkilter_spark.sources.sql import number_by_index
from offkilter_spark.transfer import as_frame, stored_frame

_HOLDS = pa.schema({"customer": pa.string(), "day": pa.date32(), "start": INSTANT, "end": INSTANT, "file": pa.int64()})
_HOLDS = _HOLDS.append(pa.field("if_fuller", pa.bool_()))
_BUCKET = ["customer", "day", "time"]
_UNKNOWN = float("nan")  # a metric that can not be computed, as opposed to one with nothing to aggregate


def is_on(day: str, days: Collection[date]) -> Column:
    numbers = ", ".join(str((each - date(1970, 1, 1)).days) for each in days)
    return F.expr(f"unix_date({day}) IN ({numbers})") if days else F.lit(False)


def _intervals(spark: SparkSession, holds: Sequence[Hold]) -> DataFrame:
    rows = as_frame(spark, pa.Table.from_pylist([vars(each) for each in holds], _HOLDS))
    return rows.groupBy("customer", "day").agg(F.collect_list(F.struct(*_HOLDS.names[2:])).alias("_holds"))


def _is_held(bucket: str) -> Column:
    holds = f"it.file IS NULL AND NOT it.if_fuller AND {bucket} BETWEEN it.start AND it.end"
    return F.expr(f"nvl(exists(_holds, it -> {holds}), false)")


def not_yet_counted(rows: DataFrame, files: Sequence[SourceFile], holds: Sequence[Hold]) -> DataFrame:
    """Leaves out the rows that a held bucket already counts, or that it must not."""
    if not holds:
        return rows
    intervals = _intervals(rows.sparkSession, holds).toDF("_customer", "_day", "_holds")
    key = number_by_index(list(map(file_key, files)))
    is_added = F.exists("_holds", lambda it: (it.file == key) & F.col("_time").between(it.start, it.end))
    return rows.join(intervals, ["_customer", "_day"], "left").where(~_is_held("_bucket") | is_added).drop("_holds")


def merged(
    spark: SparkSession,
    store: Store,
    pipeline: SeriesPipeline,
    past: Past,
    new: DataFrame | None,
    holds: Sequence[Hold],
    fuller_stays: Collection[date],
) -> DataFrame | None:
    """A held bucket is its stored value and its new one together. Else the new one wins, unless a fuller one stays."""
    days = {*fuller_stays, *(hold.day for hold in holds)}
    if (stored := stored_buckets(spark, store, past.definitions, days)) is None:
        return new
    stored = stored.join(_intervals(spark, holds), ["customer", "day"], "left")
    stored = stored.withColumns({"_held": _is_held("time"), "_stored": F.lit(True), "last": F.col("time")})
    may_stay = F.exists("_holds", lambda it: it.if_fuller) | is_on("day", fuller_stays)
    stored = stored.where(F.col("_held") | may_stay).drop("_holds")
    both = stored if new is None else _union(stored, new.withColumns({"_held": F.lit(False), "_stored": F.lit(False)}))
    bucket = Window.partitionBy(*_BUCKET)
    # A reading whose use is unknown, because the reading before it is gone, is left out.
    counts = F.col("split").isin(WHOLE, *[LEFT_OUT] * (not pipeline.source.cumulative))
    lead = F.sum(F.when(counts, F.expr("if(_stored, events, -events)")).otherwise(0)).over(bucket)
    alone = F.min("_stored").over(bucket)
    stays = F.max("_held").over(bucket) | (F.col("_stored") == ((lead > 0) | alone))
    staying = both.withColumn("_stays", stays).where("_stays").groupBy(*_BUCKET, "split", "value")
    return staying.agg(F.max("last").alias("last"), *combined_metrics(pipeline))


def combined_metrics(pipeline: SeriesPipeline) -> list[Column]:
    """Aggregates that make one bucket of several, which have no row in common."""
    combined = [F.sum("events").alias("events")]
    for index, metric in enumerate(pipeline.metrics.values()):
        for name, how in ((f"actual_{index}", metric.aggregate.merge), (f"log_size_{index}", "mean")):
            combined.append(_combined(name, how).alias(name))
        combined += _extremes(index, metric)
    return combined


def _extremes(index: int, metric: Metric) -> list[Column]:
    """A part that has values but no extremes makes them unknown. One without values has no say."""
    actual, highest, lowest = (f"{name}_{index}" for name in ("actual", "highest", "lowest"))
    # A metric such as coalesce(sum(x), 0) is 0 without any value.
    has_actual = f"{actual} IS NOT NULL" if metric.aggregate.nullable else f"nvl({actual}, 0) != 0"
    is_known = F.expr(f"every({highest} IS NOT NULL OR NOT ({has_actual} OR log_size_{index} IS NOT NULL))")
    return [F.when(is_known, F.max(highest)).alias(highest), F.when(is_known, F.min(lowest)).alias(lowest)]


def stored_buckets(
    spark: SparkSession, store: Store, definitions: Sequence[StoredDays], days: set[date]
) -> DataFrame | None:
    frames = [frame for each in definitions for frame in _stored(spark, store, each, days & each.days)]
    return reduce(_union, frames) if frames else None


def _union(first: DataFrame, second: DataFrame) -> DataFrame:
    return first.unionByName(second, allowMissingColumns=True)


def _combined(name: str, how: str | None) -> Column:
    mean = f"try_divide(sum({name} * events), sum(if({name} IS NULL, NULL, events)))"
    several = {"add": F.sum(name), "min": F.min(name), "max": F.max(name), "mean": F.expr(mean)}
    single = F.when((F.count(F.lit(1)) == 1) | F.isnan(F.max(name)), F.max(name))  # NaN is the greatest of all
    return single.otherwise(several[how] if how else F.when(F.count(name) > 0, _UNKNOWN))


def _stored(spark: SparkSession, store: Store, definition: StoredDays, days: Collection[date]) -> list[DataFrame]:
    """In the shape that `aggregate` gives, with today's metrics and breakdown columns."""
    if not days:
        return []
    history, breakdown, dropped = (
        stored_frame(spark, store, definition.tables[name], SERIES_TABLES[name].schema, days)
        for name in ("history", "breakdown", "dropped")
    )
    wholes, splits = [F.coalesce(F.max("events"), F.lit(0)).alias("events")], []
    for index, place in enumerate(definition.metrics):
        is_known = (F.col("metric") == place[0]) & F.col("events").isNotNull() if place else F.lit(False)
        actual = F.when(F.max(is_known), F.max(F.when(is_known, F.col("actual")))).otherwise(_UNKNOWN)
        wholes += [
            actual.alias(f"actual_{index}"),
            *(F.max(F.when(is_known, F.col(name))).alias(f"{name}_{index}") for name in OF_SIZES),
        ]
        splits.append((F.col("actuals")[place[1]] if place else F.lit(_UNKNOWN)).alias(f"actual_{index}"))
    position = F.lit(None).cast("int")
    for index, name in enumerate(definition.breakdowns):
        position = F.when(F.col("dimension") == name, index).otherwise(position) if name else position
    return [
        history.groupBy(*_BUCKET).agg(*wholes).withColumn("split", F.lit(WHOLE)),
        breakdown.select(*_BUCKET, position.alias("split"), "value", "events", *splits).where("split IS NOT NULL"),
        dropped.selectExpr(*_BUCKET, f"if(unreadable, {UNREADABLE}, {LEFT_OUT}) AS split", "rows AS events"),
    ]

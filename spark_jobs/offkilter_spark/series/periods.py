"""Weeks and months, put together from days.

Counts, sums, minima and maxima follow from the stored days. Any other metric is aggregated from the period's rows if
they are all still there. If not, it keeps its stored value while its days are unchanged, and is otherwise unknown.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from offkilter.buckets import Period, day_start, days_between, first_day_of, last_day_of, period_name
from offkilter.plurals import either
from offkilter.run.attempt import Workspace
from offkilter.series.config import SeriesPipeline
from offkilter.series.history.past import Past, StoredDays
from offkilter.series.tables import DAILY_TABLES, HISTORY
from offkilter.store.manifest import Output, Part, on_days, without_days
from offkilter.store.parts import read_parts
from offkilter.store.tables import DAY, INSTANT, TEXT, schema_of
from offkilter_spark.series.aggregation import WHOLE, aggregate
from offkilter_spark.series.merging import combined_metrics, is_on, stored_buckets
from offkilter_spark.series.reading import CustomerRows
from offkilter_spark.series.writing import write_history
from offkilter_spark.transfer import as_frame

_KEY = ["customer", "day", "_part"]


def needs_rows(pipeline: SeriesPipeline) -> bool:
    """The mean of days' means is off where some rows have no value."""
    merges = {metric.aggregate.merge for metric in pipeline.metrics.values()}
    return pipeline.period != "day" and not merges <= {"add", "min", "max"}


def stale_periods(pipeline: SeriesPipeline, past: Past, touched: Collection[date]) -> set[date]:
    """Those with a touched day, and those whose rows `withdraw` or `repair` took out."""
    if pipeline.period == "day":
        return set()
    stored = {last_day_of(day, pipeline.period) for day in _days(past.parts("history"))}
    return {last_day_of(day, pipeline.period) for day in touched} | (stored - _days(past.parts("period_history")))


def days_of(periods: Iterable[date], period: Period) -> set[date]:
    return {day for last in periods for day in days_between(first_day_of(last, period), last)}


def _days(parts: Iterable[Part]) -> set[date]:
    return {day for part in parts for day in part.days or ()}


def with_periods(
    reader: CustomerRows, workspace: Workspace, past: Past, by_day: Output, stale: set[date], rows: DataFrame | None
) -> Output:
    """`by_day`, with its `history` and `breakdown` rolled up.

    `rows` are those that count on the days of the `stale` periods, as far as their files are there.
    """
    pipeline, tables = reader.pipeline, by_day.tables
    if pipeline.period == "day":
        return by_day
    written = dict.fromkeys(DAILY_TABLES, tuple[Part, ...]())
    days = days_of(stale, pipeline.period)
    if size := sum(part.size for part in on_days(tables["history"], days)):
        assert by_day.sources is not None
        metrics = tuple((name, place) for place, name in enumerate(pipeline.metrics))
        now = StoredDays(by_day.sources, tables, frozenset(days), metrics, tuple(pipeline.breakdown_columns))
        buckets = _rolled_up(reader, workspace, past, now, days, rows)
        written = write_history(buckets, pipeline, workspace, size, periods=True).tables
    before = {name: past.parts(f"period_{name}") for name in DAILY_TABLES}
    published = {name: without_days(before[name], stale) + written[name] for name in DAILY_TABLES}
    published |= {daily: tables[name] for name, daily in DAILY_TABLES.items()}
    notices = [] if past.redefinition else _notices(pipeline, workspace, before["history"], written["history"])
    return by_day.model_copy(update={"tables": tables | published, "notices": (*by_day.notices, *notices)})


def _rolled_up(
    reader: CustomerRows, workspace: Workspace, past: Past, now: StoredDays, days: set[date], rows: DataFrame | None
) -> DataFrame:
    spark, pipeline = reader.spark, reader.pipeline
    # `highest` and `lowest` are not among them, since they always follow from the days.
    values = [f"{name}_{index}" for index in range(len(pipeline.metrics)) for name in ("actual", "log_size")]
    old = [each for each in past.definitions if each.tables["period_history"]]
    comparable = [f"actual_{at}" for at in range(len(pipeline.metrics)) if all(each.metrics[at] for each in old)]
    digest = F.bit_xor(F.xxhash64("_date", "events", *comparable)).alias("_digest")

    def stored(definitions: Sequence[StoredDays]) -> DataFrame | None:
        found = stored_buckets(spark, workspace.store, definitions, days)
        return found and _keyed(found.withColumn("_date", F.col("day")), pipeline.period)

    def preferring(buckets: DataFrame, better: DataFrame, on: list[str]) -> DataFrame:
        """Each value of `better`, where that has one and is over as many rows."""
        keys = [*_KEY, "events", *on]
        better = better.groupBy(*keys).agg(F.lit(True).alias("_found"), *(F.min(n).alias(f"_{n}") for n in values))
        chosen = {n: F.when(F.col("_found"), F.nanvl(f"_{n}", n)).otherwise(F.col(n)) for n in values}
        return buckets.join(better, keys, "left").withColumns(chosen).select(*buckets.columns)

    daily = stored([now])
    assert daily is not None
    buckets = daily.groupBy(*_KEY, "split", "value").agg(*combined_metrics(pipeline), digest)
    if needs_rows(pipeline):
        earlier, kept = stored(old), stored([_periods_of(each, days) for each in old])
        if earlier and kept:
            buckets = preferring(buckets, kept.join(earlier.groupBy(*_KEY).agg(digest), _KEY), ["_digest"])
        if rows:
            whole = {"_day": _last_day("_day", pipeline.period), "_bucket": F.lit(None).cast("timestamp")}
            exact = aggregate(spark, rows.where(is_on("_day", days)).withColumns(whole), pipeline)
            buckets = preferring(buckets, _keyed(exact, pipeline.period), [])
    return _with_start(reader, buckets.drop("_part", "_digest"), days)


def _periods_of(stored: StoredDays, days: set[date]) -> StoredDays:
    tables = {name: stored.tables[f"period_{name}"] for name in DAILY_TABLES} | {"dropped": ()}
    return replace(stored, tables=tables, days=frozenset(days))


def _keyed(buckets: DataFrame, period: Period) -> DataFrame:
    """`_part` stands for the split and its value, since a join matches no null."""
    keys = {"day": _last_day("day", period), "_part": F.to_json(F.struct("split", "value"))}
    return buckets.where(F.col("split") >= WHOLE).withColumns(keys)


def _last_day(day: str, period: Period) -> Column:
    return F.last_day(day) if period == "month" else F.date_add(F.trunc(day, "week"), 6)


def _with_start(reader: CustomerRows, buckets: DataFrame, days: Collection[date]) -> DataFrame:
    """Adds `time`, on each customer's own clock."""
    spark, period, usual = reader.spark, reader.pipeline.period, reader.pipeline.source.timezone
    starts = [
        {"_zone": zone, "day": last, "time": day_start(first_day_of(last, period), zone)}
        for last in {last_day_of(day, period) for day in days}
        for zone in {usual, *reader.zones.values()}
    ]
    zones = pa.table([list(reader.zones), list(reader.zones.values())], schema=schema_of(customer=TEXT, _zone=TEXT))
    times = pa.Table.from_pylist(starts, schema_of(_zone=TEXT, day=DAY, time=INSTANT))
    buckets = buckets.join(F.broadcast(as_frame(spark, zones)), "customer", "left").fillna({"_zone": usual})
    return buckets.join(F.broadcast(as_frame(spark, times)), ["_zone", "day"]).withColumn("last", F.col("time"))


def _notices(
    pipeline: SeriesPipeline, workspace: Workspace, before: Sequence[Part], written: Sequence[Part]
) -> list[str]:
    """Once for each period and metric that has become unknown."""

    def unknown(parts: Sequence[Part]) -> set[tuple[date, str]]:
        where, columns = pc.field("events").is_null(), ["day", "metric"]
        rows = read_parts(workspace.store, parts, HISTORY, days=_days(written), where=where, columns=columns)
        return {(row["day"], row["metric"]) for row in rows.group_by(columns).aggregate([]).to_pylist()}

    if not needs_rows(pipeline) or not (lost := unknown(written) - unknown(before)):
        return []
    return [
        f"Some files of {period_name(max(lost)[0], pipeline.period)} are gone, and without their rows "
        f"{either(sorted({metric for _, metric in lost}))} can not be computed. It is unknown for the customers "
        f"concerned. Keep files until their {pipeline.period} is over and its late rows have come."
    ]

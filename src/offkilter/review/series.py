"""A customer's values over time, with the buckets that had no rows put back as zero or as unknown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.buckets import day_buckets, day_end, days_between
from offkilter.review.results import Profile, Results, of_customers

_VALUES = ("actual", "expected", "low", "high")
_OF_HISTORY = ("actual", "events")


@dataclass(frozen=True)
class Window:
    customer: Profile
    metric: str
    first: date
    last: date

    @property
    def days(self) -> list[date]:
        return days_between(self.first, self.last)


@dataclass(frozen=True)
class Gap:
    """Buckets whose data is damaged or has not come."""

    start: float  # epoch seconds
    end: float
    reason: str


@dataclass(frozen=True)
class Series:
    """An entry for every bucket of the window. NaN is unknown; a day that was not scored has only `actual`."""

    window: Window
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    day: np.ndarray  # days since the window's first
    slot: np.ndarray  # place in the day, on the wall clock
    actual: np.ndarray
    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gaps: Sequence[Gap] = ()


def anomaly_pipeline(results: Results) -> AnomalyPipeline:
    assert isinstance(results.pipeline, AnomalyPipeline)
    return results.pipeline


def scored_series(results: Results, windows: Sequence[Window]) -> list[Series]:
    """Scores where there are any, and history on the other days."""
    scores = _read(results, "scores", [(window, window.days) for window in windows], _VALUES)
    unscored = [
        set(window.days) - set(pc.unique(rows["day"]).to_pylist()) for window, rows in zip(windows, scores, strict=True)
    ]
    history = _read(results, "history", list(zip(windows, unscored, strict=True)), _OF_HISTORY)
    return [_on_grid(results, *each) for each in zip(windows, _unknown(results, windows), history, scores, strict=True)]


def history_series(results: Results, windows: Sequence[Window]) -> list[Series]:
    history = _read(results, "history", [(window, window.days) for window in windows], _OF_HISTORY)
    return [_on_grid(results, *each, None) for each in zip(windows, _unknown(results, windows), history, strict=True)]


def part_of(results: Results, series: Series, dimension: str, value: str | None) -> np.ndarray:
    """The metric over only the rows that have this value, in the same buckets."""
    window, pipeline = series.window, anomaly_pipeline(results)
    has_value = pc.field("value").is_null() if value is None else pc.field("value") == value
    where = of_customers([window.customer.id]) & (pc.field("dimension") == dimension) & has_value
    rows = results.read("breakdown", days=window.days, where=where, columns=["time", "actuals"])
    part = series.actual * (0 if pipeline.missing_is_zero(window.metric) else np.nan)
    # Stored in the order that the metrics had at the last run. The file may have gained one since.
    index = list(pipeline.metrics).index(window.metric)
    rows = rows.filter(pc.list_value_length(pc.field("actuals")) > index)
    part[_places(series.start, rows)] = pc.list_element(rows["actuals"], index).to_numpy()
    return np.where(np.isnan(series.actual), np.nan, part)


def _places(starts: np.ndarray, rows: pa.Table) -> np.ndarray:
    seconds = rows["time"].cast(pa.int64()).to_numpy() // 1_000_000
    return (np.searchsorted(starts, seconds, "right") - 1).clip(0)


def _read(
    results: Results, table: str, wanted: Sequence[tuple[Window, Collection[date]]], values: Sequence[str]
) -> list[pa.Table]:
    """The rows of each window on the given days, from one pass over the files."""
    days_of: dict[str, set[date]] = defaultdict(set)
    for window, days in wanted:
        days_of[window.customer.id].update(days)
    rows = results.read_customers(table, days_of, ["customer", "metric", "day", "time", *values]).combine_chunks()
    return [
        rows.filter(
            of_customers([window.customer.id])
            & (pc.field("metric") == window.metric)
            & pc.field("day").isin(pa.array(days, pa.date32()))
        )
        for window, days in wanted
    ]


def _unknown(results: Results, windows: Sequence[Window]) -> list[pa.Table]:
    """For each window, the times at which its customer's data is damaged or has not come."""
    days, customers = {day for window in windows for day in window.days}, {window.customer.id for window in windows}
    rows = results.read("unknown", days=days, where=of_customers(customers))
    # Of a customer whose rows are still awaited, only its status tells.
    provisional = [day for day, scored in results.manifest.scored.items() if scored.provisional and day in days]
    awaited = of_customers(customers) & (pc.field("status") == "unknown")
    statuses = results.read("customers", days=provisional, where=awaited, columns=["customer", "day", "reason"])
    rows = pa.concat_tables([rows, statuses], promote_options="default")
    return [rows.filter(of_customers([window.customer.id])) for window in windows]


def _on_grid(results: Results, window: Window, unknown: pa.Table, history: pa.Table, scores: pa.Table | None) -> Series:
    zone, days = window.customer.zone, window.days
    by_day = [np.array(day_buckets(day, zone, results.bucket), np.int64).reshape(-1, 2) for day in days]
    start, slot = np.concatenate(by_day).T
    end = np.append(start[1:], int(day_end(window.last, zone).timestamp()))
    day = np.repeat(np.arange(len(days)), [len(buckets) for buckets in by_day])
    values = {name: np.full(len(start), np.nan) for name in _VALUES}

    def place(rows: pa.Table) -> None:
        at = _places(start, rows)
        for name in set(_VALUES) & set(rows.column_names):
            values[name][at] = rows[name].to_numpy()

    place(history)
    pipeline = anomaly_pipeline(results)
    if pipeline.missing_is_zero(window.metric):
        empty = np.isnan(values["actual"])
        has_begun = day >= day[~empty].min(initial=len(days))
        delivered_until = np.array([_delivered_until(results, each) for each in days])
        # Rows that were gone when the metric was defined could not be counted.
        uncounted = history.filter(pc.field("actual").is_null() & pc.field("events").is_null())
        is_counted = ~np.isin(day, day[_places(start, uncounted)])
        values["actual"][empty & has_begun & is_counted & (end <= delivered_until[day])] = 0
    if scores is not None:
        place(scores)
    gaps = []
    for row in unknown.to_pylist():
        since = row["start"].timestamp() if row["start"] else -np.inf
        until = row["end"].timestamp() if row["end"] else np.inf
        inside = np.flatnonzero((day == (row["day"] - window.first).days) & (end > since) & (start <= until))
        values["actual"][inside] = np.nan
        gaps += [Gap(start[inside[0]], end[inside[-1]], row["reason"])] if len(inside) else []
    return Series(window, start, end, day, slot, **values, gaps=gaps)


def _delivered_until(results: Results, day: date) -> float:
    """Data that has not arrived is not zero."""
    scored, sources = results.manifest.scored.get(day), results.manifest.sources
    if scored:
        return scored.until.timestamp() if scored.until else np.inf
    return np.inf if (sources and day in sources.days) or results.pipeline.calendar.is_closed(day) else -np.inf


def by_day(series: Series, *, total: bool) -> np.ndarray:
    """Each day's total or mean. A day that is known only in part has no total: it would look like a drop."""
    known = ~np.isnan(series.actual)
    size = len(series.window.days)
    sums = np.bincount(series.day[known], series.actual[known], minlength=size)
    if total:
        return np.where(np.bincount(series.day[~known], minlength=size) == 0, sums, np.nan)
    buckets = np.bincount(series.day[known], minlength=size)
    return np.where(buckets > 0, sums / buckets.clip(1), np.nan)


def usual_week(series: Series, bucket: timedelta, weeks: int) -> np.ndarray:
    """The lower quartile, median and upper quartile of each bucket from Monday on, over the last weeks."""
    per_day, days = timedelta(days=1) // bucket, len(series.window.days)
    recent = series.day >= days - 7 * weeks
    weekday = (series.day[recent] + series.window.first.weekday()) % 7
    seen = np.full((weeks, 7 * per_day), np.nan)
    seen[(days - 1 - series.day[recent]) // 7, weekday * per_day + series.slot[recent]] = series.actual[recent]
    # np.nanquantile loops over the columns in Python. Sorting puts the unknown last.
    seen.sort(axis=0)
    places = np.outer([0.25, 0.5, 0.75], ((~np.isnan(seen)).sum(axis=0) - 1).clip(0))
    below, above = (np.take_along_axis(seen, rounded(places).astype(int), 0) for rounded in (np.floor, np.ceil))
    return below + (above - below) * (places % 1)

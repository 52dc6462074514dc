"""A customer's values over time, with the buckets that had no rows put back as zero or as unknown."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import days_between, first_day_of, last_day_of, periods_between
from offkilter.presentation.customers import NamedCustomer, SeriesResults, of_customers
from offkilter.series.completeness import MissingData
from offkilter.series.forecasting.matrices import WEEK, ratio
from offkilter.series.grid import bucket_grid
from offkilter.series.tables import HISTORY
from offkilter.store.manifest import Part
from offkilter.store.parts import read_parts
from offkilter.store.tables import table_spec

_VALUES = ("actual", "expected", "low", "high")


@dataclass(frozen=True)
class ChartWindow:
    customer: NamedCustomer
    metric: str
    first: date
    last: date

    @property
    def days(self) -> list[date]:
        return days_between(self.first, self.last)


@dataclass(frozen=True)
class ChartSeries:
    """An entry for every bucket of the window. NaN is unknown; a day that was not scored has only `actual`."""

    window: ChartWindow
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    day: np.ndarray  # days, weeks or months since the window's first
    slot: np.ndarray  # place in the day, on the wall clock
    actual: np.ndarray
    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gaps: dict[tuple[float, float], str]  # from when to when the data is damaged or has not come, and why


def read_series(results: SeriesResults, windows: Sequence[ChartWindow], *, scored: bool) -> list[ChartSeries]:
    """History, and with `scored` the scores instead on the days that have any."""
    period = results.period
    windows = [replace(w, first=first_day_of(w.first, period), last=last_day_of(w.last, period)) for w in windows]
    wanted = [(window, set(window.days)) for window in windows]
    scores = _read(results, "scores", wanted, _VALUES) if scored else [HISTORY.empty_table()] * len(wanted)
    for (_, days), rows in zip(wanted, scores, strict=True):
        days -= set(pc.unique(rows["day"]).to_pylist())
    history, unknown = _read(results, "history", wanted, ("actual", "events")), _unknown(results, windows)
    return [_on_grid(results, unknown, *each) for each in zip(windows, history, scores, strict=True)]


def part_of(results: SeriesResults, series: ChartSeries, dimension: str, value: str | None) -> np.ndarray:
    """The metric over only the rows that have this value, in the same buckets."""
    window, pipeline = series.window, results.pipeline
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
    results: SeriesResults, table: str, wanted: Sequence[tuple[ChartWindow, Collection[date]]], values: Sequence[str]
) -> list[pa.Table]:
    """The rows of each window on the given days, from one pass over the files."""
    days_of: dict[str, set[date]] = defaultdict(set)
    for window, days in wanted:
        days_of[window.customer.id].update(days)
    columns = ["customer", "metric", "day", "time", *values]

    def read(parts: Sequence[Part]) -> pa.Table:
        # A file is searched only for the customers who need it.
        held = {day for part in parts for day in part.days or ()}
        needing = [customer for customer, days in days_of.items() if not days.isdisjoint(held)]
        schema, where = table_spec(results.pipeline.kind, table).schema, of_customers(needing)
        return read_parts(results.store, parts if needing else [], schema, where=where, columns=columns)

    rows = results.read_each(table, read).combine_chunks()
    return [
        rows.filter(
            of_customers([window.customer.id])
            & (pc.field("metric") == window.metric)
            & pc.field("day").isin(pa.array(days, pa.date32()))
        )
        for window, days in wanted
    ]


def _unknown(results: SeriesResults, windows: Sequence[ChartWindow]) -> pa.Table:
    """The times at which the customers' data is damaged or has not come."""
    days, customers = {day for window in windows for day in window.days}, {window.customer.id for window in windows}
    rows = results.read("unknown", days=days, where=of_customers(customers))
    # Of a customer whose rows are still awaited, only its status tells.
    provisional = [day for day, scored in results.manifest.scored.items() if scored.provisional and day in days]
    awaited = of_customers(customers) & (pc.field("status") == "unknown")
    statuses = results.read("customers", days=provisional, where=awaited, columns=["customer", "day", "reason"])
    return pa.concat_tables([rows, statuses], promote_options="default")


def _on_grid(
    results: SeriesResults, unknown: pa.Table, window: ChartWindow, history: pa.Table, scores: pa.Table
) -> ChartSeries:
    grid = bucket_grid(window.first, window.last, window.customer.zone, results.bucket, results.period)
    start, end, day, days = grid.start, grid.end, grid.day_row, periods_between(window.first, window.last, grid.period)
    values = {name: np.full(len(start), np.nan) for name in _VALUES}

    def place(rows: pa.Table) -> None:
        at = _places(start, rows)
        for name in set(_VALUES) & set(rows.column_names):
            values[name][at] = rows[name].to_numpy()

    place(history)
    if results.pipeline.missing_is_zero(window.metric):
        empty = np.isnan(values["actual"])
        has_begun = day >= day[~empty].min(initial=len(days))
        delivered_until = np.array([_delivered_until(results, each) for each in days])
        # Rows that were gone when the metric was defined could not be counted.
        uncounted = history.filter(pc.field("actual").is_null() & pc.field("events").is_null())
        is_counted = ~np.isin(day, day[_places(start, uncounted)])
        values["actual"][empty & has_begun & is_counted & (end <= delivered_until[day])] = 0
    place(scores)
    gaps: dict[tuple[float, float], str] = {}
    for row in unknown.filter(of_customers([window.customer.id])).to_pylist():
        inside = grid.touching(row["day"], row["start"], row["end"])
        values["actual"][inside] = np.nan
        if len(inside):
            gaps.setdefault((start[inside[0]], end[inside[-1]]), row["reason"])
    for at, last in enumerate(days if grid.period != "day" else ()):
        # A part of a week or a month would look like a drop.
        gap = results.periods.gap(last) if last <= results.periods.latest(date.today()) else MissingData(None, None)
        if gap and last not in results.scored_days:
            values["actual"][at] = np.nan
            gaps |= {(start[at], end[at]): gap.notice} if gap.notice and last < results.periods.delivered[-1] else {}
    return ChartSeries(window, start, end, day, grid.slot, **values, gaps=gaps)


def _delivered_until(results: SeriesResults, day: date) -> float:
    """Data that has not arrived is not zero."""
    scored, sources = results.manifest.scored.get(day), results.manifest.sources
    if scored:
        return scored.until.timestamp() if scored.until else np.inf
    has_come = results.period != "day" or (sources and day in sources.days)
    return np.inf if has_come or results.pipeline.calendar.is_closed(day) else -np.inf


def by_day(series: ChartSeries, *, total: bool) -> np.ndarray:
    """Each day's total or mean. A day that is known only in part has no total: it would look like a drop."""
    known = ~np.isnan(series.actual)
    size = series.day[-1] + 1
    sums = np.bincount(series.day[known], series.actual[known], minlength=size)
    if total:
        return np.where(np.bincount(series.day[~known], minlength=size) == 0, sums, np.nan)
    return ratio(sums, np.bincount(series.day[known], minlength=size), np.nan)


def usual_week(series: ChartSeries, bucket: timedelta, weeks: int) -> np.ndarray:
    """The lower quartile, median and upper quartile of each bucket from Monday on, over the last weeks."""
    per_day, days = timedelta(days=1) // bucket, len(series.window.days)
    recent = series.day >= days - WEEK * weeks
    weekday = (series.day[recent] + series.window.first.weekday()) % WEEK
    seen = np.full((weeks, WEEK * per_day), np.nan)
    seen[(days - 1 - series.day[recent]) // WEEK, weekday * per_day + series.slot[recent]] = series.actual[recent]
    # np.nanquantile loops over the columns in Python. Sorting puts the unknown last.
    seen.sort(axis=0)
    places = np.outer([0.25, 0.5, 0.75], ((~np.isnan(seen)).sum(axis=0) - 1).clip(0))
    below, above = (np.take_along_axis(seen, rounded(places).astype(int), 0) for rounded in (np.floor, np.ceil))
    return below + (above - below) * (places % 1)

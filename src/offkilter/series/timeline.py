"""A batch's tables as arrays, for one customer at a time."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from offkilter.buckets import DAY, last_closed, last_day_of, window_start
from offkilter.series.batch import Customer, Row, SeriesBatch
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio
from offkilter.series.grid import bucket_grid

Aspect = Literal["value", "events", "size"]  # of a metric: its value, the number of its events, or their typical size
_EPOCH = date(1970, 1, 1).toordinal()
_DAILY = 0.9  # readings a day, from which a meter is read daily
_SHORT_MADS = 5  # median absolute deviations, by which a meter that often skips readings may fall short
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Readings:
    """A metric in each real bucket. NaN is unknown."""

    value: np.ndarray
    events: np.ndarray
    size: np.ndarray
    highest: np.ndarray  # of its rows
    lowest: np.ndarray


def numbers_of(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy()


def seconds_of(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.int64()).to_numpy() // 1_000_000


def row_numbers_of(table: pa.Table, column: str) -> dict[tuple[str, str], np.ndarray]:
    """By customer and `column`."""
    numbered = table.select(["customer", column]).append_column("row", pa.array(np.arange(table.num_rows)))
    groups = numbered.group_by(["customer", column], use_threads=False).aggregate([("row", "list")])
    keys = zip(groups["customer"].to_pylist(), groups[column].to_pylist(), strict=True)
    return defaultdict(lambda: _NO_ROWS, zip(keys, groups["row_list"].to_numpy(), strict=True))


def by_customer(table: pa.Table) -> dict[str | None, list[Row]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["customer"]].append(row)
    return rows


class SeriesIndex:
    """Finds a customer's rows in each of a batch's tables."""

    def __init__(self, batch: SeriesBatch) -> None:
        self.batch, self.customers = batch, sorted(batch.customers, key=lambda customer: customer.id)
        self._unknown, self._models = by_customer(batch.unknown), by_customer(batch.models)
        self._history = row_numbers_of(batch.history, "metric")
        self._day = batch.history["day"].cast(pa.int32()).to_numpy() + _EPOCH

    def models(self, customer: Customer) -> dict[str, Row]:
        return {row["metric"]: row for row in self._models[customer.id]}

    def active_days(self, customer: Customer) -> np.ndarray:
        """The days that have events, as ascending ordinals."""
        rows = [self._history[customer.id, metric] for metric in self.batch.pipeline.metrics]
        return np.unique(self._day[np.concatenate(rows)])

    def unknown(self, customer: Customer) -> list[Row]:
        """Its rows of the `unknown` table, and one for each awaited day on which it has no events."""
        absent = (day for day in self.batch.awaited if day.toordinal() not in self.active_days(customer))
        awaited = [{"day": day, "start": None, "end": None, "reason": "Its rows are still awaited."} for day in absent]
        return self._unknown[customer.id] + awaited

    def wholly_unknown(self, customer: Customer) -> dict[date, str]:
        """The reason, by day. A week or a month is one bucket, so it is unknown if any part of it is."""
        period, rows = self.batch.pipeline.period, self.unknown(customer)
        whole = (row for row in rows if period != "day" or not (row["start"] or row["end"]))
        return {last_day_of(row["day"], period): row["reason"] for row in whole}

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        history = self.batch.history
        names = "actual", "events", "log_size", "highest", "lowest"
        return seconds_of(history["time"]), *(numbers_of(history[name]) for name in names)

    def history(self, customer: Customer, metric: str) -> list[np.ndarray]:
        """The times, and then the fields of `Readings`."""
        return [column[self._history[customer.id, metric]] for column in self._columns]


class SeriesTimeline:
    """Up to `days` days of one customer, which end with `last`. Nothing later can be reached through it.

    Where rows are weeks or months, `days` counts those, and they end with the last that is over by `last`.
    """

    def __init__(self, index: SeriesIndex, customer: Customer, last: date, days: int) -> None:
        self.index, self.customer, self.pipeline = index, customer, index.batch.pipeline
        period = self.pipeline.period
        last = last_closed(last, period)
        first = max(window_start(last, days, period), customer.first_day, index.batch.first_day)
        self.grid = bucket_grid(first, last, customer.timezone, self.pipeline.bucket, period)
        self.last, self.today = last, self.grid.shape[0] - 1
        self.delivered = self._delivered()
        self.readings = {metric: self._read(metric) for metric in self.pipeline.metrics}

    def _delivered(self) -> np.ndarray:
        grid, delivered = self.grid, np.ones(len(self.grid.start), bool)
        for day, instant in self.index.batch.gaps.items():
            buckets = grid.buckets(day)
            delivered[buckets] = instant is not None and grid.end[buckets] <= instant.timestamp()
        for each in self.index.unknown(self.customer):
            delivered[grid.touching(each["day"], each["start"], each["end"])] = False
        if grid.first < self.customer.first_day:
            delivered[:1] &= not self._began_late()
        return delivered

    def _began_late(self) -> bool:
        """Whether its first week or month would have had an event before its first day, at the usual rate."""
        times, _, events, *_ = self.index.history(self.customer, next(iter(self.pipeline.metrics)))
        grid, events = self.grid, events[(times < self.grid.end[-1]) & (events > 0)]
        lead = (self.customer.first_day - grid.first).days / ((grid.last_day(0) - grid.first).days + 1)
        return not len(events) or bool(lead * np.median(events) >= 1)

    def _read(self, metric: str) -> Readings:
        grid = self.grid
        times, *given = self.index.history(self.customer, metric)
        inside = (times >= grid.start[0]) & (times < grid.end[-1])
        buckets = np.searchsorted(grid.start, times[inside], "right") - 1
        columns = np.full((len(given), len(grid.start)), np.nan)
        columns[:, buckets] = [column[inside] for column in given]
        if self.pipeline.missing_is_zero(metric):
            # A sum over rows whose amounts are all empty is NULL, and counts as nothing too.
            columns[:2] = np.where(np.isnan(columns[:2]), 0, columns[:2])
        columns[np.isinf(columns) | ~self.delivered] = np.nan
        if (uncomputed := np.isnan(given[1][inside])).any():
            columns[:, self._without_rows_left(buckets, uncomputed)] = np.nan
        if grid.first <= self.customer.first_day and len(buckets):
            columns[:, : buckets.min()] = np.nan
        if grid.period != "day" and self.pipeline.metrics[metric].adds_up and not self.pipeline.missing_is_zero(metric):
            columns[:, self._lacks_a_day(columns[1])] = np.nan
        return Readings(*columns)

    def _lacks_a_day(self, events: np.ndarray) -> np.ndarray:
        """The weeks or months in which a meter has a day's readings too few, so that their sum would be a drop."""
        days, known = np.round((self.grid.end - self.grid.start) / DAY), events > 0
        if not known.any() or np.median((events / days)[known]) < _DAILY:
            return np.zeros_like(known)
        lacking = np.round(np.quantile((events / days)[known], 0.75) * days - events, 6)
        chance = _SHORT_MADS * np.median(np.abs(lacking[known] - np.median(lacking[known])))
        return lacking >= np.maximum(events / days, chance)

    def _without_rows_left(self, buckets: np.ndarray, uncomputed: np.ndarray) -> np.ndarray:
        """Where a metric is unknown, because the rows were gone when it was defined. Like a new customer, it waits."""
        rows = self.grid.day_row
        computed = np.unique(rows[buckets[~uncomputed]])
        lacking = np.setdiff1d(rows[buckets[uncomputed]], computed)
        unknown = np.isin(rows, lacking)
        unknown[buckets[uncomputed]] = True
        if len(lacking) and not (computed < lacking[0]).any():
            last = int(lacking[lacking < computed.min(initial=self.today + 1)].max())
            unknown |= (rows < last) | (self.today - last < self.pipeline.min_rows)
        return unknown

    def buckets_today(self, slots: tuple[int, int] | None = None) -> np.ndarray:
        """Those delivered, from the first of `slots` to the one before the second."""
        buckets, (first, end) = self.grid.buckets(self.last), slots or (0, self.grid.shape[1])
        return buckets[(self.grid.slot[buckets] >= first) & (self.grid.slot[buckets] < end) & self.delivered[buckets]]

    def bucket_weights(self, metric: str, aspect: Aspect) -> np.ndarray:
        """A mean of many events says more than a mean of few."""
        readings = self.readings[metric]
        known = ~np.isnan(getattr(readings, aspect))
        if aspect == "size" or self.pipeline.metrics[metric].shape == "average":
            return known * np.fmax(readings.events, 1)
        return known.astype(float)

    def series(self, metric: str, aspect: Aspect, count_like: bool) -> SeriesMatrix:
        values, weights = getattr(self.readings[metric], aspect), self.bucket_weights(metric, aspect)
        # The hour that a clock change repeats is the mean of its two buckets.
        weight = self.grid.matrix(weights)
        mean = ratio(self.grid.matrix(np.where(weights > 0, values, 0) * weights), weight)
        integer = aspect == "events" or self.pipeline.metrics[metric].shape == "count"
        return SeriesMatrix(mean, np.minimum(weight, 1) if count_like else weight, count_like, integer)

    @cached_property
    def active(self) -> np.ndarray:
        """Which days have events."""
        events = np.fmax.reduce([readings.events for readings in self.readings.values()])
        return np.bincount(self.grid.day_row, events > 0, self.today + 1) > 0

"""One customer's history as matrices of local days by slots of the wall clock."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.batch import Batch, Customer
from offkilter.buckets import day_buckets, day_end, days_between

# What is watched of a metric: its value, the number of its events, or their typical size.
Aspect = Literal["value", "events", "size"]
_EPOCH = date(1970, 1, 1).toordinal()


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: np.ndarray | float = 0.0) -> np.ndarray:
    """`top / bottom`, and `otherwise` where `bottom` is not above 0."""
    usable = bottom > 0
    return np.where(usable, top / np.where(usable, bottom, 1), otherwise)


@dataclass(frozen=True)
class Series:
    """Days by slots. An unknown value is 0 and has weight 0.

    A flow (a count, or a sum that is rarely negative) has noise that grows with its level, and effects on it multiply.
    Anything else is a level, and effects on it add.
    """

    values: np.ndarray
    weights: np.ndarray
    flow: bool
    whole: bool = False  # takes whole numbers only

    def without(self, days: np.ndarray) -> Series:
        return replace(self, weights=self.weights * ~days[:, None])

    def rows(self, days: slice | np.ndarray) -> Series:
        return replace(self, values=self.values[days], weights=self.weights[days])

    @property
    def mean(self) -> float:
        return float((self.values * self.weights).sum() / (self.weights.sum() or 1))


@dataclass(frozen=True)
class Grid:
    """The real buckets of consecutive days. A clock change gives a slot two buckets, or none."""

    first: date
    shape: tuple[int, int]
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    slot: np.ndarray
    cell: np.ndarray  # place in the flattened matrix
    offsets: np.ndarray  # of each day's first bucket

    def row(self, day: date) -> int:
        return (day - self.first).days

    def day(self, row: int | np.integer) -> date:
        return self.first + timedelta(days=int(row))

    def buckets(self, row: int) -> np.ndarray:
        return np.arange(self.offsets[row], self.offsets[row + 1])

    def marks(self, days: set[date] | list[date]) -> np.ndarray:
        marked = np.zeros(self.shape[0], bool)
        marked[[row for row in map(self.row, days) if 0 <= row < len(marked)]] = True
        return marked


@lru_cache(maxsize=4096)
def _day_array(day: date, zone: str, every: timedelta) -> np.ndarray:
    return np.array(day_buckets(day, zone, every), np.int64).reshape(-1, 2)


@lru_cache(maxsize=64)
def _grid(first: date, last: date, zone: str, every: timedelta) -> Grid:
    days = [_day_array(day, zone, every) for day in days_between(first, last)]
    start, slot = np.ascontiguousarray(np.concatenate(days).T)
    sizes, slots = [len(day) for day in days], timedelta(days=1) // every
    end = np.append(start[1:], int(day_end(last, zone).timestamp()))
    cell = np.repeat(np.arange(len(days)), sizes) * slots + slot
    return Grid(first, (len(days), slots), start, end, slot, cell, np.cumsum([0, *sizes]))


@dataclass(frozen=True)
class Readings:
    """A metric in each real bucket. NaN is unknown."""

    value: np.ndarray
    events: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Split:
    """A customer's breakdown by one column: a row for each bucket and value."""

    bucket: np.ndarray
    value: np.ndarray  # index into `names`, which are in order
    names: list[str | None]
    events: np.ndarray
    source: np.ndarray  # row of the batch's breakdown


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy()


def _seconds(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.int64()).to_numpy() // 1_000_000


class _Groups:
    """Finds the rows of a table that belong to a customer and a name, such as a metric's."""

    def __init__(self, table: pa.Table, customers: list[str], column: str, names: list[str]) -> None:
        def places(of: str, known: list[str]) -> np.ndarray:
            return pc.index_in(table[of], pa.array(known, pa.string())).fill_null(-1).to_numpy().astype(np.int64)

        customer, name = places("customer", customers), places(column, names)
        keys = np.where((customer < 0) | (name < 0), -1, customer * len(names) + name)
        self._order = np.argsort(keys, kind="stable")
        self._bounds = np.searchsorted(keys[self._order], np.arange(len(customers) * len(names) + 1))
        self._first = {customer: place * len(names) for place, customer in enumerate(customers)}
        self._names = names

    def rows(self, customer: str, name: str) -> np.ndarray:
        key = self._first[customer] + self._names.index(name)
        return self._order[self._bounds[key] : self._bounds[key + 1]]


class Ledger:
    """A batch's history and breakdown, indexed by customer."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._ids = [customer.id for customer in batch.customers]
        self._history = _Groups(batch.history, self._ids, "metric", list(batch.pipeline.metrics))
        self._amounts: dict[str, np.ndarray] = {}
        self._day = batch.history["day"].cast(pa.int32()).to_numpy() + _EPOCH

    def active_days(self, customer: Customer) -> np.ndarray:
        """The days that have events, as ascending ordinals."""
        rows = [self._history.rows(customer.id, metric) for metric in self.batch.pipeline.metrics]
        return np.unique(self._day[np.concatenate(rows)])

    @cached_property
    def _unknown(self) -> dict[str, list[dict]]:
        rows = defaultdict(list)
        for row in self.batch.unknown.to_pylist():
            rows[row["customer"]].append(row)
        return rows

    def unknown(self, customer: Customer) -> list[dict]:
        """Its rows of the `unknown` table, and one for each awaited day on which it has no events."""
        absent = (day for day in self.batch.awaited if day.toordinal() not in self.active_days(customer))
        awaited = [{"day": day, "start": None, "end": None, "reason": "Its rows are still awaited."} for day in absent]
        return self._unknown.get(customer.id, []) + awaited

    def timeline(self, customer: Customer, last: date, days: int) -> Timeline:
        """Up to `days` days that end with `last`. Nothing later can be reached through it."""
        first = max(last - timedelta(days=days - 1), customer.first_day, self.batch.first_day)
        return Timeline(self, customer, _grid(first, last, customer.timezone, self.batch.pipeline.bucket))

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        history = self.batch.history
        return _seconds(history["time"]), *(_numbers(history[name]) for name in ("actual", "events", "log_size"))

    def history(self, customer: Customer, metric: str) -> list[np.ndarray]:
        """Times, values, events and sizes."""
        rows = self._history.rows(customer.id, metric)
        return [column[rows] for column in self._columns]

    @cached_property
    def _breakdown(self) -> tuple[_Groups, np.ndarray, np.ndarray, np.ndarray, list[str | None]]:
        table = self.batch.breakdown
        names = pc.unique(table["value"]).sort()
        groups = _Groups(table, self._ids, "dimension", self.batch.pipeline.breakdown_columns)
        codes = pc.index_in(table["value"], names).to_numpy()
        return groups, _seconds(table["time"]), codes, _numbers(table["events"]), names.to_pylist()

    def amounts(self, metric: str) -> np.ndarray:
        """The metric in each row of the breakdown."""
        if metric not in self._amounts:
            place = list(self.batch.pipeline.metrics).index(metric)
            self._amounts[metric] = _numbers(pc.list_element(self.batch.breakdown["actuals"], place))
        return self._amounts[metric]

    def split(self, customer: Customer, column: str, grid: Grid, since: int) -> Split:
        groups, times, codes, events, names = self._breakdown
        rows = groups.rows(customer.id, column)
        rows = rows[(times[rows] >= since) & (times[rows] < grid.end[-1])]
        # In a set order, so that sums do not depend on that of the table.
        rows = rows[np.argsort((times[rows] - since) * len(names) + codes[rows], kind="stable")]
        present, value = np.unique(codes[rows], return_inverse=True)
        bucket = np.searchsorted(grid.start, times[rows], "right") - 1
        return Split(bucket, value, [names[code] for code in present], events[rows], rows)


class Timeline:
    def __init__(self, ledger: Ledger, customer: Customer, grid: Grid) -> None:
        self.ledger, self.customer, self.grid = ledger, customer, grid
        self.pipeline = ledger.batch.pipeline
        self.today = grid.shape[0] - 1
        self.delivered = np.ones(len(grid.start), bool)
        for day, instant in ledger.batch.gaps.items():
            if 0 <= (row := grid.row(day)) <= self.today:
                buckets = grid.buckets(row)
                self.delivered[buckets] = instant is not None and grid.end[buckets] <= instant.timestamp()
        for each in ledger.unknown(customer):
            if 0 <= (row := grid.row(each["day"])) <= self.today:
                buckets = grid.buckets(row)
                start, end = (
                    each[key].timestamp() if each[key] else far for key, far in (("start", -np.inf), ("end", np.inf))
                )
                self.delivered[buckets] &= (grid.end[buckets] <= start) | (grid.start[buckets] > end)
        self.readings = {metric: self._read(metric) for metric in self.pipeline.metrics}

    def _read(self, metric: str) -> Readings:
        grid = self.grid
        times, *given = self.ledger.history(self.customer, metric)
        inside = (times >= grid.start[0]) & (times < grid.end[-1])
        buckets = np.searchsorted(grid.start, times[inside], "right") - 1
        zero = self.pipeline.missing_is_zero(metric)
        columns = np.full((3, len(grid.start)), np.nan)
        columns[:, buckets] = [column[inside] for column in given]
        if zero:
            # A sum over rows whose amounts are all empty is NULL, and counts as nothing too.
            columns[:2] = np.where(np.isnan(columns[:2]), 0, columns[:2])
        columns[np.isinf(columns) | ~self.delivered] = np.nan
        if (uncomputed := np.isnan(given[1][inside])).any():
            columns[:, self._without_rows_left(buckets, uncomputed)] = np.nan
        if grid.first == self.customer.first_day and len(buckets):
            columns[:, : buckets.min()] = np.nan
        return Readings(*columns)

    def _without_rows_left(self, buckets: np.ndarray, uncomputed: np.ndarray) -> np.ndarray:
        """Where a metric is unknown, because the rows were gone when it was defined. Like a new customer, it waits."""
        rows = self.grid.cell // self.grid.shape[1]
        computed = np.unique(rows[buckets[~uncomputed]])
        lacking = np.setdiff1d(rows[buckets[uncomputed]], computed)
        unknown = np.isin(rows, lacking)
        unknown[buckets[uncomputed]] = True
        if len(lacking) and not (computed < lacking[0]).any():
            known_days = self.today - lacking[lacking < computed.min(initial=self.today + 1)].max()
            unknown |= (rows < self.today - known_days) | (
                timedelta(days=int(known_days)) < self.pipeline.model.min_history
            )
        return unknown

    def bucket_weights(self, metric: str, aspect: Aspect) -> np.ndarray:
        """A mean of many events says more than a mean of few."""
        readings = self.readings[metric]
        known = ~np.isnan(getattr(readings, aspect))
        if aspect == "size" or self.pipeline.metrics[metric].shape == "average":
            return known * np.fmax(readings.events, 1)
        return known.astype(float)

    def series(self, metric: str, aspect: Aspect, flow: bool) -> Series:
        grid, values = self.grid, getattr(self.readings[metric], aspect)
        weights, cells = self.bucket_weights(metric, aspect), grid.shape[0] * grid.shape[1]
        # The hour that a clock change repeats is the mean of its two buckets.
        weight = np.bincount(grid.cell, weights, cells)
        mean = ratio(np.bincount(grid.cell, np.where(weights > 0, values, 0) * weights, cells), weight)
        whole = aspect == "events" or self.pipeline.metrics[metric].shape == "count"
        return Series(
            mean.reshape(grid.shape), (np.minimum(weight, 1) if flow else weight).reshape(grid.shape), flow, whole
        )

    def split(self, column: str, days: int) -> Split:
        """Of the last `days` days."""
        since = self.grid.start[self.grid.offsets[max(self.today + 1 - days, 0)]]
        split = self.ledger.split(self.customer, column, self.grid, since)
        kept = self.delivered[split.bucket]
        return Split(split.bucket[kept], split.value[kept], split.names, split.events[kept], split.source[kept])

    @cached_property
    def active(self) -> np.ndarray:
        """Which days have events."""
        events = np.fmax.reduce([readings.events for readings in self.readings.values()])
        return np.bincount(self.grid.cell // self.grid.shape[1], events > 0, self.today + 1) > 0

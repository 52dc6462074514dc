"""A batch's tables as arrays, for one customer at a time."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.batch import Customer, CustomerBatch, Row
from offkilter.anomaly.forecasting.matrices import SeriesMatrix, bucket_grid, ratio

Aspect = Literal["value", "events", "size"]  # of a metric: its value, the number of its events, or their typical size
_EPOCH = date(1970, 1, 1).toordinal()
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Readings:
    """A metric in each real bucket. NaN is unknown."""

    value: np.ndarray
    events: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class DimensionRows:
    """A customer's breakdown by one column: a row for each bucket and value."""

    dimension: str
    names: list[str | None]  # of its values, in order
    bucket: np.ndarray
    value: np.ndarray  # index into `names`
    events: np.ndarray
    source: np.ndarray  # row of the batch's breakdown


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy()


def _seconds(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.int64()).to_numpy() // 1_000_000


def _row_numbers(table: pa.Table, column: str) -> dict[tuple[str, str], np.ndarray]:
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


class BatchIndex:
    """Finds a customer's rows in each of a batch's tables."""

    def __init__(self, batch: CustomerBatch) -> None:
        self.batch, self.customers = batch, sorted(batch.customers, key=lambda customer: customer.id)
        self.incidents, self.verdicts = by_customer(batch.incidents), by_customer(batch.verdicts)
        self._unknown, self._models = by_customer(batch.unknown), by_customer(batch.models)
        self._history, self._amounts = _row_numbers(batch.history, "metric"), dict[str, np.ndarray]()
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

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        history = self.batch.history
        return _seconds(history["time"]), *(_numbers(history[name]) for name in ("actual", "events", "log_size"))

    def history(self, customer: Customer, metric: str) -> list[np.ndarray]:
        """Times, values, events and sizes."""
        return [column[self._history[customer.id, metric]] for column in self._columns]

    @cached_property
    def breakdown(self) -> tuple[dict, np.ndarray, np.ndarray, np.ndarray, list[str | None]]:
        """Row numbers by customer and dimension; each row's time, events and value's code; and the codes' names."""
        table = self.batch.breakdown
        names = pc.unique(table["value"]).sort()
        events, codes = _numbers(table["events"]), pc.index_in(table["value"], names).to_numpy()
        return _row_numbers(table, "dimension"), _seconds(table["time"]), events, codes, names.to_pylist()

    def amounts(self, metric: str, rows: DimensionRows) -> np.ndarray:
        """The metric in each of the rows."""
        if metric not in self._amounts:
            place = list(self.batch.pipeline.metrics).index(metric)
            self._amounts[metric] = _numbers(pc.list_element(self.batch.breakdown["actuals"], place))
        return self._amounts[metric][rows.source]


class Timeline:
    """Up to `days` days of one customer, which end with `last`. Nothing later can be reached through it."""

    def __init__(self, index: BatchIndex, customer: Customer, last: date, days: int) -> None:
        self.index, self.customer, self.pipeline = index, customer, index.batch.pipeline
        first = max(last - timedelta(days=days - 1), customer.first_day, index.batch.first_day)
        self.grid = bucket_grid(first, last, customer.timezone, self.pipeline.bucket)
        self.last, self.today = last, self.grid.shape[0] - 1
        self.delivered = self._delivered()
        self.readings = {metric: self._read(metric) for metric in self.pipeline.metrics}
        self._breakdowns: dict[tuple[str, int], DimensionRows] = {}

    def _delivered(self) -> np.ndarray:
        grid, delivered = self.grid, np.ones(len(self.grid.start), bool)
        for day, instant in self.index.batch.gaps.items():
            buckets = grid.buckets(day)
            delivered[buckets] = instant is not None and grid.end[buckets] <= instant.timestamp()
        for each in self.index.unknown(self.customer):
            delivered[grid.touching(each["day"], each["start"], each["end"])] = False
        return delivered

    def _read(self, metric: str) -> Readings:
        grid = self.grid
        times, *given = self.index.history(self.customer, metric)
        inside = (times >= grid.start[0]) & (times < grid.end[-1])
        buckets = np.searchsorted(grid.start, times[inside], "right") - 1
        columns = np.full((3, len(grid.start)), np.nan)
        columns[:, buckets] = [column[inside] for column in given]
        if self.pipeline.missing_is_zero(metric):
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
        rows = self.grid.day_row
        computed = np.unique(rows[buckets[~uncomputed]])
        lacking = np.setdiff1d(rows[buckets[uncomputed]], computed)
        unknown = np.isin(rows, lacking)
        unknown[buckets[uncomputed]] = True
        if len(lacking) and not (computed < lacking[0]).any():
            last = int(lacking[lacking < computed.min(initial=self.today + 1)].max())
            unknown |= (rows < last) | (timedelta(days=self.today - last) < self.pipeline.model.min_history)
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

    def breakdown(self, dimension: str, days: int) -> DimensionRows:
        """Of the last `days` days."""
        if (dimension, days) not in self._breakdowns:
            grid, (numbers, times, events, codes, names) = self.grid, self.index.breakdown
            rows, since = numbers[self.customer.id, dimension], grid.start[grid.offsets[max(self.today + 1 - days, 0)]]
            rows = rows[(times[rows] >= since) & (times[rows] < grid.end[-1])]
            # In a set order, so that sums do not depend on that of the table.
            rows = rows[np.argsort((times[rows] - since) * len(names) + codes[rows], kind="stable")]
            present, value = np.unique(codes[rows], return_inverse=True)
            bucket = np.searchsorted(grid.start, times[rows], "right") - 1
            columns = (each[self.delivered[bucket]] for each in (bucket, value, events[rows], rows))
            self._breakdowns[dimension, days] = DimensionRows(dimension, [names[code] for code in present], *columns)
        return self._breakdowns[dimension, days]

    @cached_property
    def active(self) -> np.ndarray:
        """Which days have events."""
        events = np.fmax.reduce([readings.events for readings in self.readings.values()])
        return np.bincount(self.grid.day_row, events > 0, self.today + 1) > 0

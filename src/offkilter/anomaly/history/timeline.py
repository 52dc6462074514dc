"""A customer's series, with its breakdown by each dimension."""

from copy import copy
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from offkilter.anomaly.batch import CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.history.screening import without_gross_errors
from offkilter.series.batch import YEARS_DAYS, Customer
from offkilter.series.covariates.arrays import covariates_of
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.covariate_effects import DAYS_AHEAD
from offkilter.series.forecasting.matrices import SeriesMatrix
from offkilter.series.grid import bucket_grid
from offkilter.series.timeline import (
    Aspect,
    SeriesIndex,
    SeriesTimeline,
    by_customer,
    numbers_of,
    row_numbers_of,
    seconds_of,
)


@dataclass(frozen=True)
class DimensionRows:
    """A customer's breakdown by one column: a row for each bucket and value."""

    dimension: str
    names: list[str | None]  # of its values, in order
    bucket: np.ndarray
    value: np.ndarray  # index into `names`
    events: np.ndarray
    source: np.ndarray  # row of the batch's breakdown


class BatchIndex(SeriesIndex):
    batch: CustomerBatch

    def __init__(self, batch: CustomerBatch) -> None:
        super().__init__(batch)
        self.incidents, self.verdicts = by_customer(batch.incidents), by_customer(batch.verdicts)
        self._amounts: dict[str, np.ndarray] = {}

    @cached_property
    def breakdown(self) -> tuple[dict, np.ndarray, np.ndarray, np.ndarray, list[str | None]]:
        """Row numbers by customer and dimension; each row's time, events and value's code; and the codes' names."""
        table = self.batch.breakdown
        names = pc.unique(table["value"]).sort()
        events, codes = numbers_of(table["events"]), pc.index_in(table["value"], names).to_numpy()
        return row_numbers_of(table, "dimension"), seconds_of(table["time"]), events, codes, names.to_pylist()

    def amounts(self, metric: str, rows: DimensionRows) -> np.ndarray:
        """The metric in each of the rows."""
        if metric not in self._amounts:
            place = list(self.batch.pipeline.metrics).index(metric)
            self._amounts[metric] = numbers_of(pc.list_element(self.batch.breakdown["actuals"], place))
        return self._amounts[metric][rows.source]


class Timeline(SeriesTimeline):
    index: BatchIndex
    pipeline: AnomalyPipeline

    def __init__(self, index: BatchIndex, customer: Customer, last: date, days: int) -> None:
        super().__init__(index, customer, last, days)
        self._breakdowns: dict[tuple[str, int], DimensionRows] = {}
        self._screened: dict[tuple[str, Aspect, bool], SeriesMatrix] = {}

    def screened(self, metric: str, aspect: Aspect, count_like: bool) -> SeriesMatrix:
        """The series without its gross errors."""
        if (key := (metric, aspect, count_like)) not in self._screened:
            self._screened[key] = without_gross_errors(self.series(*key))
        return self._screened[key]

    @cached_property
    def years(self) -> "Timeline":
        """As far back as holidays and the time of year are learnt from."""
        whole = self.grid.first <= self.customer.first_day  # a copy, since a cycle would keep the batch in memory
        return copy(self) if whole else Timeline(self.index, self.customer, self.last, YEARS_DAYS)

    @cached_property
    def covariates(self) -> dict[str, Covariate]:
        """With the next days' too, on which a day may depend."""
        grid, batch = self.grid, self.index.batch
        if not batch.covariates.columns:
            return {}
        last = self.last + timedelta(days=DAYS_AHEAD * (grid.period == "day"))
        further = bucket_grid(grid.first, last, self.customer.timezone, self.pipeline.bucket, grid.period)
        return covariates_of(batch, self.customer, further)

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

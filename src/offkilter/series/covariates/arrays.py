"""A customer's covariates, on the grid of its series."""

from datetime import date, timedelta

import numpy as np

from offkilter.series.batch import Customer, SeriesBatch
from offkilter.series.covariates.values import Cells, CovariateColumn
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.grid import BucketGrid

_EPOCH = date(1970, 1, 1)
_LONGEST_ROW = 31  # days


def covariates_of(batch: SeriesBatch, customer: Customer, grid: BucketGrid) -> dict[str, Covariate]:
    """Every covariate, all NaN where nothing is known of it. The grid may run past the batch's last day.

    Several values in one cell give their mean, or the commonest text.
    """
    values, found = batch.covariates, {}
    day_rows = _day_rows(grid) if values.columns else np.arange(0)
    place = grid.first, grid.shape, customer.timezone
    for column in values.columns:
        last = values.last_shared.get(column.name)
        matrix = (
            last[1] if last and last[0] == place else _matrix(column, values.of(customer.id, column), grid, day_rows)
        )
        if column.shared:
            values.last_shared[column.name] = place, matrix
        found[column.name] = Covariate(matrix.copy(), tuple(column.levels))
    return found


def _day_rows(grid: BucketGrid) -> np.ndarray:
    """The row of each of the grid's days."""
    if grid.row(grid.first + timedelta(days=_LONGEST_ROW)) == _LONGEST_ROW:
        return np.arange(grid.shape[0])
    days = range(round((grid.end[-1] - grid.start[0]) / timedelta(days=1).total_seconds()))
    return np.array([grid.row(grid.first + timedelta(days=each)) for each in days])


def _matrix(column: CovariateColumn, cells: Cells, grid: BucketGrid, day_rows: np.ndarray) -> np.ndarray:
    if not column.dated:
        return _summary(column, np.zeros(len(cells.value), int), cells.value, 1).reshape(1, 1)
    (rows, slots), is_timed = grid.shape, ~np.isnan(cells.time)
    day = cells.day.astype(int) - (grid.first - _EPOCH).days
    dated = ~is_timed & (day >= 0) & (day < len(day_rows))
    at, values = day[dated], cells.value[dated]
    if column.zero and not column.levels and len(day_rows) > rows and not is_timed.any():
        at, values = np.arange(len(day_rows)), _summary(column, at, values, len(day_rows))
    by_row = _summary(column, day_rows[at], values, rows).reshape(rows, 1)
    if not is_timed.any():
        return by_row
    first = np.searchsorted(grid.end, cells.time[is_timed], "right")
    counts = np.searchsorted(grid.start, cells.end[is_timed], "left") - first
    covered = grid.cell[np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())]
    by_cell = _summary(column, covered, np.repeat(cells.value[is_timed], counts), rows * slots).reshape(rows, slots)
    return np.where(np.bincount(covered, minlength=rows * slots).reshape(rows, slots), by_cell, by_row)


def _summary(column: CovariateColumn, at: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Of the values at each of `size` places."""
    counts = np.bincount(at, minlength=size)
    if levels := len(column.levels):
        found = np.bincount(at * levels + values.astype(int), minlength=size * levels).reshape(size, levels).argmax(1)
    else:
        found = np.bincount(at, values, size) / np.maximum(counts, 1)
    return np.where(counts, found, 0.0 if column.zero else np.nan)

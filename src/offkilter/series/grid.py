"""Where each real bucket lies in a matrix of local days by slots of the wall clock."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache

import numpy as np

from offkilter.buckets import (
    Period,
    day_buckets,
    day_end,
    day_start,
    days_between,
    first_day_of,
    last_day_of,
    periods_apart,
)


@dataclass(frozen=True)
class BucketGrid:
    """The real buckets of consecutive days. A clock change gives a slot two buckets, or none.

    With a week or a month as the `period`, each row is one of those, and has one slot.
    """

    first: date
    shape: tuple[int, int]
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    day_row: np.ndarray
    slot: np.ndarray
    cell: np.ndarray  # place in the flattened matrix
    offsets: np.ndarray  # of each day's first bucket
    period: Period = "day"

    def row(self, day: date) -> int:
        return periods_apart(self.first, day, self.period)

    def day(self, row: int | np.integer) -> date:
        """The row's first."""
        return first_day_of(self.first, self.period, int(row))

    def last_day(self, row: int | np.integer) -> date:
        return last_day_of(self.first, self.period, int(row))

    def buckets(self, day: date) -> np.ndarray:
        row = self.row(day)
        return np.arange(self.offsets[row], self.offsets[row + 1]) if 0 <= row < self.shape[0] else np.arange(0)

    def touching(self, day: date, start: datetime | None, end: datetime | None) -> np.ndarray:
        """The day's buckets that hold any instant from `start` through `end`. None leaves that side open."""
        buckets = self.buckets(day)
        since, until = start.timestamp() if start else -np.inf, end.timestamp() if end else np.inf
        return buckets[(self.end[buckets] > since) & (self.start[buckets] <= until)]

    def mask(self, days: Iterable[date]) -> np.ndarray:
        marked = np.zeros(self.shape[0], bool)
        marked[[row for row in map(self.row, days) if 0 <= row < len(marked)]] = True
        return marked

    def matrix(self, by_bucket: np.ndarray | None) -> np.ndarray:
        """The sum in each cell. Given None, the number of buckets."""
        return np.bincount(self.cell, by_bucket, self.shape[0] * self.shape[1]).reshape(self.shape)


@lru_cache(maxsize=4096)
def _day_array(day: date, zone: str, every: timedelta) -> np.ndarray:
    return np.array(day_buckets(day, zone, every), np.int64).reshape(-1, 2)


@lru_cache(maxsize=64)
def bucket_grid(first: date, last: date, zone: str, every: timedelta, period: Period = "day") -> BucketGrid:
    if period != "day":
        row = np.arange(periods_apart(first, last, period) + 1)
        opens = [first_day_of(first, period, later) for later in range(len(row) + 1)]
        edges = np.array([int(day_start(day, zone).timestamp()) for day in opens])
        offsets = np.arange(len(opens))
        return BucketGrid(opens[0], (len(row), 1), edges[:-1], edges[1:], row, row * 0, row, offsets, period)
    days = [_day_array(day, zone, every) for day in days_between(first, last)]
    start, slot = np.ascontiguousarray(np.concatenate(days).T)
    sizes, slots = [len(day) for day in days], timedelta(days=1) // every
    end = np.append(start[1:], int(day_end(last, zone).timestamp()))
    row = np.repeat(np.arange(len(days)), sizes)
    return BucketGrid(first, (len(days), slots), start, end, row, slot, row * slots + slot, np.cumsum([0, *sizes]))

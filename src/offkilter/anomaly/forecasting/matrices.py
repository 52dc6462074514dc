"""A series as a matrix of local days by slots of the wall clock."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Self

import numpy as np

from offkilter.buckets import day_buckets, day_end, days_between

WEEK = 7  # also the days before every weekday has been seen, whose forecasts are guesses
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # `strftime` would follow the node's locale


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: np.ndarray | float = 0.0) -> np.ndarray:
    """`top / bottom`, and `otherwise` where `bottom` is not above 0."""
    usable = bottom > 0
    return np.where(usable, top / np.where(usable, bottom, 1), otherwise)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """0 where `np.average` would raise, for lack of any weight."""
    return float((values * weights).sum() / (weights.sum() or 1))


@dataclass(frozen=True)
class SeriesMatrix:
    """Days by slots. An unknown value is 0 and has weight 0.

    A count-like series (a count, or a sum that is rarely negative) has noise that grows with its level, and effects on
    it multiply. Anything else is a gauge, and effects on it add.
    """

    values: np.ndarray
    weights: np.ndarray
    count_like: bool
    integer: bool = False

    def without(self, days: np.ndarray) -> Self:
        return replace(self, weights=self.weights * ~days[:, None])

    def rows(self, days: slice | np.ndarray) -> Self:
        return replace(self, values=self.values[days], weights=self.weights[days])

    @property
    def mean(self) -> float:
        return weighted_mean(self.values, self.weights)


@dataclass(frozen=True)
class BucketGrid:
    """The real buckets of consecutive days. A clock change gives a slot two buckets, or none."""

    first: date
    shape: tuple[int, int]
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    day_row: np.ndarray
    slot: np.ndarray
    cell: np.ndarray  # place in the flattened matrix
    offsets: np.ndarray  # of each day's first bucket

    def row(self, day: date) -> int:
        return (day - self.first).days

    def day(self, row: int | np.integer) -> date:
        return self.first + timedelta(days=int(row))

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
def bucket_grid(first: date, last: date, zone: str, every: timedelta) -> BucketGrid:
    days = [_day_array(day, zone, every) for day in days_between(first, last)]
    start, slot = np.ascontiguousarray(np.concatenate(days).T)
    sizes, slots = [len(day) for day in days], timedelta(days=1) // every
    end = np.append(start[1:], int(day_end(last, zone).timestamp()))
    row = np.repeat(np.arange(len(days)), sizes)
    return BucketGrid(first, (len(days), slots), start, end, row, slot, row * slots + slot, np.cumsum([0, *sizes]))

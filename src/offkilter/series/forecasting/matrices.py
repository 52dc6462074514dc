"""A series as a matrix of local days by slots of the wall clock."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

WEEK = 7  # also the days before every weekday has been seen, whose forecasts are guesses
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # `strftime` would follow the node's locale
_MAD_TO_SD = 1.4826  # for a normal distribution


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: np.ndarray | float = 0.0) -> np.ndarray:
    """`top / bottom`, and `otherwise` where `bottom` is not above 0."""
    usable = np.greater(bottom, 0)
    if usable.all() and np.shape(otherwise) in ((), np.shape(top)):  # as is usual, and three times as fast
        return np.asarray(top / bottom)
    return np.where(usable, top / np.where(usable, bottom, 1), otherwise)


def median(values: np.ndarray) -> Any:
    """`np.median` over the last axis, whose checks take five times as long as sorting a customer's days does."""
    ordered, count = np.sort(values), values.shape[-1]
    if not count or np.isnan(ordered[..., -1]).any():
        return np.median(values, axis=-1)
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def column_medians(values: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """`np.nanmedian` over the first axis, which takes five times as long. `otherwise` where a column is all NaN."""
    ordered, count, columns = np.sort(values.T), (~np.isnan(values)).sum(axis=0), np.arange(values.shape[1])
    return np.where(count > 0, (ordered[columns, (count - 1) // 2] + ordered[columns, count // 2]) / 2, otherwise)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """0 where `np.average` would raise, for lack of any weight."""
    return float((values * weights).sum() / (weights.sum() or 1))


def robust_sd(residuals: np.ndarray) -> float:
    """From the median absolute deviation around 0."""
    return _MAD_TO_SD * float(median(np.abs(residuals).ravel()))


def column_sds(residuals: np.ndarray) -> np.ndarray:
    """`robust_sd` of each column without its NaN."""
    return _MAD_TO_SD * column_medians(np.abs(residuals), 0)


def garrote(size: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """Breiman's shrinkage factor: 0 up to the threshold, and near 1 far beyond it."""
    return np.maximum(1 - ratio(np.square(threshold) + 0 * size, size**2, 1), 0)


def run_lengths(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each value, the length of its run of equal ones, and how many values follow that run."""
    run = np.cumsum(np.diff(values, prepend=values[:1]) != 0)
    lengths = np.bincount(run)
    return lengths[run], len(values) - np.cumsum(lengths)[run]


def shifted(values: np.ndarray, effect: np.ndarray, count_like: bool) -> np.ndarray:
    """`effect` has a value for each row, or is a matrix."""
    effect = effect[:, None] if effect.ndim == 1 else effect
    return values * np.exp(effect) if count_like else values + effect


def interpolated(values: np.ndarray) -> np.ndarray:
    """With straight lines across NaN."""
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else np.zeros(len(values))


def sampled(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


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
    # Of covariates and the time of year, as a log ratio or a difference: one column for the day, or one for each slot.
    effect: np.ndarray | None = None

    def without(self, days: np.ndarray) -> Self:
        return replace(self, weights=self.weights * ~days[:, None])

    def rows(self, days: slice | np.ndarray) -> Self:
        effect = None if self.effect is None else self.effect[days]
        return replace(self, values=self.values[days], weights=self.weights[days], effect=effect)

    @property
    def mean(self) -> float:
        return weighted_mean(self.values, self.weights)

"""A series as a matrix of local days by slots of the wall clock."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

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

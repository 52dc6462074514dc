"""Prediction intervals, from the distribution of past errors in units of the usual error at that lead and level."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from offkilter.series.forecasting.additive import outages, weekly_means
from offkilter.series.forecasting.baseline import Forecast
from offkilter.series.forecasting.effects import CLOSED
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.model import BaselineFit
from offkilter.series.stored import StoredModel

_Z = np.linspace(-3.5, 3.5, 29)  # quantiles are kept at the probabilities that a normal distribution has here
_NORMAL = _Z * np.sqrt(np.pi / 2)  # its own, over its mean absolute error
_POOL_ROWS = 60  # of a series' own history that the fleet's distribution is worth
_RECENT_YEARS = {"day": 1, "week": 2, "month": 6}  # of errors that give the distribution
_CHECKED_LEVELS = (50, 80, 95)
# Held-out errors share their days, and so their luck. Intervals move half of the way, on a log scale, to fit them.
_TRUST, _FACTORS = 0.5, (1 / 4, 4)
QUIET = 0.25  # of its level: a bucket that known effects shrink further may well be empty
_FEWEST = 20  # errors, below which they show no distribution


class ErrorDistribution(StoredModel):
    quantiles: list[float] = _NORMAL.tolist()

    def bounds(self, level: float) -> np.ndarray:
        """Of the middle `level` percent."""
        z = NormalDist().inv_cdf(0.5 + level / 200)
        return np.interp([-z, z], _Z, self.quantiles) * max(z / _Z[-1], 1)


def distribution_of(errors: np.ndarray) -> ErrorDistribution:
    """Beyond what so many errors can show, the tails go on in a straight line."""
    errors = errors[np.isfinite(errors)]
    if len(errors) < _FEWEST:
        return ErrorDistribution()
    reach = min(-NormalDist().inv_cdf(2 / len(errors)), _Z[-1])
    shares = [NormalDist().cdf(z) for z in np.clip(_Z, -reach, reach)]
    middle, found = np.median(errors), np.quantile(errors, shares, method="weibull")
    return ErrorDistribution(quantiles=(middle + (found - middle) * np.maximum(np.abs(_Z) / reach, 1)).tolist())


def recent_errors(fit: BaselineFit) -> np.ndarray:
    """A first year's holidays came as a surprise, and will not again. Nor does an old outage say much."""
    target = fit.past.steps.target
    return fit.errors[_telling(fit.inputs, int(target.max(initial=0)) + 1)[target]].ravel()


def _telling(inputs: Inputs, end: int) -> np.ndarray:
    series, days = inputs.series, inputs.days
    recent = np.arange(len(days.number)) >= end - days.year * _RECENT_YEARS[days.period]
    return recent & ~outages(series, days)


def own_distribution(fit: BaselineFit, fleet: ErrorDistribution) -> ErrorDistribution:
    rows = min(len(np.unique(fit.past.steps.target)), fit.inputs.days.year * _RECENT_YEARS[fit.inputs.days.period])
    share, own = rows / (rows + _POOL_ROWS), np.array(distribution_of(recent_errors(fit)).quantiles)
    return ErrorDistribution(quantiles=(share * own + (1 - share) * np.array(fleet.quantiles)).round(3).tolist())


def widening(held_out: Sequence[tuple[np.ndarray, ErrorDistribution]]) -> float:
    """The factor on all intervals, by split conformal prediction on each series' held-out errors."""
    outside = []
    for level in _CHECKED_LEVELS:
        ratios = []
        for errors, distribution in held_out:
            low, high = distribution.bounds(level)
            if high > low:
                ratios.append(np.abs(errors[np.isfinite(errors)] - (low + high) / 2) / ((high - low) / 2))
        if len(pooled := np.concatenate([np.zeros(0), *ratios])) < _FEWEST:
            return 1.0
        outside.append(np.clip(np.quantile(pooled, level / 100), *_FACTORS))
    return float(np.exp(_TRUST * np.log(outside).mean()))


@dataclass(frozen=True)
class Intervals:
    inputs: Inputs
    forecast: Forecast
    usual_error: np.ndarray
    distribution: ErrorDistribution
    widening: float

    def at(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """They hold the forecast, and stay at 0 or above if the series always has."""
        series, expected, bounds = self.inputs.series, self.forecast.expected, self.distribution.bounds(level)
        low, high = (
            expected + each * self.usual_error for each in bounds.mean() + (bounds - bounds.mean()) * self.widening
        )
        if series.count_like:
            # Where empty buckets are common enough to be inside the interval, no scaled error would quite reach 0.
            is_open = series.weights * (np.exp(series.effect) > CLOSED if series.effect is not None else 1)
            is_open = is_open * _telling(self.inputs, self.forecast.steps.start[0])[:, None]
            empty = weekly_means(series.values == 0, is_open, self.inputs.days)[self.forecast.steps.target]
            shut = np.exp(self.forecast.effect) < QUIET
            low = np.where(shut | (empty > (1 - level / 100) / 2), np.minimum(low, 0), low)
        return np.clip(low, floor_of(self.inputs), expected), np.maximum(high, expected)


def floor_of(inputs: Inputs) -> float:
    return -np.inf if (inputs.series.values * inputs.series.weights < 0).any() else 0.0

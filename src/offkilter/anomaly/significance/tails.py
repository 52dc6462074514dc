"""A test's p-value, from what that same test has shown for that customer: peaks over a threshold."""

import math

import numpy as np
from pydantic import Field
from scipy.special import log_ndtr

from offkilter.series.forecasting.matrices import WEEK
from offkilter.series.stored import StoredModel

_TAIL = 0.25  # share of days that the tail is fitted to: fewer would be too few in a short history
_AT_THRESHOLD = -math.log(_TAIL)
_KNEE = 6.0  # nats, beyond which a result is measured by its logarithm: heavy tails go by ratios, not differences
_PRIOR_DAYS = 24  # tail days that the fleet's or the normal distribution's scale is worth
_WILD_PRIOR_DAYS = 3  # or only this many, where that gives a wider tail: a plainly wild customer is taken at its word
_THINNEST = 0.8  # of the normal distribution's scale, so that a calm spell does not make a customer quick to alert
_CENSORED = 0.03  # share of days, at the top, that count only as "at least this high": they may be incidents
_FENCE_QUANTILE, _FENCE_NATS = 0.7, 6.0  # so up to three days in ten may be incidents
_MOST_OWN = 2.5  # scales, about where that cut falls
# Forecast, noise and tails are fitted to the same days, which so look tamer than the days to come: by about this many.
_FITTED_DAYS = 4
_POWER_QUANTILES = (0.95, 0.99)  # that give a Pareto tail's index
_THINNEST_POWERS = (4.0, 8.0)  # the highest index believed; and where many buckets show it, of a test that smooths them
# In labelled service metrics of many buckets a day, noise dies away faster than a power drawn through its middle.
_STEEP_FROM, _STEEPER, _STEEP_BUCKETS = 2.5, 1.9, 72
_STEEP_INDEX = (2.0, 3.0)  # over which that starts to hold: a heavier tail is as heavy as it looks


def _compressed(deviations: np.ndarray) -> np.ndarray:
    return np.log1p(-log_ndtr(-deviations) / _KNEE)


class Tails(StoredModel):
    """For each of several tests, an exponential tail whose scale is itself uncertain, which makes it Lomax."""

    threshold: list[float] = Field([], alias="onset")
    scale: list[float] = Field([])
    exceedances: list[float] = Field([], alias="support")  # tail days behind each scale
    shrinkage: float = Field(1.0, alias="trust")

    def neg_log_p(self, deviations: np.ndarray, in_sample: bool = False) -> np.ndarray:
        """Minus the natural log of the chance of a day as high, in nats. The last axis has the tests.

        Days that are `in_sample` have widened the tails, and are judged as if they had been left out.
        """
        threshold, scale, exceedances = np.array([self.threshold, self.scale, self.exceedances])
        compressed = _compressed(deviations)
        excess, total = np.maximum(compressed - threshold, 0), scale * exceedances
        if in_sample:
            total, exceedances = total - np.minimum(excess, _MOST_OWN * scale), exceedances - 1
        beyond = exceedances * np.log1p(excess / total)
        return _AT_THRESHOLD * np.minimum(compressed / threshold, 1) + beyond * (1 if in_sample else self.shrinkage)


class PowerTails(StoredModel):
    """For each of several tests of single buckets, a Pareto tail. Incidents are too few among buckets to widen it."""

    scale: list[float]  # the deviation that one bucket in a hundred exceeds, either way
    index: list[float]
    buckets: int  # in a day
    steeper: list[float]  # nats that are added for each beyond the first few

    def of_buckets(self, deviations: np.ndarray) -> np.ndarray:
        """In nats. The last axis has the tests."""
        beyond = np.array(self.index) * np.log(np.maximum(deviations / self.scale, 1e-3))
        return np.maximum(beyond - math.log(1 - _POWER_QUANTILES[1]), 0)

    def neg_log_p(self, deviations: np.ndarray, _in_sample: bool = False) -> np.ndarray:
        """Of a day's highest."""
        nats = np.maximum(self.of_buckets(deviations) - math.log(self.buckets / 2), 0)
        return nats + np.maximum(nats - _STEEP_FROM, 0) * self.steeper


def fit_power_tails(deviations: np.ndarray, buckets: int) -> PowerTails:
    """`deviations` is buckets by tests, that of single buckets first. Each gets an upward tail, then a downward."""
    inner, outer = np.maximum(np.quantile(np.abs(deviations), _POWER_QUANTILES, axis=0), 1)
    rarer = math.log((1 - _POWER_QUANTILES[0]) / (1 - _POWER_QUANTILES[1]))
    single, fine = np.arange(len(outer)) == 0, buckets >= _STEEP_BUCKETS
    index = rarer / np.maximum(np.log(outer / inner), rarer / np.where(fine & ~single, *_THINNEST_POWERS[::-1]))
    # A test that smooths its buckets is steeper only where its tail is nearly normal.
    steeper = fine * np.where(
        single, np.interp(index, _STEEP_INDEX, (0, _STEEPER)), np.interp(index, _THINNEST_POWERS, (0, 1))
    )
    return PowerTails(
        steeper=np.tile(steeper, 2).round(3).tolist(),
        scale=np.tile(outer, 2).round(3).tolist(),
        index=np.tile(index, 2).round(3).tolist(),
        buckets=buckets,
    )


def _fence(ranked: np.ndarray) -> np.ndarray:
    """Beyond it, a day is an incident however many there are: the tail of the middle days would hardly reach so far."""
    middle, upper = ranked[len(ranked) // 2], ranked[int(_FENCE_QUANTILE * len(ranked))]
    scale = np.maximum((upper - middle) / math.log(0.5 / (1 - _FENCE_QUANTILE)), np.exp(-upper) / (_KNEE + 1))
    return upper + _FENCE_NATS * scale


def fit_tails(deviations: np.ndarray, fleet_scale: list[float] | None = None) -> Tails:
    """`deviations` is days by tests."""
    days, tests = deviations.shape
    ranked = np.sort(_compressed(deviations), axis=0) if days else np.zeros((1, tests))
    kept = np.minimum((ranked <= _fence(ranked)).sum(axis=0) + math.ceil(_CENSORED * days), len(ranked))
    censored, test = np.minimum(np.ceil(_CENSORED * kept).astype(int), kept - 1), np.arange(tests)
    threshold = np.maximum(ranked[((1 - _TAIL) * kept).astype(int), test], math.log1p(_AT_THRESHOLD / _KNEE))
    excess = np.maximum(np.minimum(ranked, ranked[kept - 1 - censored, test]) - threshold, 0)
    excess *= np.arange(len(ranked))[:, None] < kept
    seen, total = np.maximum((excess > 0).sum(axis=0) - censored, 0), excess.sum(axis=0)
    normal = np.exp(-threshold) / (_KNEE + 1)
    prior = np.maximum(normal, fleet_scale) if fleet_scale else normal
    scale = np.maximum((total + _PRIOR_DAYS * prior) / (seen + _PRIOR_DAYS), total / (seen + _WILD_PRIOR_DAYS))
    return Tails(
        threshold=threshold.round(5).tolist(),
        scale=np.maximum(scale, _THINNEST * normal).round(5).tolist(),
        exceedances=(seen + _PRIOR_DAYS).tolist(),
        shrinkage=(days + WEEK) / (days + WEEK + _FITTED_DAYS),
    )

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
_MOST_OWN = 2.5  # scales, about where that cut falls
# Forecast, noise and tails are fitted to the same days, which so look tamer than the days to come: by about this many.
_FITTED_DAYS = 4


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


def fit_tails(deviations: np.ndarray, fleet_scale: list[float] | None = None) -> Tails:
    """`deviations` is days by tests."""
    days, tests = deviations.shape
    ranked = np.sort(_compressed(deviations), axis=0) if days else np.zeros((1, tests))
    threshold = np.maximum(ranked[int((1 - _TAIL) * len(ranked))], math.log1p(_AT_THRESHOLD / _KNEE))
    censored = min(math.ceil(_CENSORED * days), len(ranked) - 1)
    excess = np.maximum(np.minimum(ranked, ranked[-1 - censored]) - threshold, 0)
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

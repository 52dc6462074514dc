"""How large a forecast's errors are, by its level and by how far ahead it looks."""

import numpy as np
from pydantic import Field

from offkilter.series.forecasting.baseline import LEAD_STEP, Forecast, lead_weights
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio
from offkilter.series.forecasting.smoothing import PSEUDOCOUNT
from offkilter.series.stored import StoredModel

_FINEST = 1e-6  # of its mean, below which a series that never varies is not taken to be surer
_SUREST = 0.05  # of the furthest forecast's error, which even the nearest has
_SHORT_STEP = 0.15  # of a step between leads, which is too little for one of its own
_GROWTH = 0.25  # the power by which errors grow past `reach`: between a steady level's and a random walk's
_RECENT_YEARS = 1.0  # the half-life of an error


class Spread(StoredModel):
    """The mean absolute error is `sizes`, interpolated by lead, times `(level + pseudocount) ** power`."""

    sizes: list[float] = Field([1.0])
    power: float = 0.0
    pseudocount: float = 0.0
    reach: int | None = None  # the longest lead that history could show

    def of_level(self, forecast: Forecast) -> np.ndarray:
        """Before known effects are put back."""
        by_lead = np.tensordot(self.sizes, lead_weights(forecast.lead, len(self.sizes)), 1)
        by_lead = by_lead * (np.maximum(forecast.lead / self.reach, 1) ** _GROWTH if self.reach else 1)
        return by_lead * (np.abs(forecast.level) + self.pseudocount) ** self.power

    def of(self, forecast: Forecast, count_like: bool) -> np.ndarray:
        return self.of_level(forecast) * (np.exp(forecast.effect) if count_like else 1)


def fit_spread(series: SeriesMatrix, forecast: Forecast, year: float) -> Spread:
    """`series` has a row for each of the forecast's steps."""
    factor = np.exp(forecast.effect) if series.count_like else np.ones(1)
    errors, level = ratio(np.abs(series.values - forecast.expected), factor), np.abs(forecast.level)
    age = forecast.steps.target.max(initial=0) - forecast.steps.target[:, None]
    weights = np.minimum(series.weights, 1) * np.minimum(factor, 1) * np.exp2(-age / (_RECENT_YEARS * year))
    if not weights.any():
        return Spread()
    mean, power = float(np.average(level, weights=weights)), 0.0
    pseudocount = mean / PSEUDOCOUNT or 1.0
    if series.count_like:
        # From the quieter and the busier buckets. Where they are much alike, errors are taken to grow with the level.
        halves = [weights * side for side in (level <= mean, level > mean)]
        sums = np.array([[(each * half).sum() for each in (1, errors, level + pseudocount)] for half in halves])
        if sums.all():
            rise, run = np.log(sums[1, 1:] / sums[1, 0] / (sums[0, 1:] / sums[0, 0]))
            power = float(np.clip((rise * run + 0.1) / (run**2 + 0.1), 0, 1))
    shape, least = (level + pseudocount) ** power, _FINEST * (mean or 1) / (mean + pseudocount) ** power
    sizes = np.maximum(_rising(errors / shape, weights * shape, forecast.lead), least)
    return Spread(sizes=sizes.tolist(), power=power, pseudocount=pseudocount, reach=int(forecast.lead.max()))


def _rising(errors: np.ndarray, weights: np.ndarray, lead: np.ndarray) -> np.ndarray:
    """Least squares on steps that can only go up, since no forecast is surer for looking further."""
    from scipy.optimize import nnls  # slow to import, and scoring does without it

    leads = int(np.ceil(np.log(lead.max()) / np.log(LEAD_STEP) - _SHORT_STEP)) + 1
    steps = np.cumsum(lead_weights(lead, leads)[::-1], axis=0)[::-1].reshape(leads, -1)
    root, unit = np.sqrt(weights / weights.max()).ravel(), np.average(errors, weights=weights) or 1
    found = np.cumsum(nnls((steps * root).T, errors.ravel() / unit * root)[0])
    return np.maximum(found, _SUREST * found.max()) * unit

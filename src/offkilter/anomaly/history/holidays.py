"""How busy a customer's holidays have been, so that an outage shows on one that is usually busy."""

import numpy as np

from offkilter.series.forecasting.additive import smoothed
from offkilter.series.forecasting.anniversaries import anniversaries
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import WEEK, ratio

ANY_HOLIDAY = ""
_LEVEL_DAYS = 4 * WEEK  # over which the usual level around a holiday is measured
_ENOUGH = 3  # holidays that speak for one not yet seen; and years of one holiday, the lowest of which may be an outage


def holiday_lows(record: Inputs) -> dict[str, list[float]]:
    """By name, the least that each slot has had, over the usual bucket of those weeks. Empty holidays are left out."""
    series, days = record.series, record.days
    seen = days.holiday & series.weights.any(axis=1)
    if not (series.count_like and seen.any()):
        return {}
    values, weights = np.maximum(series.values, 0) * (series.weights > 0), series.weights.sum(axis=1)
    level = smoothed(ratio(values.sum(axis=1), weights), weights * ~days.holiday, _LEVEL_DAYS)
    shares, names = ratio(values, level[:, None])[seen], anniversaries(days).names[seen]
    lows = {name: np.sort(shares[names == name], axis=0) for name in set(names) - {ANY_HOLIDAY}}
    lows = {name: years[int(len(years) >= _ENOUGH)] for name, years in lows.items()}
    if len(shares) >= _ENOUGH:
        lows[ANY_HOLIDAY] = np.min([*lows.values(), *shares[names == ANY_HOLIDAY]], axis=0)
    return {name: low.round(2).tolist() for name, low in sorted(lows.items()) if low.round(2).any()}

"""A gauge that grows steadily swings more as it grows, which forecasts that add up their parts can not follow."""

from dataclasses import replace

import numpy as np

from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio

_BLOCK, _BLOCKS = 3 * WEEK, 4  # days whose median is one level, and such levels in a row that show steady growth
_PLAIN, _STEADY = 0.04, 3.0  # the least log change between them, and by how many times it may vary


def steady_growth(series: SeriesMatrix, days: CalendarDays) -> dict[int, float]:
    """The log level by day number, for as far back as it has grown or shrunk steadily. Mostly empty."""
    means = ratio((series.values * series.weights).sum(axis=1), series.weights.sum(axis=1), np.nan)
    blocks = means[len(means) % _BLOCK :].reshape(-1, _BLOCK)[::-1]
    blocks = blocks[np.logical_and.accumulate((blocks > 0).mean(axis=1) > 0.5)]
    if len(blocks) < _BLOCKS or (series.values < 0).any():
        return {}
    levels = np.log(np.nanmedian(blocks, axis=1))
    steps = -np.diff(levels)
    usual = np.median(steps[: _BLOCKS - 1])
    steady = np.logical_and.accumulate(
        (steps * usual > usual**2 / _STEADY) & (np.abs(steps) < _STEADY * abs(usual))
    ).sum()
    if abs(usual) < _PLAIN or steady < _BLOCKS - 1:
        return {}
    middles = days.number[-1] - _BLOCK // 2 - _BLOCK * np.arange(steady + 1)
    return {int(day): round(float(level), 4) for day, level in zip(middles[::-1], levels[steady::-1], strict=True)}


def growth_factors(levels: dict[int, float], days: CalendarDays) -> np.ndarray:
    """What brings each day to the level of the last. The latest rate is taken to go on."""
    if not levels:
        return np.ones(len(days.number))
    knots, logs = np.array(list(levels.items())).T
    rate = (logs[-1] - logs[-_BLOCKS]) / (knots[-1] - knots[-_BLOCKS])
    trend = np.interp(days.number, knots, logs) + rate * np.maximum(days.number - knots[-1], 0)
    return np.exp(trend[-1] - trend)


def without_growth(series: SeriesMatrix, levels: dict[int, float], days: CalendarDays) -> SeriesMatrix:
    return replace(series, values=series.values * growth_factors(levels, days)[:, None]) if levels else series

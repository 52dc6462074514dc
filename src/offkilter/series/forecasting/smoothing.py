"""Simple forecasters by exponential smoothing. The baseline is a blend of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio, shifted

COMPONENTS = ("same weekday", "like days", "like days, smoothed", "all days", "flat")  # of the long-run profile
# Those that follow recent rows. Only the last looks at less than a whole day.
RECENT = (
    "last day's level",
    "last week's level",
    "long-run trend",
    "last days' shape",
    "last weeks' same weekday",
    "latest value",
    "local trend",
    "last bucket's level",
)
# Half-lives, in rows of their own sort. The profile is slow, so that it is steady; the others make up for its lag.
_WEEKS, _LIKE_DAYS, _ALL_DAYS = 6, 20, 21
_LEVELS, _SHAPE, _LAST_WEEKS, _LATEST, _LOCAL_TREND, _TREND = (1, 6), 2, 1, 0.1, 1.0, 60
_DAMPING, _LOCAL_DAMPING = 0.99, 0.95  # of a trend, for each row ahead
_SMOOTHING = 48  # a 48th of the day either side, half an hour, is averaged. More would blur an opening hour.
PSEUDOCOUNT = 20  # a 20th of the mean is added under ratios, so that quiet days give tame ones rather than wild


@dataclass(frozen=True)
class Steps:
    """Forecasts to make: each of the row `target`, from the rows before `start`."""

    start: np.ndarray
    target: np.ndarray

    @classmethod
    def one_ahead(cls, rows: int) -> Self:
        return cls(np.arange(rows), np.arange(rows))

    @classmethod
    def after(cls, start: int, horizon: int) -> Self:
        return cls(np.full(horizon, start), start + np.arange(horizon))

    @property
    def ahead(self) -> np.ndarray:
        return self.target - self.start + 1


def exponential_sums(values: np.ndarray, half_life: float) -> np.ndarray:
    """For each row and one more, the sum of the rows before it, the older ones counting less."""
    sums, span = np.concatenate([np.zeros((1, *values.shape[1:])), values]), 1
    while span < min(len(values), 400 * half_life):  # by doubling; further back, nothing is left of a row
        sums[span:] += np.exp2(-span / half_life) * sums[:-span]
        span *= 2
    return sums


def _weighted_values(series: SeriesMatrix) -> np.ndarray:
    return (np.maximum(series.values, 0) if series.count_like else series.values) * series.weights


def _mean(sums: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    return ratio(sums[:, 0], sums[:, 1], otherwise)


def _of_like_rows(both: np.ndarray, group: np.ndarray, half_life: float, steps: Steps) -> np.ndarray:
    """The exponential sums of the rows in each target's group."""
    members = group == np.arange(group.max(initial=0) + 1)[:, None]
    before = np.hstack([np.zeros((len(members), 1), int), members.cumsum(axis=1)])  # each group's rows before a row
    side_by_side = np.zeros((before.max(), len(members), *both.shape[1:]))
    side_by_side[before[group, np.arange(len(group))], group] = both
    theirs = group[steps.target]
    return exponential_sums(side_by_side, half_life)[before[theirs, steps.start], theirs]


def components(series: SeriesMatrix, days: CalendarDays, weekend: list[int], steps: Steps) -> np.ndarray:
    """COMPONENTS by steps by slots."""
    slots, both = series.values.shape[1], np.stack([_weighted_values(series), series.weights], axis=1)
    every_day = exponential_sums(both, _ALL_DAYS)[steps.start]
    flat = _mean(every_day.sum(axis=2, keepdims=True), 0)
    daily = _mean(every_day, flat)
    alike = _mean(_of_like_rows(both, np.isin(days.weekday, weekend) * 1, _LIKE_DAYS, steps), daily)
    weekly = _mean(_of_like_rows(both, days.weekday, _WEEKS, steps), alike)
    # Like days give the shape, from five times the data; the weekday gives the height.
    height, like_height = weekly.mean(axis=1, keepdims=True), alike.mean(axis=1, keepdims=True)
    alike = alike * ratio(height, like_height) if series.count_like else alike + height - like_height
    radius = max(1, slots // _SMOOTHING)
    sums = np.cumsum(np.pad(alike, ((0, 0), (radius + 1, radius)), "wrap"), axis=1)
    smooth = (sums[:, 2 * radius + 1 :] - sums[:, :slots]) / (2 * radius + 1)
    return np.stack([weekly, alike, smooth, daily, np.broadcast_to(flat, daily.shape)])


def cell_sums(series: SeriesMatrix, expected: np.ndarray) -> np.ndarray:
    """Rows by (actual, expected, weight) by slots, the first two weighted."""
    return np.stack([_weighted_values(series), expected * series.weights, series.weights], axis=1)


def residual(series: SeriesMatrix, sums: np.ndarray, buckets: int) -> np.ndarray:
    """A log ratio or a difference, from sums of `cell_sums` over about so many `buckets`."""
    if not series.count_like:
        return ratio(sums[:, 0] - sums[:, 1], sums[:, 2])
    pseudocount = max(series.mean, 0) * buckets / PSEUDOCOUNT or 1
    return np.log((sums[:, 0] + pseudocount) / (sums[:, 1] + pseudocount))


def recent(
    series: SeriesMatrix, days: CalendarDays, past_profile: np.ndarray, profile: np.ndarray, steps: Steps
) -> Iterator[np.ndarray]:
    """Each of RECENT, as steps by slots. `past_profile` is each row's from the rows before it, `profile` the steps'."""
    slots, cells = series.values.shape[1], cell_sums(series, past_profile)
    both, start = cells[:, ::2].copy(), steps.start
    cells[: days.cycle] = 0
    by_row = cells.sum(axis=2)

    def level_of(sums: np.ndarray, buckets: int) -> np.ndarray:
        return shifted(profile, residual(series, sums, buckets), series.count_like)

    day, week = (level_of(exponential_sums(by_row, life)[start], slots) for life in _LEVELS)
    yield from (day, week)
    growth = _slope(both, days.cycle)[start] * _damped(steps.ahead - 1, _DAMPING)
    height = profile.mean(axis=1, keepdims=True)
    yield (week if days.cycle > 1 else day) + growth[:, None] * (ratio(profile, height) if series.count_like else 1)
    yield level_of(exponential_sums(cells, _SHAPE)[start], 1)
    yield _mean(_of_like_rows(both, days.weekday, _LAST_WEEKS, steps), profile)
    yield (latest := _mean(exponential_sums(both, _LATEST)[start], profile))
    # Brown's double smoothing, of each slot.
    once = _mean(exponential_sums(both, _LOCAL_TREND), 0)
    twice = _mean(exponential_sums(np.stack([once[1:] * both[:, 1], both[:, 1]], axis=1), _LOCAL_TREND), 0)
    pace = _damped(steps.ahead, _LOCAL_DAMPING)[:, None] * (np.exp2(1 / _LOCAL_TREND) - 1)
    yield np.where(once[start] != 0, once[start] + (once - twice)[start] * (1 + pace), latest)
    yield level_of(cells[start - 1, :, -1] * (start > 0)[:, None], 1)


def _slope(both: np.ndarray, cycle: int) -> np.ndarray:
    """The mean change of a bucket from one row to the next, by comparing rows of the same weekday."""
    values, weights = both.sum(axis=2).T
    means, known = ratio(values, weights), weights > 0
    changes = np.zeros((len(both), 2))
    changes[cycle:, 1] = known[cycle:] & known[:-cycle]
    changes[cycle:, 0] = (means[cycle:] - means[:-cycle]) / cycle * changes[cycle:, 1]
    sums = exponential_sums(changes, _TREND)
    return sums[:, 0] / (sums[:, 1] + cycle)


def _damped(rows: np.ndarray, damping: float) -> np.ndarray:
    return damping * (1 - damping**rows) / (1 - damping)

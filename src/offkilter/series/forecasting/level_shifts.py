"""Level shifts: the history before one is restated at the new level, unless the old level has come back."""

from dataclasses import replace

import numpy as np

from offkilter.series.forecasting.baseline import RELIABLE, daily_residuals, robust_sd, rough_forecast
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio

RETURN_DAYS = 3 * WEEK  # from its start, within which the end of a shift is a recovery rather than a new shift
_PLAIN_SHIFT = 4  # standard deviations of a day, from which one day can show that a shift is over
NEARLY_GONE = 1 / 3  # of a shift, below which it is over. More would take a partial recovery for a whole one.
_NEW_DAYS, _OLD_DAYS = 2 * WEEK, 8 * WEEK  # that measure the shift, and the noise before it: more would be stale
_APART = 3  # standard errors from the common shift, at which a slot gets its own. Fewer would restate noise.
_PLAIN_FACTOR = 1.5  # from which a gauge's swings have changed with its level


def restated(series: SeriesMatrix, hidden: np.ndarray, days: CalendarDays, start: int) -> SeriesMatrix:
    """After a shift at row `start`, so that forecasts jump to the right level at once."""
    row = np.arange(len(series.values))
    usual = rough_forecast(series.without(hidden | (row >= start)), days, {}).profile
    if end := _recovery(series, usual, hidden, days, start):
        return series.without((row >= start) & (row < end))
    since = series.without(hidden | days.holiday | (row < start) | (row >= start + _NEW_DAYS)).weights
    past = series.without(hidden | days.holiday | (row >= start) | (row < max(WEEK, start - _OLD_DAYS))).weights
    if not since.any() or not past.any():
        return series
    old = _at_new_level(series, usual, since, past, start)
    return replace(series, values=np.concatenate([old, series.values[start:]]))


def _recovery(series: SeriesMatrix, usual: np.ndarray, hidden: np.ndarray, days: CalendarDays, start: int) -> int:
    """The row from which the old level has held again, or 0."""
    residuals, reliability = daily_residuals(series, usual)
    told, old = (reliability > RELIABLE) & ~days.holiday_period, np.arange(len(usual)) < start
    before, since = residuals[told & ~hidden & old], np.flatnonzero(told & ~old)
    if not len(before):
        return 0
    plain = _PLAIN_SHIFT * robust_sd(before)
    for place in range(1, np.count_nonzero(since < start + RETURN_DAYS)):
        shift, left = abs(np.median(residuals[since[:place]])), np.abs(residuals[since[place : place + WEEK]])
        if shift > plain and max(left[0], np.median(left)) < NEARLY_GONE * shift:
            return int(since[place - 1]) + 1
    return 0


def _at_new_level(
    series: SeriesMatrix, usual: np.ndarray, since: np.ndarray, past: np.ndarray, start: int
) -> np.ndarray:
    """The days before the shift. `since` and `past` are the weights of the days that measure it."""
    weight, old = since.sum(axis=0), series.values[:start]
    now, then = (ratio((values * since).sum(axis=0), weight) for values in (series.values, usual))
    error = np.sqrt(ratio(((series.values - usual) ** 2 * past).sum(axis=0), (past > 0).sum(axis=0) * weight))
    if not series.count_like:
        factor = _scale_change(series.values, since, past)
        steps = now - factor * then
        step = np.average(steps, weights=weight)
        return factor * old + np.where((weight > 0) & (np.abs(steps - step) > _APART * factor * error), steps, step)
    now, busy = np.maximum(now, 0), then > then.mean() / 2
    factor = float(np.median(now[busy] / then[busy])) if busy.any() else 1.0
    apart = np.abs(now - factor * then) > _APART * max(factor, 1) * error
    factor = now[~apart].sum() / then[~apart].sum() if then[~apart].sum() > 0 else factor
    # Hours that changed apart from the rest, such as a new nightly job, follow each day's own volume.
    volume = ratio(usual[:start].sum(axis=1, keepdims=True), then.sum(), 1)
    added = old * factor + (now - factor * then) * volume
    # Fewer events are noisier for their number: scaling the noise down with the level would understate it.
    kept = np.where(apart, ratio(now, then), factor)
    scaled = np.maximum(old * kept + (old - usual[:start]) * np.maximum(np.sqrt(kept) - kept, 0), 0)
    return np.where(apart & (now > factor * then), added, scaled)


def _scale_change(values: np.ndarray, since: np.ndarray, past: np.ndarray) -> float:
    """By the steps from one bucket to the next, which a change of level alone does not widen."""
    now, then = (np.abs(np.diff(values[weights > 0])) for weights in (since, past))
    if not (len(now) and len(then) and np.median(now) and np.median(then)):
        return 1.0
    factor = float((np.median(now) / np.median(then)) ** (len(now) / (len(now) + WEEK)))
    return factor if max(factor, 1 / factor) > _PLAIN_FACTOR else 1.0

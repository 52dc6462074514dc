"""Lasting changes: the history before one is restated at the new level, unless the old level has come back."""

from dataclasses import replace

import numpy as np

from offkilter.anomaly.baseline import MAD_TO_DEVIATION, WEEK, Baseline, day_gaps, forecast
from offkilter.anomaly.special_days import Days
from offkilter.anomaly.timeline import Series, ratio

_RETURN_DAYS = 3 * WEEK  # from its start, within which the end of a change is a recovery rather than a new change
_PLAIN_CHANGE = 4  # deviations of a day, from which one day can show that a change is over
_PLAIN_FACTOR = 1.5  # from which a gauge's swings have changed with its level
_NEARLY_GONE = 1 / 3  # of a change


def recovery(series: Series, hidden: np.ndarray, days: Days, start: int) -> int | None:
    """The row from which the level before row `start` has held again, if there is one."""
    row = np.arange(len(series.values))
    usual = forecast(series.without(hidden | (row >= start)), days, Baseline()).profile
    gaps, trust = day_gaps(series, usual)
    told = (trust > 0.3) & ~days.breaks
    before, since = gaps[told & ~hidden & (row < start)], np.flatnonzero(told & (row >= start))
    if not len(before):
        return None
    spread = MAD_TO_DEVIATION * np.median(np.abs(before))
    for place in range(1, np.count_nonzero(since < start + _RETURN_DAYS)):
        change, left = abs(np.median(gaps[since[:place]])), np.abs(gaps[since[place : place + WEEK]])
        if change > _PLAIN_CHANGE * spread and max(left[0], np.median(left)) < _NEARLY_GONE * change:
            return int(since[place - 1]) + 1
    return None


def adopt(series: Series, days: Days, start: int) -> Series:
    """Restate the days before row `start` at the level that has held since, so that forecasts jump to it at once."""
    row = np.arange(len(series.values))
    before = series.without(row >= start)
    usual = forecast(before, days, Baseline()).profile
    since = series.without((row < start) | (row >= start + 2 * WEEK) | days.holiday).weights
    past = before.without((row < max(WEEK, start - 8 * WEEK)) | days.holiday).weights
    if not since.any() or not past.any():
        return series
    weight = since.sum(axis=0)
    now, then = (ratio((values * since).sum(axis=0), weight) for values in (series.values, usual))
    error = np.sqrt(ratio(((series.values - usual) ** 2 * past).sum(axis=0), (past > 0).sum(axis=0) * weight))
    old = series.values[:start]
    if series.flow:
        now, busy = np.maximum(now, 0), then > then.mean() / 2
        factor = float(np.median(now[busy] / then[busy])) if busy.any() else 1.0
        apart = np.abs(now - factor * then) > 3 * max(factor, 1) * error
        factor = now[~apart].sum() / then[~apart].sum() if then[~apart].sum() > 0 else factor
        # Hours that changed apart from the rest, such as a new nightly job, follow each day's own bulk.
        bulk = ratio(usual[:start].sum(axis=1, keepdims=True), then.sum(), 1)
        added = old * factor + (now - factor * then) * bulk
        # Fewer events are noisier for their number: scaling the noise down with the level would understate it.
        kept = np.where(apart, ratio(now, then), factor)
        scaled = np.maximum(old * kept + (old - usual[:start]) * np.maximum(np.sqrt(kept) - kept, 0), 0)
        old = np.where(apart & (now > factor * then), added, scaled)
    else:
        factor = _scale_change(series.values, since, past)
        gaps = now - factor * then
        step = np.average(gaps, weights=weight)
        old = factor * old + np.where((weight > 0) & (np.abs(gaps - step) > 3 * factor * error), gaps, step)
    return replace(series, values=np.concatenate([old, series.values[start:]]))


def _scale_change(values: np.ndarray, since: np.ndarray, past: np.ndarray) -> float:
    """By the steps from one bucket to the next, which a change of level alone does not widen."""
    now, then = (np.abs(np.diff(values[weights > 0])) for weights in (since, past))
    if not (len(now) and len(then) and np.median(now) and np.median(then)):
        return 1.0
    factor = float((np.median(now) / np.median(then)) ** (len(now) / (len(now) + WEEK)))
    return factor if max(factor, 1 / factor) > _PLAIN_FACTOR else 1.0

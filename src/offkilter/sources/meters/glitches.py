"""The steps between one meter's readings, where some of the readings are wrong."""

import numpy as np

_BRIDGED = 3  # wrong readings in a row that are replaced by a straight line; use during more is unknown
_JITTER = 1e-4  # a step back of this share of the total is rounding, even where nothing else moves
_ORDINARY = 90  # percentile of the steps so far; above it lie those that span a gap
_ABSURD = 1000  # times the usual step. A burst pipe is far below it.
_ENOUGH_STEPS = 3


def is_suspect(before: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Readings with no such step among them are left as they are by `corrected_steps`."""
    return (step < 0) | (step > np.abs(before) / 2)


def corrected_steps(times: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """The use since the reading before, or NaN where that is unknown. `times` are in order."""
    level, unknown = readings.astype(float), np.zeros(len(readings), bool)
    usual_level, floor, at = np.median(readings), 0, 0
    while len(drops := np.flatnonzero(np.diff(level[at:]) < 0)):
        at += int(drops[0]) + 1
        high, low = level[at - 1], level[at]
        below, above = np.flatnonzero(level[floor:at] <= low), np.flatnonzero(level[at:] >= high)
        back = floor + int(below[-1]) if len(below) else -1  # the last reading before that is as low
        ahead = at + int(above[0]) if len(above) else len(level)  # the first one after that is as high again
        # A glitch leaves the track in one jump, and comes back to it in another.
        half = (high - low) / 2
        spike = back >= 0 and level[back + 1] - level[back] >= half and high - low > low - level[back]
        dip = ahead < len(level) and level[ahead] - level[ahead - 1] >= half
        if spike and dip:  # it flips between two tracks: the one that it is mostly on is the true one
            spike = abs(usual_level - low) <= abs(usual_level - high)
        if high - low <= max(_ordinary_step(level[floor : back + 1 if spike else at]), _JITTER * high):
            level[at:ahead] = high
        elif spike or dip:
            first, last = (back, at) if spike else (at - 1, ahead)
            level[first + 1 : last] = np.interp(times[first + 1 : last], times[[first, last]], level[[first, last]])
            unknown[first + 1 : last + 1] |= last - first - 1 > _BRIDGED
        else:  # it was reset, rolled over or replaced
            unknown[at], floor = True, at
    steps = np.where(unknown, np.nan, np.diff(level, prepend=np.nan))
    for index in np.flatnonzero(steps[1:] > np.abs(level[:-1]) / 2) + 1:
        others = np.delete(steps, index)
        moving = others[others > 0]
        usual = np.percentile(moving, 50, method="lower") if len(moving) else 0
        if np.isfinite(others).sum() >= _ENOUGH_STEPS and steps[index] > _ABSURD * usual:
            steps[index] = np.nan
    return steps


def _ordinary_step(levels: np.ndarray) -> float:
    steps = np.diff(levels)
    return float(np.percentile(steps[steps > 0], _ORDINARY, method="lower")) if (steps > 0).any() else 0.0

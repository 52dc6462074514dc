"""Counters that start again from zero at midnight, such as an inverter's "energy today"."""

import numpy as np

from offkilter.sources.parsing.dates import DAY


def falls_at_midnight(wall: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """For each step between readings. One taken at midnight may end the old day, or begin the new one."""
    return (np.diff(readings) < 0) & (wall[1:] // DAY > (wall[:-1] - 1) // DAY)


def without_restarts(wall: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few days of one meter as a running total, and the readings before which a restart hid some use."""
    restarts, unseen = _restarts(wall, readings), np.zeros(len(readings), bool)
    carried = np.zeros(len(readings))
    carried[restarts] = readings[restarts - 1]
    # Nothing is lost if midnight's reading closes the day, or stands for the interval that begins then.
    closes, opens = wall[restarts - 1] % DAY == 0, (wall[restarts] % DAY == 0) & (readings[restarts] > 0)
    unseen[restarts] = ~(closes | opens)
    return readings + np.cumsum(carried), unseen


def _restarts(wall: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """The first reading after each restart. There are none where the falls may be an ordinary meter's glitches."""
    at_midnight, deep = falls_at_midnight(wall, readings), readings[1:] < readings[:-1] / 2
    restarts = np.flatnonzero(at_midnight) + 1
    if not len(restarts) or not deep.any() or (deep & ~at_midnight).any() or readings.min() < 0:
        return restarts[:0]
    # An ordinary meter's total is far more than it uses in these few days. The largest rise may be the glitch.
    rises = np.maximum(np.diff(readings), 0)
    starts_low = max(readings[: restarts[-1]].min(), readings[restarts].min()) <= rises.sum() - rises.max()
    followed = restarts[restarts + 1 < len(readings)]
    always_comes_back = len(followed) and (readings[followed + 1] >= readings[followed - 1]).all()
    return restarts if starts_low and not always_comes_back else restarts[:0]

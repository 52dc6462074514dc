"""Extra weight for a stretch that goes beyond anything that the series has done.

Far outside its noise law, a fitted tail is a guess. That the series has never gone this far is a fact.
"""

import numpy as np

from offkilter.anomaly.baseline import WEEK
from offkilter.anomaly.noise import Noise, windows
from offkilter.anomaly.timeline import Series, ratio

# A record's margin is a share of the whole range seen before, up to all of it. A fifteenth of it doubles the rarity.
_GAIN = 15.0
# Deviations from which a record starts to count, and counts in full. Ordinary noise sets records too, in a short
# history on one day in ten, and must not gain by them.
_OUTSIDE_THE_LAW = (5.0, 10.0)


def record_weights(series: Series, noise: Noise, counted: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """What the last day's rarity is multiplied by, for each check. Records are those of the `counted` earlier days."""
    past = counted[:-1] & series.weights[:-1].any(axis=1)
    if past.sum() < 2 * WEEK or deviations.max() <= _OUTSIDE_THE_LAW[0]:
        return np.ones_like(deviations)
    grid, weights = windows(noise.slots), series.weights
    running = np.zeros((3, len(weights), weights.shape[1] + 1))
    np.cumsum([series.values * weights, weights, weights > 0], axis=2, out=running[:, :, 1:])
    total, weight, known = running[:, :, grid.end] - running[:, :, grid.start]
    mean = np.where(known >= noise.covered * (grid.end - grid.start), ratio(total, weight), np.nan)
    peaks = np.stack([np.fmax.reduceat(side, grid.offsets, axis=1) for side in (mean, -mean)], axis=1)
    records = np.fmax.reduce(peaks[:-1][past])
    margin = np.clip(np.nan_to_num(ratio(peaks[-1] - records, records.sum(axis=0))), 0, 1).ravel()
    margin = np.pad(margin, (0, deviations.shape[1] - len(margin)))  # drifts set no records
    return 1 + _GAIN * margin * np.interp(deviations, _OUTSIDE_THE_LAW, (0, 1))

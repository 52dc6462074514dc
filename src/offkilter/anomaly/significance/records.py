"""Extra weight for a window that goes beyond anything that the series has done.

Far outside its noise, a fitted tail is a guess. That the series has never gone this far is a fact.
"""

import numpy as np

from offkilter.anomaly.forecasting.matrices import WEEK, SeriesMatrix, ratio
from offkilter.anomaly.significance.noise import Noise, scan_windows

_GAIN = 15.0  # beating a record by a 15th of the range seen before doubles the negative log p-value
# Deviations from which a record starts to count, and counts in full. Ordinary noise sets records too, in a short
# history on one day in ten, and must not gain by them.
_OUTSIDE_THE_NOISE = (5.0, 10.0)


def record_gains(series: SeriesMatrix, noise: Noise, counted: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """What the last day's negative log p-values are multiplied by. Records are those of the `counted` earlier days."""
    past = counted[:-1] & series.weights[:-1].any(axis=1)
    if past.sum() < 2 * WEEK or deviations.max() <= _OUTSIDE_THE_NOISE[0]:
        return np.ones_like(deviations)
    windows = scan_windows(noise.slots)
    totals = noise.totals(series, np.zeros_like(series.values), windows.start, windows.end)
    mean = np.where(totals.valid, ratio(totals.actual, totals.weight) if series.count_like else totals.actual, np.nan)
    peaks = np.stack([np.fmax.reduceat(side, windows.offsets, axis=1) for side in (mean, -mean)], axis=1)
    records = np.fmax.reduce(peaks[:-1][past])
    margin = np.clip(np.nan_to_num(ratio(peaks[-1] - records, records.sum(axis=0))), 0, 1).ravel()
    margin = np.pad(margin, (0, deviations.shape[1] - len(margin)))  # drifts set no records
    return 1 + _GAIN * margin * np.interp(deviations, _OUTSIDE_THE_NOISE, (0, 1))

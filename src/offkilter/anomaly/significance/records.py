"""Far outside its noise, a fitted tail is a guess. That a series has never gone this far is a fact, and adds weight."""

import numpy as np

from offkilter.anomaly.significance.tails import Tails
from offkilter.series.forecasting.matrices import WEEK, ratio

_GAIN = 15.0  # beating a record by a 15th of the range seen before doubles the negative log p-value
# Deviations from which a record starts to count, and counts in full. Ordinary noise sets records too, in a short
# history on one day in ten, and heavy-tailed noise sets large ones. Neither must gain by them.
OUTSIDE_THE_NOISE, _FAR_OUTSIDE = (5.0, 10.0), (8.0, 16.0)
_RARE, _RARE_GAIN = 6.5, 3.0  # nats beyond which a day is rare anyway, and a record ranks it so much higher


def record_gains(
    peaks: np.ndarray, counted: np.ndarray, deviations: np.ndarray, tails: Tails, *, linear: bool
) -> np.ndarray:
    """For the last day's tests, against the `counted` days before it.

    `peaks` is days by (the highest, minus the lowest) by spans. Any further tests in `deviations` set no records.
    `linear` deviations grow in step with the value, so that heavy-tailed noise reaches far in them.
    """
    past = peaks[:-1][counted[:-1] & ~np.isnan(peaks[:-1]).all(axis=(1, 2))]
    if len(past) < 2 * WEEK:
        return np.ones_like(deviations)
    records = np.fmax.reduce(past)
    margin = np.clip(np.nan_to_num(ratio(peaks[-1] - records, records.sum(axis=0))), 0, 1).ravel()
    margin = np.pad(margin, (0, deviations.shape[1] - len(margin)))
    rare = _RARE_GAIN * (1 - _RARE / np.maximum(tails.neg_log_p(deviations), _RARE))
    outside, far = (np.interp(deviations, limits, (0, 1)) for limits in (OUTSIDE_THE_NOISE, _FAR_OUTSIDE))
    return 1 + _GAIN * margin * np.maximum(far if linear else outside, rare * outside)

"""From a customer-day's highest negative log p-value to a surprise that means the same for the whole fleet.

No labels are at hand, and history holds incidents. So the fleet's tail is fitted as a mixture of ordinary days, which
die away exponentially, and a few incidents, which lie far out. Only the first part sets the scale.
"""

import math

import numpy as np
from pydantic import Field

from offkilter.series.stored import StoredModel

_BODY = (0.01, 0.5, 0.75, 0.9)  # quantiles that are read off the data; the tail starts at the last
_PRIOR_DAYS = 150  # customer-days that the Gumbel prior is worth, so that a small fleet stays near it
_MOST_INCIDENTS, _FAR = 0.02, 7.0  # share of days; and the nats beyond which days are thinned to that share
_FIRST_GUESS = _MOST_INCIDENTS / 4  # of that share, low so that the fit starts from mostly ordinary days
_INCIDENT_SHAPE, _INCIDENT_SCALE = 4, 2.35  # of the incidents' gamma, in nats beyond the body, or more if that is wide
_LEAST_SCALE = 0.9  # with less, the mixture has taken the far ordinary days for incidents
_EM_STEPS = 50  # of expectation maximisation; a fixed number rather than a tolerance, which bounds the cost


class Calibration(StoredModel):
    body: list[float] = Field([-math.log(-math.log(share)) for share in _BODY])  # Gumbel, as maxima are
    scale: float = 1.0
    incident_share: float = 0.0

    def surprise(self, neg_log_p: np.ndarray) -> np.ndarray:
        ordinary_beyond = (1 - np.array(_BODY) - self.incident_share) / (1 - self.incident_share)
        tail = np.maximum(neg_log_p - self.body[-1], 0) / self.scale / math.log(10)
        return np.interp(neg_log_p, self.body, -np.log10(ordinary_beyond)) + tail


def fit_calibration(maxima: np.ndarray, days: np.ndarray) -> Calibration:
    """From a histogram: ascending daily maxima, and the customer-days at each."""
    if not days.any():
        return Calibration()
    # Where incidents are commoner than the mixture allows, the rest must not be taken for ordinary days.
    is_far = maxima > _FAR
    days = days * np.where(is_far, min(_MOST_INCIDENTS * days.sum() / (days[is_far].sum() or 1), 1), 1)
    total = days.sum()
    seen = np.interp(_BODY, (np.cumsum(days) - days / 2) / total, maxima)
    body = (total * seen + _PRIOR_DAYS * np.array(Calibration().body)) / (total + _PRIOR_DAYS)
    excess, weight = maxima[maxima > body[-1]] - body[-1], days[maxima > body[-1]]
    prior = _PRIOR_DAYS * (1 - _BODY[-1])
    scale, incidents = 1.0, _FIRST_GUESS * total
    wider = (body[-1] - body[1]) / (Calibration().body[-1] - Calibration().body[1])
    spread = _INCIDENT_SCALE * max(wider, 1)
    far = excess ** (_INCIDENT_SHAPE - 1) * np.exp(-excess / spread)
    far /= math.gamma(_INCIDENT_SHAPE) * spread**_INCIDENT_SHAPE
    for _ in range(_EM_STEPS):
        near = max(weight.sum() - incidents, 1) * np.exp(-excess / scale) / scale
        ordinary = weight * near / (near + incidents * far + 1e-300)
        incidents = min((weight - ordinary).sum(), _MOST_INCIDENTS * total)
        scale = ((ordinary * excess).sum() + prior) / (ordinary.sum() + prior)
    return Calibration(body=body.tolist(), scale=max(scale, _LEAST_SCALE), incident_share=incidents / total)

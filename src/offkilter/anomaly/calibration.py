"""From a customer-day's highest rarity to a surprise that means the same for the whole fleet.

No labels are at hand, and history holds incidents. So the fleet's tail is split in two: ordinary days, which die away
exponentially, and a few incidents, which lie far out. Only the first part sets the scale.
"""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

_BODY = (0.01, 0.5, 0.75, 0.9)  # quantiles that are read off the data; the tail starts at the last
_PRIOR_DAYS = 150  # customer-days that the textbook's answer is worth
_MOST_INCIDENTS = 0.02  # share of days. Anything commoner is this fleet's way of life.
_INCIDENT_SCALE = 5.0  # incidents lie about four times this many nats into the tail
_CHECKS_PER_CHANCE = 2.5  # checks overlap, so that this many give one independent chance of an alarm


@dataclass(frozen=True)
class Rarity:
    """Of some checks. One with a handicap gets a smaller part of the alert budget: each nat divides it by e."""

    nats: np.ndarray  # days by checks
    handicaps: np.ndarray


def shared_out(rarities: list[Rarity]) -> list[np.ndarray]:
    """Allows for the number of a customer's checks, so that one with more of them does not alert more."""
    checks = sum(np.exp(-each.handicaps).sum() for each in rarities)
    return [each.nats - each.handicaps - math.log(max(checks / _CHECKS_PER_CHANCE, 1)) for each in rarities]


def alert_surprise(per_customer_month: float) -> float:
    return -math.log10(per_customer_month / 30)


class Calibration(BaseModel):
    body: list[float] = [-math.log(-math.log(share)) for share in _BODY]  # the highest of many exponentials
    scale: float = 1.0
    incident_share: float = 0.0

    def surprise(self, rarity: np.ndarray) -> np.ndarray:
        ordinary_beyond = (1 - np.array(_BODY) - self.incident_share) / (1 - self.incident_share)
        tail = np.maximum(rarity - self.body[-1], 0) / self.scale / math.log(10)
        return np.interp(rarity, self.body, -np.log10(ordinary_beyond)) + tail


def fit_calibration(rarity: np.ndarray, days: np.ndarray) -> Calibration:
    """From a histogram: ascending rarities, and the customer-days at each."""
    total = days.sum()
    if not total:
        return Calibration()
    seen = np.interp(_BODY, (np.cumsum(days) - days / 2) / total, rarity)
    body = (total * seen + _PRIOR_DAYS * np.array(Calibration().body)) / (total + _PRIOR_DAYS)
    excess, weight = rarity[rarity > body[-1]] - body[-1], days[rarity > body[-1]]
    prior = _PRIOR_DAYS * (1 - _BODY[-1])
    scale, incidents = 1.0, _MOST_INCIDENTS * total / 4
    far = excess**3 * np.exp(-excess / _INCIDENT_SCALE) / (6 * _INCIDENT_SCALE**4)
    for _ in range(50):  # expectation maximisation
        near = max(weight.sum() - incidents, 1) * np.exp(-excess / scale) / scale
        ordinary = weight * near / (near + incidents * far + 1e-300)
        incidents = min((weight - ordinary).sum(), _MOST_INCIDENTS * total)
        scale = ((ordinary * excess).sum() + prior) / (ordinary.sum() + prior)
    return Calibration(body=body.tolist(), scale=scale, incident_share=incidents / total)

"""How rare a check's daily result is, by what that same check has shown for that customer."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import log_ndtr

from offkilter.anomaly.baseline import WEEK

_TAIL = 0.25  # share of days that the tail is fitted to
_ONSET = -math.log(_TAIL)
# Beyond about this many nats a result is measured by its logarithm: heavy tails go by ratios, not differences.
_KNEE = 6.0
_PRIOR_DAYS = 24  # tail days that the fleet's or the textbook's scale is worth
_INCIDENT_SHARE = 0.03  # of days, at the top, that count only as "at least this high": they may be incidents
_MOST_OWN = 2.5  # scales, about where that cut falls
# Forecast, noise and tails are fitted to the same days, which so look tamer than the days to come: by about this many.
_FITTED_DAYS = 4


def _stretch(deviations: np.ndarray) -> np.ndarray:
    return np.log1p(-log_ndtr(-deviations) / _KNEE)


class Tails(BaseModel):
    """For each of several checks, an exponential tail whose scale is itself uncertain."""

    onset: list[float] = []
    scale: list[float] = []
    support: list[float] = []  # tail days behind each scale
    trust: float = 1.0

    def rarity(self, deviations: np.ndarray, fitted: bool = False) -> np.ndarray:
        """Minus the natural log of the chance of a day as high. The last axis has the checks.

        Days that the tails were `fitted` to have widened them, and are judged as if they had been left out.
        """
        onset, scale, support = np.array([self.onset, self.scale, self.support])
        stretched = _stretch(deviations)
        excess, total = np.maximum(stretched - onset, 0), scale * support
        if fitted:
            total, support = total - np.minimum(excess, _MOST_OWN * scale), support - 1
        beyond = support * np.log1p(excess / total)
        return _ONSET * np.minimum(stretched / onset, 1) + beyond * (1 if fitted else self.trust)


def fit_tails(deviations: np.ndarray, fleet_scale: list[float] | None = None) -> Tails:
    """`deviations` is days by checks."""
    days, checks = deviations.shape
    ranked = np.sort(_stretch(deviations), axis=0) if days else np.zeros((1, checks))
    onset = np.maximum(ranked[int((1 - _TAIL) * len(ranked))], math.log1p(_ONSET / _KNEE))
    doubtful = min(math.ceil(_INCIDENT_SHARE * days), len(ranked) - 1)
    excess = np.maximum(np.minimum(ranked, ranked[-1 - doubtful]) - onset, 0)
    seen = np.maximum((excess > 0).sum(axis=0) - doubtful, 0)
    textbook = np.exp(-onset) / (_KNEE + 1)
    prior = np.maximum(textbook, fleet_scale) if fleet_scale else textbook
    total = excess.sum(axis=0)
    # A customer that is plainly wilder than the prior is taken at its word.
    scale = np.maximum((total + _PRIOR_DAYS * prior) / (seen + _PRIOR_DAYS), total / (seen + 3))
    return Tails(
        onset=onset.round(5).tolist(),
        scale=np.maximum(scale, 0.8 * textbook).round(5).tolist(),
        support=(seen + _PRIOR_DAYS).tolist(),
        trust=(days + WEEK) / (days + WEEK + _FITTED_DAYS),
    )

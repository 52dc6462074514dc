"""The checks on one series: each span of the day, and drifts over days, upward and downward."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.special import log_ndtr

from offkilter.anomaly.baseline import WEEK
from offkilter.anomaly.noise import Noise, Totals, fit_noise, windows
from offkilter.anomaly.tails import Tails, fit_tails
from offkilter.anomaly.timeline import Series

DRIFT_DAYS = (3, 7, 14)
_DRIFT_CLIP = 3.0  # deviations that one day can add to a drift: a single burst is not one
_OUTLIER_RARITY = 6.5  # nats: one check shows it on one ordinary day in 700
_OUTLIER_DAY = 5.0  # deviations of a whole day, which would move forecasts however often it happens
_LASTING_DAYS = 4  # outliers on this many days running are a change of level, which forecasts have to follow
RANGE_DEVIATIONS = 2.576  # either side of a normal law's middle 99%


@dataclass(frozen=True)
class Outlook:
    """What is expected of some days. On a holiday, say, anything from `floor` to `ceiling` is."""

    expected: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    anchor: np.ndarray
    steady: np.ndarray  # days that count toward a drift


@dataclass(frozen=True)
class Check:
    sign: int
    span: int = 0  # slots
    days: int = 0  # of a drift


class Watch(BaseModel):
    """All that is needed to judge a day of one series against its forecast."""

    noise: Noise
    trend: float  # how far days usually run from their anchor, in deviations
    wander: list[float]  # deviation of each drift's sum; 0 where history is too short to tell
    tails: Tails
    reach: tuple[float, float]  # the deviations between which 99% of ordinary buckets lie
    decay: float  # power by which buckets beyond them get rarer

    @property
    def checks(self) -> list[Check]:
        spans = windows(self.noise.slots).spans
        within = [Check(sign, span=int(span)) for sign in (1, -1) for span in spans]
        return within + [Check(sign, days=days) for sign in (1, -1) for days in DRIFT_DAYS]

    def deviations(self, series: Series, outlook: Outlook, days: slice) -> np.ndarray:
        """The chosen days by `checks`."""
        drifts = _drift_sums(_day_deviations(self.noise, series, outlook), outlook.steady, self.trend)[days]
        peaks = _peaks(self.noise, series.rows(days), outlook.floor[days], outlook.ceiling[days])
        return np.hstack([peaks, drifts / np.tile([wander or np.inf for wander in self.wander], 2)])

    def handicaps(self, within: float, drift: float) -> np.ndarray:
        return np.array([drift if check.days else within for check in self.checks])

    def bucket_surprise(self, totals: Totals) -> np.ndarray:
        deviations = self.noise.deviations(totals)
        out = deviations / np.where(deviations < 0, *self.reach)
        inside = -(log_ndtr(-RANGE_DEVIATIONS * np.minimum(out, 1)) + np.log(2)) / np.log(10)
        return np.maximum(inside, 0) + self.decay * np.log10(np.maximum(out, 1))


def outlying(watch: Watch, deviations: np.ndarray) -> np.ndarray:
    """Which days look like incidents. They are kept from forecasts, whether they were reported or not."""
    rarity = watch.tails.rarity(deviations)[:, : -2 * len(DRIFT_DAYS)]
    spans = rarity.shape[1] // 2
    far = (rarity.max(axis=1) > _OUTLIER_RARITY) | (
        deviations[:, [spans - 1, 2 * spans - 1]].max(axis=1) > _OUTLIER_DAY
    )
    ways = np.where(rarity.argmax(axis=1) < spans, 1, -1) * far
    run = np.cumsum(np.diff(ways, prepend=0) != 0)
    return (ways != 0) & (np.bincount(run)[run] < _LASTING_DAYS)


def _peaks(noise: Noise, series: Series, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    grid = windows(noise.slots)
    up = noise.deviations(noise.totals(series, ceiling, grid.start, grid.end))
    same = np.array_equal(floor, ceiling)
    down = up if same else noise.deviations(noise.totals(series, floor, grid.start, grid.end))
    return np.hstack([np.maximum.reduceat(side, grid.offsets, axis=1) for side in (up, -down)])


def _day_deviations(noise: Noise, series: Series, outlook: Outlook) -> np.ndarray:
    """Each whole day against its anchor. NaN where it is unknown, or empty as expected."""
    totals = noise.totals(series, outlook.anchor, np.array([0]), np.array([noise.slots]))
    telling = totals.valid & (totals.expected > noise.own if noise.flow else True)
    return np.where(telling, noise.deviations(totals), np.nan)[:, 0]


def _sums(daily: np.ndarray, steady: np.ndarray, trend: float) -> tuple[np.ndarray, np.ndarray]:
    steps = np.where(steady & ~np.isnan(daily), np.clip(daily - trend, -_DRIFT_CLIP, _DRIFT_CLIP), 0)
    return steps, np.stack([np.convolve(steps, np.ones(days))[: len(steps)] for days in DRIFT_DAYS], axis=1)


def _drift_sums(daily: np.ndarray, steady: np.ndarray, trend: float) -> np.ndarray:
    steps, sums = _sums(daily, steady, trend)
    # A drift is reported only on a day that itself shows it.
    return np.hstack([sign * sums * (sign * steps[:, None] > 1) for sign in (1, -1)])


def fit_watch(
    series: Series,
    outlook: Outlook,
    ordinary: np.ndarray,
    reference: np.ndarray,
    fleet_scale: list[float] | None,
    lump: float = 0.0,
) -> tuple[Watch, np.ndarray]:
    """The watch, and every day's deviations by check.

    The noise is fitted to the `ordinary` days. The tails are fitted to the `reference` days, which keep incidents that
    nobody has confirmed: leaving those out would make each alert lower the bar for the next.
    """
    calm, expected = series.rows(ordinary), outlook.expected[ordinary]
    noise = fit_noise(calm, expected)
    noise.own = max(noise.own, lump)
    daily = _day_deviations(noise, series, outlook)
    told = ordinary & ~np.isnan(daily)
    trend = float(np.median(daily[told]) * told.sum() / (told.sum() + 2 * WEEK)) if told.any() else 0.0
    sums = _sums(daily, outlook.steady, trend)[1][told]
    wander = [
        float(max(_spread(sums[:, place]), np.sqrt(days)) * (1 + days / len(sums)))
        if len(sums) >= max(3 * days, 2 * WEEK)
        else 0.0
        for place, days in enumerate(DRIFT_DAYS)
    ]
    known = calm.weights > 0
    reach, decay = _bucket_range(
        noise.deviations(noise.buckets(calm.values[known], expected[known], calm.weights[known]))
    )
    watch = Watch(noise=noise, trend=trend, wander=wander, tails=Tails(), reach=reach, decay=decay)
    deviations = watch.deviations(series, outlook, slice(None))
    watch.tails = fit_tails(deviations[reference & series.weights.any(axis=1)], fleet_scale)
    return watch, deviations


def _spread(sums: np.ndarray) -> float:
    """A deviation that an earlier drift or two do not inflate."""
    share, normal = 0.75, 1.15  # a normal law has that share within that many deviations
    return float(np.quantile(np.abs(sums), share)) / normal


def _bucket_range(deviations: np.ndarray) -> tuple[tuple[float, float], float]:
    normal_decay, prior_buckets = 9.0, 100  # a normal law's power near its 99% range, and what that law is worth
    if not len(deviations):
        return (-RANGE_DEVIATIONS, RANGE_DEVIATIONS), normal_decay
    trust = len(deviations) / (len(deviations) + prior_buckets)
    seen = np.abs(np.quantile(deviations, [0.005, 0.995]))
    low, high = np.maximum(trust * seen + (1 - trust) * RANGE_DEVIATIONS, 1)
    out = deviations / np.where(deviations < 0, -low, high)
    beyond = np.log(out[out > 1])
    return (-float(low), float(high)), float((len(beyond) + 5) / (beyond.sum() + 5 / normal_decay))

"""How far a series strays from its forecast on ordinary days, over stretches from one bucket to a day.

A flow is negative binomial, scaled so that it also fits sums and clustered or scheduled events. A level's variance
depends on the value expected. It is normal, or near to gamma if it is never negative and leans upward, as a latency
does. Real tails are heavier than any of these laws: `tails` corrects for that.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import BaseModel

from offkilter.anomaly.timeline import Series

_SPAN_HOURS = (0.25, 1, 3, 6, 12, 24)
_CLIP = 3.5  # deviations beyond which a residual counts no further in a fit, so that incidents do not widen it
# A count's least variance over its mean. Scheduled events are steadier still, but a timetable that gains two flights is
# no incident. Only a count that has never changed is held closer.
_STEADIEST, _STEADIEST_CONSTANT = 0.25, 0.02
_GRAIN = 0.1  # of a skewed level's variance, the part that is Poisson's: it gives 0 a chance, which gamma does not
_COVERED = 0.4  # of the buckets that a series usually has in a stretch, the share that must be known


@dataclass(frozen=True)
class Windows:
    """Stretches of a day's slots, in order of span."""

    spans: np.ndarray
    start: np.ndarray
    end: np.ndarray
    span: np.ndarray  # index into `spans`
    offsets: np.ndarray  # of each span's first window


@cache
def windows(slots: int) -> Windows:
    spans = sorted({1} | {int(hours * slots / 24) for hours in _SPAN_HOURS} - {0})
    starts = [np.arange(0, slots - span + 1, max(1, span // 6)) for span in spans]
    span = np.repeat(np.arange(len(spans)), [len(start) for start in starts])
    start = np.concatenate(starts)
    return Windows(
        np.array(spans), start, start + np.array(spans)[span], span, np.flatnonzero(np.diff(span, prepend=-1))
    )


@dataclass(frozen=True)
class Totals:
    """Days by stretches: sums for a flow, weighted means for a level."""

    actual: np.ndarray
    expected: np.ndarray
    weight: np.ndarray
    spread: np.ndarray  # a level's relative variance
    valid: np.ndarray
    length: np.ndarray  # in slots


def _deviance(actual: np.ndarray, mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Half the negative binomial's deviance."""
    actual = np.maximum(actual, 1e-100)
    return np.maximum(actual * np.log(actual / mean) - (actual + shape) * np.log1p((actual - mean) / (mean + shape)), 0)


class Noise(BaseModel):
    """A flow's variance is `own * mean + shared * mean**2`. A level's is `(own / weight + shared) * spread`."""

    flow: bool
    whole: bool
    slots: int
    covered: float = _COVERED  # share of a stretch's slots that must be known
    own: float = 1.0
    shared: list[float] = []  # by span: what neighbouring buckets have in common, which does not average out
    signed: bool = True  # a level that has been negative
    skewed: bool = False  # only one that has not
    least: float = 0.0  # no bucket of a flow or a skewed level is expected to hold less
    knots: list[float] = [0.0]
    spreads: list[float] = [1.0]  # at each knot's expected value

    def totals(self, series: Series, expected: np.ndarray, start: np.ndarray, end: np.ndarray) -> Totals:
        weights = series.weights
        expected = self._lifted(expected)
        terms = [series.values * weights, expected * weights, weights, weights > 0]
        if not self.flow:
            terms.append(self._spread(expected) * weights)
        running = np.zeros((len(terms), len(weights), self.slots + 1))
        np.cumsum(terms, axis=2, out=running[:, :, 1:])
        actual, usual, weight, known, *spread = running[:, :, end] - running[:, :, start]
        valid = known >= self.covered * (end - start)
        if self.flow:
            return Totals(actual, np.maximum(usual, self.least), weight, weight, valid, end - start)
        weight = np.maximum(weight, 1)
        relative = np.where(valid, spread[0] / weight, 1)
        return Totals(actual / weight, self._lifted(usual / weight), weight, relative, valid, end - start)

    def buckets(self, actual: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> Totals:
        """Each bucket as a stretch of its own."""
        return Totals(actual, self._lifted(expected), weights, self._spread(expected), weights > 0, np.ones(1))

    def _spread(self, expected: np.ndarray) -> np.ndarray:
        spread, top = np.interp(expected, self.knots, self.spreads), self.knots[-1]
        # One old spike can put a forecast far above any that was fitted. A skewed level's noise grows in step.
        return spread * np.maximum(expected / top, 1) ** 2 if self.skewed and top > 0 else spread

    @property
    def _normal(self) -> bool:
        return not (self.flow or self.skewed)

    def _lifted(self, expected: np.ndarray) -> np.ndarray:
        return expected if self._normal else np.maximum(expected, self.least)

    def _terms(self, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        """The negative binomial's unit and shape, or 1 and the normal law's deviation."""
        shared = np.interp(np.log(totals.length), np.log(windows(self.slots).spans), self.shared)
        if not self.flow:
            variance = (self.own / totals.weight + shared) * totals.spread
            if self.skewed:
                return _GRAIN * variance / totals.expected, totals.expected**2 / ((1 - _GRAIN) * variance)
            return np.ones(1), np.sqrt(variance)
        # Rare events can not be steadier than Poisson's.
        unit = np.maximum(self.own, 1 - totals.expected) if self.whole else np.full(1, self.own)
        return unit, 1 / np.maximum(shared, 1e-7)

    def deviations(self, totals: Totals) -> np.ndarray:
        """Signed, and near to standard normal on ordinary days. 0 where too little is known."""
        unit, shape = self._terms(totals)
        excess = totals.actual - totals.expected
        if self._normal:
            return excess / shape * totals.valid
        actual = totals.actual - np.clip(excess, -0.5, 0.5) * self.whole
        size = np.sqrt(2 * _deviance(actual / unit, totals.expected / unit, shape))
        # The law has no values below zero, which refunds give.
        below = np.minimum(actual, 0) / np.sqrt(unit * (unit + totals.expected))
        return (np.sign(excess) * size + below) * totals.valid

    def bound(self, totals: Totals, deviation: float) -> np.ndarray:
        """The actual value that would lie at `deviation`."""
        unit, shape = self._terms(totals)
        if self._normal:
            return np.maximum(totals.expected + deviation * shape, -np.inf if self.signed else 0)
        mean, target = totals.expected / unit, deviation**2 / 2
        value = np.maximum(mean + deviation * np.sqrt(mean + mean**2 / shape), mean * 1e-3) + (deviation > 0) * target
        for _ in range(14):  # Newton's method; the deviance is convex, but steep near 0, where steps are short
            slope = np.log(value / mean) - np.log1p((value - mean) / (mean + shape))
            value = np.maximum(value - (_deviance(value, mean, shape) - target) / slope, mean * 1e-9)
        if deviation > 0:
            return (
                np.maximum(np.floor(value * unit + 0.5), np.ceil(totals.expected - 0.05))
                if self.whole
                else value * unit
            )
        value = np.where(_deviance(np.zeros(1), mean, shape) > target, value * unit, 0)
        return np.minimum(np.round(value), np.floor(totals.expected + 0.05)) if self.whole else value


def fit_noise(series: Series, expected: np.ndarray) -> Noise:
    slots = series.values.shape[1]
    noise = Noise(flow=series.flow, whole=series.whole, slots=slots)
    known = series.weights > 0
    days = max(int(known.any(axis=1).sum()), 1)
    noise.covered = _COVERED * float(known.sum() / (days * slots) or 1)
    scale = float(np.abs(series.values[known]).mean()) if known.any() else 0.0
    if series.flow:
        # An hour that has always been empty is taken to have had a third of an average hour's events, once.
        busy_days = max(int((known & (series.values != 0)).any(axis=1).sum()), 1)
        noise.least = max(scale / 3 / busy_days, (1 if series.whole else 1e-9) / (days * slots))
        constant = known.any() and np.ptp(series.values[known]) == 0
        floor = (_STEADIEST_CONSTANT if constant else _STEADIEST) if series.whole else max(scale * 1e-6, 1e-9)
    else:
        noise.knots, noise.spreads = _spread_by_level(series, expected)
        floor = max(scale * 1e-4, 1e-9) ** 2
    grid = windows(slots)
    totals = noise.totals(series, expected, grid.start, grid.end)
    own, shared = None, []
    for span in range(len(grid.spans)):
        cells = totals.valid & (grid.span == span)
        error = np.abs(totals.actual - totals.expected)[cells]
        if series.flow:
            terms = totals.expected[cells], totals.expected[cells] ** 2
        else:
            terms = totals.spread[cells] / totals.weight[cells], totals.spread[cells]
        own, part = _fit_variance(error, *terms, own, floor, series.flow)
        shared.append(part)
    caution = 1 + 3 / days  # a variance from few days is often too small
    noise.own, noise.shared = (own or floor) * caution, [part * caution for part in shared]
    if series.flow or not scale or series.values[known].min() < 0:
        return noise
    noise.signed = False
    skewed = noise.model_copy(update={"skewed": True, "least": scale / 20})

    def lean(law: Noise) -> float:
        deviations = law.deviations(law.buckets(series.values[known], expected[known], series.weights[known]))
        return abs(float(np.quantile(deviations, [0.02, 0.98]).sum() - 2 * np.median(deviations)))

    return min(noise, skewed, key=lean)


def _fit_variance(
    error: np.ndarray, first: np.ndarray, second: np.ndarray, given: float | None, floor: float, flow: bool
) -> tuple[float, float]:
    """Reweighted least squares of squared errors on two terms. The first's coefficient may be `given`."""
    if not error.any():
        return given or floor, 0.0
    squares = float((error**2).sum())
    own, shared = (given, squares / second.sum()) if given else (max(squares / first.sum(), floor), 0.0)
    for _ in range(5):
        variance = own * first + shared * second
        lump = own if flow else 0  # where events are rare, one of them is many deviations and still ordinary
        square = np.minimum(error, _CLIP * (np.sqrt(variance) + lump)) ** 2
        weight = 1 / (variance * (2 * variance + lump**2))
        a, b = weight * first, weight * second
        aa, ab, bb, ay, by = a @ first, a @ second, b @ second, a @ square, b @ square
        if not given:
            apart = aa * bb - ab**2
            # Terms that move together can not be told apart, and the first takes all.
            both = apart > 0.02 * aa * bb and aa * by > ab * ay
            own = max((ay * bb - by * ab) / apart if both else ay / aa, ay / aa / 20, floor)
        shared = max((by - own * ab) / bb, 0.0)
    return float(own), float(shared)


def _spread_by_level(series: Series, expected: np.ndarray) -> tuple[list[float], list[float]]:
    known = series.weights > 0
    level, error = expected[known], (np.abs(series.values - expected) * np.sqrt(series.weights))[known]
    if len(error) < 100 or not error.any():
        return [0.0], [1.0]
    error = np.minimum(error, np.quantile(error, 0.99) or error.max())
    parts = np.array_split(np.argsort(level, kind="stable"), 4)
    # Pulled toward the mean of all, since a day's errors move together and few days fill a part.
    spreads = [float((0.75 * error[part].mean() / error.mean() + 0.25) ** 2) for part in parts]
    return [float(level[part].mean()) for part in parts], spreads

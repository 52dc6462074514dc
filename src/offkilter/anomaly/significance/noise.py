"""How far a series strays from its forecast on ordinary days, over windows from one bucket to a day.

A count-like series is negative binomial, scaled so that it also fits sums and clustered or scheduled events. A gauge's
variance depends on the value expected. It is normal, or near to gamma if it is never negative and leans upward, as a
latency does. Real tails are heavier than any of these distributions: `tails` corrects for that.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import Field

from offkilter.series.forecasting.matrices import SeriesMatrix
from offkilter.series.stored import StoredModel

_SPAN_HOURS = (0.25, 1, 3, 6, 12, 24)  # the windows' lengths, so that an event of any length nearly fills one
_STEPS = 6  # a window moves by a sixth of its length: finer steps cost time, and test almost the same buckets
_WINSORIZED = 3.5  # deviations beyond which a residual counts no further in a fit, so that incidents do not widen it
# A count's least variance over its mean. Scheduled events are steadier still, but a timetable that gains two flights is
# no incident. Only a count that has never changed is held closer.
_STEADIEST, _STEADIEST_CONSTANT = 0.25, 0.02
_SUM_FLOOR, _GAUGE_FLOOR = 1e-6, 1e-4  # of the mean: a sum's least dispersion and a gauge's least error, if constant
_FINEST = 1e-9  # stands in for those where all values are 0
_EMPTY_SLOT = 3  # a slot that was always empty is taken to have had a third of the mean once, so one event is possible
_SKEWED_FLOOR = 20  # a skewed gauge is expected to be a 20th of its mean at least, since gamma has no mean of 0
_POISSON_PART = 0.1  # of a skewed gauge's variance: it gives 0 a chance, which gamma does not
_SKEW_QUANTILES = (0.02, 0.98)  # whose symmetry picks normal or gamma. Further out, incidents would pick.
_COVERAGE = 0.4  # of the buckets that a series usually has in a window, the share that must be known to test it
_SMALL_SAMPLE = 3  # variances grow by this over the number of days, since one from few days is often too small
_COLLINEAR = 0.02  # 1 - r² of a variance's two terms, below which they can not be told apart, and the first takes all
_FIRST_TERM_FLOOR = 20  # the first term keeps a 20th of what it would have alone, or quiet hours would have no noise
_KNOTS, _KNOT_BUCKETS = 4, 100  # levels at which a gauge's variance is measured, given this many buckets: else just one
_KNOT_QUANTILE = 0.99  # at which errors are capped there, so that one spike does not set a level's variance
_KNOT_SHRINKAGE = 0.25  # toward the mean of all levels, since a day's errors move together and few days fill a level
_NEWTON_STEPS, _REWEIGHTINGS = 14, 5  # a fixed number rather than a tolerance, which bounds the cost
_NEARLY_WHOLE = 0.05  # a count's range takes in the whole numbers either side of its forecast, unless this near one


@dataclass(frozen=True)
class ScanWindows:
    """Runs of a day's slots, in order of span."""

    spans: np.ndarray
    start: np.ndarray
    end: np.ndarray
    span: np.ndarray  # index into `spans`
    offsets: np.ndarray  # of each span's first window


@cache
def scan_windows(slots: int) -> ScanWindows:
    spans = np.array(sorted({1} | {int(hours * slots / 24) for hours in _SPAN_HOURS} - {0}))
    starts = [np.arange(0, slots - span + 1, max(1, span // _STEPS)) for span in spans]
    span, start = np.repeat(np.arange(len(spans)), [len(start) for start in starts]), np.concatenate(starts)
    return ScanWindows(spans, start, start + spans[span], span, np.flatnonzero(np.diff(span, prepend=-1)))


@dataclass(frozen=True)
class WindowTotals:
    """Days by windows: sums of a count-like series, weighted means of a gauge."""

    actual: np.ndarray
    expected: np.ndarray
    weight: np.ndarray
    variance: np.ndarray  # a gauge's, relative to that at other levels
    valid: np.ndarray
    length: np.ndarray  # in slots


def _deviance(actual: np.ndarray, mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Half the negative binomial's deviance."""
    actual = np.maximum(actual, 1e-100)
    return np.maximum(actual * np.log(actual / mean) - (actual + shape) * np.log1p((actual - mean) / (mean + shape)), 0)


class Noise(StoredModel):
    """Variance: `dispersion * mean + shared * mean**2`, or for a gauge `(dispersion / weight + shared) * relative`."""

    count_like: bool = Field(alias="flow")
    integer: bool = Field(alias="whole")
    slots: int
    coverage: float = Field(_COVERAGE, alias="covered")  # share of a window's slots that must be known
    dispersion: float = Field(1.0, alias="own")
    shared: list[float] = Field([])  # by span: what neighbouring buckets have in common, which does not average out
    signed: bool = True  # a gauge that has been negative
    skewed: bool = False  # only one that has not
    least_mean: float = Field(0.0, alias="least")  # of a bucket that is count-like or skewed
    knots: list[float] = Field([0.0])
    variances: list[float] = Field([1.0], alias="spreads")  # relative, at each knot's expected value

    def totals(self, series: SeriesMatrix, expected: np.ndarray, start: np.ndarray, end: np.ndarray) -> WindowTotals:
        weights = series.weights
        expected = self._floored(expected)
        terms = [series.values * weights, expected * weights, weights, weights > 0]
        if not self.count_like:
            terms.append(self._relative_variance(expected) * weights)
        running = np.zeros((len(terms), len(weights), self.slots + 1))
        np.cumsum(terms, axis=2, out=running[:, :, 1:])
        actual, usual, weight, known, *variance = running.take(end, axis=2) - running.take(start, axis=2)
        valid = known >= self.coverage * (end - start)
        if self.count_like:
            return WindowTotals(actual, self._floored(usual), weight, weight, valid, end - start)
        weight = np.maximum(weight, 1)
        relative = np.where(valid, variance[0] / weight, 1)
        return WindowTotals(actual / weight, self._floored(usual / weight), weight, relative, valid, end - start)

    def buckets(self, actual: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> WindowTotals:
        """Each bucket as a window of its own."""
        relative = self._relative_variance(expected)
        return WindowTotals(actual, self._floored(expected), weights, relative, weights > 0, np.ones(1))

    def known_deviations(self, series: SeriesMatrix, expected: np.ndarray) -> np.ndarray:
        """Of each bucket that is known."""
        known = series.weights > 0
        return self.deviations(self.buckets(series.values[known], expected[known], series.weights[known]))

    def _relative_variance(self, expected: np.ndarray) -> np.ndarray:
        variance, top = np.interp(expected, self.knots, self.variances), self.knots[-1]
        # One old spike can put a forecast far above any that was fitted. A skewed gauge's noise grows in step.
        return variance * np.maximum(expected / top, 1) ** 2 if self.skewed and top > 0 else variance

    @property
    def normal(self) -> bool:
        return not (self.count_like or self.skewed)

    def _floored(self, expected: np.ndarray) -> np.ndarray:
        return expected if self.normal else np.maximum(expected, self.least_mean)

    def expects_nothing(self, totals: WindowTotals) -> np.ndarray:
        """`least_mean` only makes an event possible. To fall short of it is no drop."""
        return self.count_like & (totals.expected <= self.least_mean * np.maximum(totals.weight, 1) * (1 + 1e-6))

    def _parameters(self, totals: WindowTotals) -> tuple[np.ndarray, np.ndarray]:
        """The negative binomial's unit and shape, or 1 and the normal distribution's standard deviation."""
        shared = np.interp(np.log(totals.length), np.log(scan_windows(self.slots).spans), self.shared)
        if not self.count_like:
            variance = (self.dispersion / totals.weight + shared) * totals.variance
            if self.skewed:
                return _POISSON_PART * variance / totals.expected, totals.expected**2 / ((1 - _POISSON_PART) * variance)
            return np.ones(1), np.sqrt(variance)
        # Rare events can not be steadier than Poisson's.
        unit = np.maximum(self.dispersion, 1 - totals.expected) if self.integer else np.full(1, self.dispersion)
        return unit, 1 / np.maximum(shared, 1e-7)

    def deviations(self, totals: WindowTotals) -> np.ndarray:
        """Deviance residuals, which are near to standard normal on ordinary days. 0 where too little is known."""
        unit, shape = self._parameters(totals)
        excess = totals.actual - totals.expected
        if self.normal:
            return excess / shape * totals.valid
        actual = totals.actual - np.clip(excess, -0.5, 0.5) * self.integer  # continuity correction
        size = np.sqrt(2 * _deviance(actual / unit, totals.expected / unit, shape))
        size = size * ~(self.expects_nothing(totals) & (excess < 0))
        # The distribution has no values below zero, which refunds give.
        below = np.minimum(actual, 0) / np.sqrt(unit * (unit + totals.expected))
        return (np.sign(excess) * size + below) * totals.valid

    def bound(self, totals: WindowTotals, deviation: float) -> np.ndarray:
        """The actual value that would lie at `deviation`."""
        unit, shape = self._parameters(totals)
        if self.normal:
            return np.maximum(totals.expected + deviation * shape, -np.inf if self.signed else 0)
        mean, target = totals.expected / unit, deviation**2 / 2
        value = np.maximum(mean + deviation * np.sqrt(mean + mean**2 / shape), mean * 1e-3) + (deviation > 0) * target
        for _ in range(_NEWTON_STEPS):  # the deviance is convex, but steep near 0, where steps are short
            slope = np.log(value / mean) - np.log1p((value - mean) / (mean + shape))
            value = np.maximum(value - (_deviance(value, mean, shape) - target) / slope, mean * 1e-9)
        if deviation > 0:
            high = value * unit
            return np.maximum(np.floor(high + 0.5), np.ceil(totals.expected - _NEARLY_WHOLE)) if self.integer else high
        low = np.where(_deviance(np.zeros(1), mean, shape) > target, value * unit, 0) * ~self.expects_nothing(totals)
        return np.minimum(np.round(low), np.floor(totals.expected + _NEARLY_WHOLE)) if self.integer else low


def fit_noise(series: SeriesMatrix, expected: np.ndarray) -> Noise:
    slots, known = series.values.shape[1], series.weights > 0
    days = max(int(known.any(axis=1).sum()), 1)
    coverage = _COVERAGE * float(known.sum() / (days * slots) or 1)
    noise = Noise(count_like=series.count_like, integer=series.integer, slots=slots, coverage=coverage)
    scale = float(np.abs(series.values[known]).mean()) if known.any() else 0.0
    if series.count_like:
        busy_days = max(int((known & (series.values != 0)).any(axis=1).sum()), 1)
        least = max(scale / _EMPTY_SLOT / busy_days, (1 if series.integer else _FINEST * (scale or 1)) / (days * slots))
        steadiest = _STEADIEST_CONSTANT if known.any() and np.ptp(series.values[known]) == 0 else _STEADIEST
        floor = steadiest if series.integer else scale * _SUM_FLOOR or _FINEST
        return _with_variance(noise.changed(least_mean=least), series, expected, floor, days)
    noise = _with_knots(noise, series, expected)
    noise = _with_variance(noise, series, expected, (scale * _GAUGE_FLOOR or _FINEST) ** 2, days)
    if not scale or series.values[known].min() < 0:
        return noise

    def skewness(candidate: Noise) -> float:
        deviations = candidate.known_deviations(series, expected)
        return abs(float(np.quantile(deviations, _SKEW_QUANTILES).sum() - 2 * np.median(deviations)))

    normal = noise.changed(signed=False)
    return min(normal, normal.changed(skewed=True, least_mean=scale / _SKEWED_FLOOR), key=skewness)


def _with_variance(noise: Noise, series: SeriesMatrix, expected: np.ndarray, floor: float, days: int) -> Noise:
    """The dispersion comes from single buckets, and then the shared variance from the windows of each span."""
    windows = scan_windows(noise.slots)
    totals = noise.totals(series, expected, windows.start, windows.end)
    dispersion, shared = 0.0, []
    for span in range(len(windows.spans)):
        cells = totals.valid & (windows.span == span)
        error = np.abs(totals.actual - totals.expected)[cells]
        if series.count_like:
            terms = totals.expected[cells], totals.expected[cells] ** 2
        else:
            terms = totals.variance[cells] / totals.weight[cells], totals.variance[cells]
        dispersion, part = _fit_terms(error, *terms, dispersion, floor, series.count_like)
        shared.append(part)
    inflation = 1 + _SMALL_SAMPLE / days
    return noise.changed(dispersion=dispersion * inflation, shared=[part * inflation for part in shared])


def _fit_terms(
    error: np.ndarray, first: np.ndarray, second: np.ndarray, given: float, floor: float, count_like: bool
) -> tuple[float, float]:
    """Reweighted least squares of squared errors on two terms. The first's coefficient is `given`, unless that is 0."""
    if not error.any():
        return given or floor, 0.0
    squares = float((error**2).sum())
    dispersion, shared = (given, squares / second.sum()) if given else (max(squares / first.sum(), floor), 0.0)
    for _ in range(_REWEIGHTINGS):
        variance = dispersion * first + shared * second
        event = dispersion if count_like else 0  # where events are rare, one is many deviations and still ordinary
        square = np.minimum(error, _WINSORIZED * (np.sqrt(variance) + event)) ** 2
        weight = 1 / (variance * (2 * variance + event**2))
        a, b = weight * first, weight * second
        aa, ab, bb, ay, by = a @ first, a @ second, b @ second, a @ square, b @ square
        if not given:
            determinant = aa * bb - ab**2
            both = determinant > _COLLINEAR * aa * bb and aa * by > ab * ay
            dispersion = max((ay * bb - by * ab) / determinant if both else ay / aa, ay / aa / _FIRST_TERM_FLOOR, floor)
        shared = max((by - dispersion * ab) / bb, 0.0)
    return float(dispersion), float(shared)


def _with_knots(noise: Noise, series: SeriesMatrix, expected: np.ndarray) -> Noise:
    """Measures how a gauge's variance goes with its level."""
    known = series.weights > 0
    level, error = expected[known], (np.abs(series.values - expected) * np.sqrt(series.weights))[known]
    if len(error) < _KNOT_BUCKETS or not error.any():
        return noise
    error = np.minimum(error, np.quantile(error, _KNOT_QUANTILE) or error.max())
    parts = np.array_split(np.argsort(level, kind="stable"), _KNOTS)
    sds = [(1 - _KNOT_SHRINKAGE) * error[part].mean() / error.mean() + _KNOT_SHRINKAGE for part in parts]
    return noise.changed(knots=[float(level[part].mean()) for part in parts], variances=[float(sd**2) for sd in sds])

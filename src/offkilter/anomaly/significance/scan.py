"""The tests on one series, upward and downward: a scan statistic for each span of the day, and moving sums of days."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
from scipy.special import log_ndtr

from offkilter.anomaly.history.screening import LASTING_DAYS
from offkilter.anomaly.significance.noise import Noise, WindowTotals, fit_noise, scan_windows
from offkilter.anomaly.significance.tails import Tails, fit_tails
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, robust_sd, run_lengths
from offkilter.series.stored import StoredModel

_DRIFT_DAYS = (3, 7, 14)  # lengths of the moving sums: the longer, the gentler the drift that shows, and the later
# Deviations that one day can add to a drift, and by which it can exceed the days just before: a burst is no drift.
_DRIFT_CLIP, _DRIFT_RISE = 5.0, 2.0
_DRIFT_TODAY = 1.0  # deviations that a day must itself show, so that a drift that is over is not reported
_DRIFT_SAMPLES = 3  # times its length in history, before a moving sum is tested: its spread is unknown until then
_TREND_PRIOR_DAYS = 2 * WEEK  # that "no trend" is worth, so that a young drift is not taken for the usual growth
PLAIN_DRIFT = 4.0  # deviations of a moving sum
_OUTLIER_NATS = 6.5  # one test shows it on one ordinary day in 700
_OUTLIER_DAY = 5.0  # deviations of a whole day, which would move forecasts however often it happens
RANGE_Z, _RANGE_QUANTILES = 2.576, (0.005, 0.995)  # the middle 99% of a normal distribution, and of any
_NORMAL_TAIL_INDEX = 9.0  # the power by which a normal distribution falls off near there
_PRIOR_BUCKETS, _PRIOR_TAIL_BUCKETS = 100, 5  # that its range and its power are worth: few buckets stay near them


@dataclass(frozen=True)
class ForecastBand:
    """What is expected of some days. On a holiday, say, anything from `floor` to `ceiling` is."""

    expected: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    week_ahead: np.ndarray  # what was expected a week before: a drift has not yet pulled this along
    steady: np.ndarray  # days that count toward a drift
    plain: np.ndarray  # days with no holiday, event or missing covariate


@dataclass(frozen=True)
class ScanTest:
    sign: int
    span: int = 0  # slots
    days: int = 0  # of a drift


class ScanModel(StoredModel):
    """All that is needed to judge a day of one series against its forecast."""

    noise: Noise
    trend: float  # how far days usually run from their week-ahead forecast, in deviations
    drift_sds: list[float] = Field(alias="wander")  # of each moving sum; 0 where history is too short to tell
    tails: Tails
    bucket_range: tuple[float, float] = Field(alias="reach")  # the deviations of 99% of ordinary buckets
    tail_index: float = Field(alias="decay")  # power by which buckets beyond them get rarer

    @property
    def tests(self) -> list[ScanTest]:
        within = [ScanTest(sign, span=int(span)) for sign in (1, -1) for span in scan_windows(self.noise.slots).spans]
        return within + [ScanTest(sign, days=days) for sign in (1, -1) for days in _DRIFT_DAYS]

    @property
    def drifts(self) -> np.ndarray:
        """Which of `tests` are moving sums."""
        return np.array([test.days > 0 for test in self.tests])

    def deviations(self, series: SeriesMatrix, band: ForecastBand, days: slice) -> np.ndarray:
        """The chosen days by `tests`."""
        steps, sums = _moving_sums(_day_deviations(self.noise, series, band), band.steady, self.trend)
        sds = [sd or np.inf for sd in self.drift_sds]
        drifts = [(sign * sums * (sign * steps[:, None] > _DRIFT_TODAY))[days] / sds for sign in (1, -1)]
        return np.hstack([*_peaks(self.noise, series.rows(days), band.floor[days], band.ceiling[days]), *drifts])

    def neg_log_p_of(self, days: SeriesMatrix, expected: np.ndarray) -> np.ndarray:
        """Of days that stand alone, and so show no drift."""
        drifts = np.zeros((len(expected), 2 * len(_DRIFT_DAYS)))
        return self.tails.neg_log_p(np.hstack([*_peaks(self.noise, days, expected, expected), drifts]))

    def outliers(self, deviations: np.ndarray) -> np.ndarray:
        """Which days look like incidents. They are kept from forecasts, whether they were reported or not."""
        nats = self.tails.neg_log_p(deviations)[:, : -2 * len(_DRIFT_DAYS)]
        spans = nats.shape[1] // 2
        whole_day = deviations[:, [spans - 1, 2 * spans - 1]].max(axis=1)
        far = (nats.max(axis=1) > _OUTLIER_NATS) | (whole_day > _OUTLIER_DAY)
        ways = np.where(nats.argmax(axis=1) < spans, 1, -1) * far
        return (ways != 0) & (run_lengths(ways)[0] < LASTING_DAYS)

    def bucket_surprise(self, totals: WindowTotals) -> np.ndarray:
        deviations = self.noise.deviations(totals)
        out = deviations / np.where(deviations < 0, *self.bucket_range)
        inside = -(log_ndtr(-RANGE_Z * np.minimum(out, 1)) + np.log(2)) / np.log(10)
        return np.maximum(inside, 0) + self.tail_index * np.log10(np.maximum(out, 1))


def _peaks(noise: Noise, series: SeriesMatrix, floor: np.ndarray, ceiling: np.ndarray) -> list[np.ndarray]:
    windows = scan_windows(noise.slots)
    up = noise.deviations(noise.totals(series, ceiling, windows.start, windows.end))
    same = np.array_equal(floor, ceiling)
    down = up if same else noise.deviations(noise.totals(series, floor, windows.start, windows.end))
    return [np.maximum.reduceat(side, windows.offsets, axis=1) for side in (up, -down)]


def _day_deviations(noise: Noise, series: SeriesMatrix, band: ForecastBand) -> np.ndarray:
    """Each whole day against its week-ahead forecast. NaN where it is unknown, or empty as expected."""
    totals = noise.totals(series, band.week_ahead, np.array([0]), np.array([noise.slots]))
    telling = totals.valid & (totals.expected > noise.dispersion if noise.count_like else True)
    return np.where(telling, noise.deviations(totals), np.nan)[:, 0]


def _moving_sums(daily: np.ndarray, steady: np.ndarray, trend: float) -> tuple[np.ndarray, np.ndarray]:
    steps = np.where(steady & ~np.isnan(daily), np.clip(daily - trend, -_DRIFT_CLIP, _DRIFT_CLIP), 0)
    before = sliding_window_view(np.pad(steps, (_DRIFT_DAYS[0], 0)), _DRIFT_DAYS[0])[:-1]
    steps = np.clip(steps, before.min(axis=1, initial=0) - _DRIFT_RISE, before.max(axis=1, initial=0) + _DRIFT_RISE)
    return steps, np.stack([np.convolve(steps, _ramp(days))[: len(steps)] for days in _DRIFT_DAYS], axis=1)


def _ramp(days: int) -> np.ndarray:
    """The weights of a moving sum, the latest day's first. They match a change that builds up."""
    return np.arange(days, 0, -1) / days


def fit_scan(
    series: SeriesMatrix,
    band: ForecastBand,
    ordinary: np.ndarray,
    reference: np.ndarray,
    fleet_scale: list[float] | None = None,
    least_dispersion: float = 0.0,
) -> tuple[ScanModel, np.ndarray]:
    """With every day's deviations by test. The noise is fitted to the `ordinary` days, and the tails to `reference`."""
    calm, expected = series.rows(ordinary), band.expected[ordinary]
    noise = fit_noise(calm, expected)
    noise = noise.changed(dispersion=max(noise.dispersion, least_dispersion))
    daily = _day_deviations(noise, series, band)
    told = ordinary & ~np.isnan(daily)
    trend = float(np.median(daily[told]) * told.sum() / (told.sum() + _TREND_PRIOR_DAYS)) if told.any() else 0.0
    sums = _moving_sums(daily, band.steady, trend)[1][told]
    sds = [_drift_sd(sums[:, place], days) for place, days in enumerate(_DRIFT_DAYS)]
    usual, index = _bucket_range(noise.known_deviations(calm, expected))
    model = ScanModel(noise=noise, trend=trend, drift_sds=sds, tails=Tails(), bucket_range=usual, tail_index=index)
    deviations = model.deviations(series, band, slice(None))
    counted = reference & series.weights.any(axis=1)
    deviations[counted] = _without_strongest_drifts(deviations[counted])
    return model.changed(tails=fit_tails(deviations[counted], fleet_scale)), deviations


def _without_strongest_drifts(deviations: np.ndarray) -> np.ndarray:
    """A plain drift each way is taken for an event, such as a first Christmas, which would fill the tails alone."""
    deviations, count, reach = deviations.copy(), len(_DRIFT_DAYS), _DRIFT_DAYS[-1]
    for tests in (deviations[:, -2 * count : -count], deviations[:, -count:]):
        if tests.max(initial=0) > PLAIN_DRIFT:
            peak = tests.max(axis=1).argmax()
            tests[max(peak - reach, 0) : peak + reach] = 0
    return deviations


def _drift_sd(sums: np.ndarray, days: int) -> float:
    if len(sums) < max(_DRIFT_SAMPLES * days, 2 * WEEK):
        return 0.0
    return float(max(robust_sd(sums), float(np.linalg.norm(_ramp(days)))) * (1 + days / len(sums) / 2))


def _bucket_range(deviations: np.ndarray) -> tuple[tuple[float, float], float]:
    """And Hill's estimate of the tail index beyond it."""
    if not len(deviations):
        return (-RANGE_Z, RANGE_Z), _NORMAL_TAIL_INDEX
    weight = len(deviations) / (len(deviations) + _PRIOR_BUCKETS)
    low, high = np.maximum(weight * np.abs(np.quantile(deviations, _RANGE_QUANTILES)) + (1 - weight) * RANGE_Z, 1)
    out = deviations / np.where(deviations < 0, -low, high)
    beyond = np.log(out[out > 1])
    index = (len(beyond) + _PRIOR_TAIL_BUCKETS) / (beyond.sum() + _PRIOR_TAIL_BUCKETS / _NORMAL_TAIL_INDEX)
    return (-float(low), float(high)), float(index)

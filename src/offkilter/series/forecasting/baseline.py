"""The seasonal baseline. Each day's forecast uses earlier days only, so it never follows an incident in progress."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from offkilter.series.forecasting.calendar_effects import HOLIDAY, CalendarDays
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio

COMPONENTS = ("same weekday", "like days", "like days, smoothed", "all days", "flat")  # exponentially weighted means
# Half-lives. The profile is slow, so that it is steady; the recent level makes up for its lag.
_WEEKS, _LIKE_DAYS, _ALL_DAYS, _RECENT_DAYS = 6, 20, 21, (1, 6)
_SMOOTHING = 48  # a 48th of the day either side, half an hour, is averaged. More would blur an opening hour.
_PSEUDOCOUNT = 20  # a 20th of the mean is added under ratios, so that quiet days give tame ones rather than wild
_CARRY_RIDGE = 10 / 4  # ridge penalty, as if ten more days had borne out the default
_BLEND_RIDGE = 0.2  # ridge penalty, over the number of days: a short history stays near the default blend
_SUM_TO_ONE = 100.0  # weight of the equation that holds the blend's sum to 1: it must outweigh all the errors
# Standard deviations by which a calendar effect must stand out: more for one that the rest of the fleet does not have.
_OWN_EFFECT, _COMMON_EFFECT = 4.0, 1.5
RELIABLE = 0.3  # of a usual day's volume. A day with less has too noisy a residual to show an effect or a shift.
_MAD_TO_SD = 1.4826  # for a normal distribution


class Baseline(BaseModel, frozen=True):
    blend: list[float] = [0.3, 0.7, 0.0, 0.0, 0.0]  # of COMPONENTS
    carry: list[float] = [0.0, 0.3]  # how much of the last day's and the last week's level lasts
    effects: dict[str, float] = {}  # by calendar indicator: a log ratio if the series is count-like, else a difference


# A few scattered orders show no rhythm and no recent level: each would be taken for a habit.
INTERMITTENT = Baseline(blend=[0, 0, 0, 0.5, 0.5], carry=[0, 0])


@dataclass(frozen=True)
class Forecast:
    expected: np.ndarray
    profile: np.ndarray  # before the recent level and calendar effects
    components: np.ndarray
    recent_level: np.ndarray  # days by _RECENT_DAYS
    calendar_effect: np.ndarray  # by day


def shifted(values: np.ndarray, by_day: np.ndarray, count_like: bool) -> np.ndarray:
    return values * np.exp(by_day)[:, None] if count_like else values + by_day[:, None]


def robust_sd(residuals: np.ndarray) -> float:
    """From the median absolute deviation around 0."""
    return _MAD_TO_SD * np.median(np.abs(residuals))


def _exponential_sum(values: np.ndarray, half_life: float) -> np.ndarray:
    """For each row, the sum of the rows before it, the older ones counting less."""
    growth = np.exp2(np.arange(len(values)) / half_life).reshape(-1, *[1] * (values.ndim - 1))
    sums = np.zeros_like(values)
    sums[1:] = np.cumsum(values[:-1] * growth[:-1], axis=0) / growth[:-1]
    return sums


def _weighted_values(series: SeriesMatrix) -> np.ndarray:
    return (np.maximum(series.values, 0) if series.count_like else series.values) * series.weights


def _components(series: SeriesMatrix, weekend: np.ndarray) -> np.ndarray:
    days, slots = series.values.shape
    both = np.stack([_weighted_values(series), series.weights], axis=1)

    def mean(sums: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
        return ratio(sums[:, 0], sums[:, 1], otherwise)

    every_day = _exponential_sum(both, _ALL_DAYS)
    flat = mean(every_day.sum(axis=2, keepdims=True), 0)
    daily = mean(every_day, flat)
    like = np.empty_like(both)
    for kind in (~weekend, weekend):
        like[kind] = _exponential_sum(both[kind], _LIKE_DAYS)
    alike = mean(like, daily)
    weeks = np.concatenate([both, np.zeros((-days % WEEK, 2, slots))]).reshape(-1, WEEK, 2, slots)
    weekly = mean(_exponential_sum(weeks, _WEEKS).reshape(-1, 2, slots)[:days], alike)
    # Like days give the shape, from five times the data; the weekday gives the height.
    height, like_height = weekly.mean(axis=1, keepdims=True), alike.mean(axis=1, keepdims=True)
    alike = alike * ratio(height, like_height) if series.count_like else alike + height - like_height
    radius = max(1, slots // _SMOOTHING)
    sums = np.cumsum(np.pad(alike, ((0, 0), (radius + 1, radius)), "wrap"), axis=1)
    smooth = (sums[:, 2 * radius + 1 :] - sums[:, :slots]) / (2 * radius + 1)
    return np.stack([weekly, alike, smooth, daily, np.broadcast_to(flat, daily.shape)])


def _day_sums(series: SeriesMatrix, expected: np.ndarray) -> list[np.ndarray]:
    return [each.sum(axis=1) for each in (_weighted_values(series), expected * series.weights, series.weights)]


def _residual(series: SeriesMatrix, actual: np.ndarray, expected: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if not series.count_like:
        return ratio(actual - expected, weight)
    pseudocount = max(series.mean, 0) * series.values.shape[1] / _PSEUDOCOUNT or 1
    return np.log((actual + pseudocount) / (expected + pseudocount))


def daily_residuals(series: SeriesMatrix, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each day ran from `expected`, and how reliable that is, from 0 to 1."""
    sums = _day_sums(series, expected)
    volume = sums[1] if series.count_like else sums[2]
    reliability = np.minimum(volume / (volume.sum() / max(np.count_nonzero(volume), 1) or 1), 1)
    reliability[:WEEK] = 0
    return _residual(series, *sums), reliability


def _adjusted(series: SeriesMatrix, days: CalendarDays, effects: dict[str, float]) -> tuple[SeriesMatrix, np.ndarray]:
    """The series with its calendar effects taken out, and their sum on each day."""
    total = sum((effect * days.indicators[name] for name, effect in effects.items()), np.zeros(len(days.weekday)))
    return replace(series, values=shifted(series.values, -total, series.count_like)).without(days.holiday), total


def _assemble(adjusted: SeriesMatrix, components: np.ndarray, effect: np.ndarray, baseline: Baseline) -> Forecast:
    parts = (share * component for share, component in zip(baseline.blend, components, strict=True))
    profile = sum(parts, np.zeros(components.shape[1:]))
    sums = np.stack(_day_sums(adjusted, profile), axis=1)
    sums[:WEEK] = 0
    recent = np.stack([_residual(adjusted, *_exponential_sum(sums, life).T) for life in _RECENT_DAYS], axis=1)
    expected = shifted(profile, (recent * baseline.carry).sum(axis=1) + effect, adjusted.count_like)
    return Forecast(expected, profile, components, recent, effect)


def forecast(series: SeriesMatrix, days: CalendarDays, baseline: Baseline) -> Forecast:
    adjusted, effect = _adjusted(series, days, baseline.effects)
    return _assemble(adjusted, _components(adjusted, days.weekend), effect, baseline)


def fit_baseline(
    series: SeriesMatrix, days: CalendarDays, effects: dict[str, float], until: int | None = None
) -> tuple[Baseline, Forecast]:
    """Fit on the days before row `until`, and forecast every day."""
    adjusted, effect = _adjusted(series, days, effects)
    components, row = _components(adjusted, days.weekend), np.arange(len(effect))
    known = adjusted.without((row < WEEK) | (row >= (until or len(row))))
    blend = _fit_blend(known, components)
    plain = _assemble(adjusted, components, effect, Baseline(blend=blend))
    residuals, reliability = daily_residuals(known, plain.profile)
    penalty = _CARRY_RIDGE * float(np.average(residuals**2, weights=reliability + 1e-12))
    carry = _nonnegative_ridge(plain.recent_level, residuals, reliability, Baseline().carry, penalty)
    baseline = Baseline(blend=blend, carry=(carry / max(carry.sum(), 1)).round(4).tolist(), effects=effects)
    return baseline, _assemble(adjusted, components, effect, baseline)


def _nonnegative_ridge(
    columns: np.ndarray, target: np.ndarray, weights: np.ndarray, default: list[float], penalty: float
) -> np.ndarray:
    """Least squares with no negative coefficient, pulled toward `default`."""
    from scipy.optimize import nnls  # slow to import, and scoring does without it

    weighted = columns.T * weights
    gram = weighted @ columns + penalty * np.eye(len(default))
    if not np.trace(gram) > 0:
        return np.array(default)
    moments = (weighted @ target + penalty * np.array(default)) / np.trace(gram)
    root = np.linalg.cholesky(gram / np.trace(gram) + 1e-10 * np.eye(len(default)))
    return nnls(root.T, np.linalg.solve(root, moments))[0]


def _fit_blend(series: SeriesMatrix, components: np.ndarray) -> list[float]:
    weights = series.weights
    if series.count_like:
        weights = ratio(weights, components[:2].max(axis=0) + max(series.mean, 0) / _PSEUDOCOUNT)
    errors = (components - series.values).reshape(len(COMPONENTS), -1).T
    scale = float(np.sqrt((errors[:, 1] ** 2 * weights.ravel()).sum()))
    if not scale > 0:
        return Baseline().blend
    columns = np.vstack([errors / scale, np.full(len(COMPONENTS), _SUM_TO_ONE)])
    target = np.append(np.zeros(len(errors)), _SUM_TO_ONE)
    penalty = _BLEND_RIDGE / max(int(weights.any(axis=1).sum()), 1)
    blend = _nonnegative_ridge(columns, target, np.append(weights.ravel(), 1), Baseline().blend, penalty)
    return (blend / blend.sum()).tolist()


def find_effects(series: SeriesMatrix, days: CalendarDays, common: dict[str, float]) -> dict[str, float]:
    """Forward selection of the calendar effects that this series has. `common` has those of the fleet."""
    residuals, reliability = daily_residuals(series, forecast(series, days, Baseline()).expected)
    seen = reliability > RELIABLE
    effects = {}
    holidays = residuals[seen & days.holiday]
    if len(holidays) or (HOLIDAY in common and series.count_like):
        effects[HOLIDAY] = float(np.median(holidays)) if len(holidays) else common[HOLIDAY]
    seen &= ~days.holiday
    if seen.sum() < 2 * WEEK:
        return effects
    residuals = residuals - np.median(residuals[seen])
    sd = robust_sd(residuals[seen]) + 1e-9
    for _ in ("the month's end", "its start"):
        found = []
        for name, marked in days.indicators.items():
            on = residuals[marked & seen]
            months = len(set(days.month[marked & seen]))
            if name in effects or months < (1 if name in common else 2):
                continue
            effect = float(np.median(on))
            # Of two days the weaker counts, since one alone may be an incident.
            z = np.sort(on * np.sign(effect))[(len(on) - 1) // 2] / sd * np.sqrt(len(on))
            if z > (_COMMON_EFFECT if name in common else _OWN_EFFECT):
                found.append((float(np.abs(on).sum() - np.abs(on - effect).sum()), name, effect))
        if found:
            _gain, name, effect = max(found)
            effects[name] = effect
            seen &= ~days.indicators[name]
    return effects

"""The seasonal baseline. Each day's forecast uses earlier days only, so it never follows an incident in progress."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from offkilter.anomaly.special_days import HOLIDAY, Days
from offkilter.anomaly.timeline import Series, ratio

WEEK = 7  # also the days before every weekday has been seen, whose forecasts are guesses
VIEWS = ("same weekday", "like days", "like days, smoothed", "all days", "flat")
# Half-lives. The profile is slow, so that it is steady; the recent level makes up for its lag.
_WEEKS, _LIKE_DAYS, _ALL_DAYS, _RECENT_DAYS = 6, 20, 21, (1, 6)
# Deviations by which an occasion must stand out: more for one that the rest of the fleet does not keep.
_OWN_OCCASION, _COMMON_OCCASION = 4.0, 1.5
MAD_TO_DEVIATION = 1.4826


class Baseline(BaseModel):
    blend: list[float] = [0.3, 0.7, 0.0, 0.0, 0.0]  # of VIEWS
    carry: list[float] = [0.0, 0.3]  # how much of the last day's and the last week's level lasts
    effects: dict[str, float] = {}  # by occasion: a log ratio for a flow, else a difference


# A few scattered orders show no rhythm and no recent level: each would be taken for a habit.
OCCASIONAL = Baseline(blend=[0, 0, 0, 0.5, 0.5], carry=[0, 0])


@dataclass(frozen=True)
class Forecast:
    flow: bool
    expected: np.ndarray
    profile: np.ndarray  # before the recent level and occasions
    views: np.ndarray
    recent: np.ndarray  # days by _RECENT_DAYS
    lift: np.ndarray  # of each day's occasions

    @property
    def anchor(self) -> np.ndarray:
        """What was expected of each day a week before it: a drift has not yet pulled this along."""
        return shifted(np.concatenate([self.profile[:WEEK], self.profile[:-WEEK]]), self.lift, self.flow)


def shifted(values: np.ndarray, by_day: np.ndarray, flow: bool) -> np.ndarray:
    return values * np.exp(by_day)[:, None] if flow else values + by_day[:, None]


def _fading_sum(values: np.ndarray, half_life: float) -> np.ndarray:
    """For each row, the sum of the rows before it, the older ones counting less."""
    growth = np.exp2(np.arange(len(values)) / half_life).reshape(-1, *[1] * (values.ndim - 1))
    sums = np.zeros_like(values)
    sums[1:] = np.cumsum(values[:-1] * growth[:-1], axis=0) / growth[:-1]
    return sums


def _views(series: Series, weekday: np.ndarray) -> np.ndarray:
    days, slots = series.values.shape
    values = np.maximum(series.values, 0) if series.flow else series.values
    both = np.stack([values * series.weights, series.weights], axis=1)

    def mean(sums: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
        return ratio(sums[:, 0], sums[:, 1], otherwise)

    every_day = _fading_sum(both, _ALL_DAYS)
    flat = mean(every_day.sum(axis=2, keepdims=True), 0)
    daily = mean(every_day, flat)
    like = np.empty_like(both)
    for kind in (weekday < 5, weekday >= 5):
        like[kind] = _fading_sum(both[kind], _LIKE_DAYS)
    alike = mean(like, daily)
    weeks = np.concatenate([both, np.zeros((-days % WEEK, 2, slots))]).reshape(-1, WEEK, 2, slots)
    weekly = mean(_fading_sum(weeks, _WEEKS).reshape(-1, 2, slots)[:days], alike)
    # Like days give the shape, from five times the data; the weekday gives the height.
    height, like_height = weekly.mean(axis=1, keepdims=True), alike.mean(axis=1, keepdims=True)
    alike = alike * ratio(height, like_height) if series.flow else alike + height - like_height
    reach = max(1, slots // 48)
    sums = np.cumsum(np.pad(alike, ((0, 0), (reach + 1, reach)), "wrap"), axis=1)
    smooth = (sums[:, 2 * reach + 1 :] - sums[:, :slots]) / (2 * reach + 1)
    return np.stack([weekly, alike, smooth, daily, np.broadcast_to(flat, daily.shape)])


def _day_sums(series: Series, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = np.maximum(series.values, 0) if series.flow else series.values
    return (values * series.weights).sum(axis=1), (expected * series.weights).sum(axis=1), series.weights.sum(axis=1)


def _gap(series: Series, actual: np.ndarray, expected: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if not series.flow:
        return ratio(actual - expected, weight)
    # A twentieth of a mean day on both sides keeps quiet days from giving wild ratios.
    cushion = max(series.mean, 0) * series.values.shape[1] / 20 or 1
    return np.log((actual + cushion) / (expected + cushion))


def day_gaps(series: Series, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each day ran from `expected`, and how much that says, from 0 to 1."""
    sums = _day_sums(series, expected)
    bulk = sums[1] if series.flow else sums[2]
    trust = np.minimum(bulk / (bulk.sum() / max(np.count_nonzero(bulk), 1) or 1), 1)
    trust[:WEEK] = 0
    return _gap(series, *sums), trust


def _ordinary(series: Series, days: Days, effects: dict[str, float]) -> tuple[Series, np.ndarray]:
    lift = np.zeros(len(days.weekday))
    for occasion, effect in effects.items():
        lift += effect * days.occasions[occasion]
    return replace(series, values=shifted(series.values, -lift, series.flow)).without(days.holiday), lift


def _assemble(ordinary: Series, views: np.ndarray, lift: np.ndarray, baseline: Baseline) -> Forecast:
    profile = sum((share * view for share, view in zip(baseline.blend, views, strict=True)), np.zeros(views.shape[1:]))
    sums = np.stack(_day_sums(ordinary, profile), axis=1)
    sums[:WEEK] = 0
    recent = np.stack([_gap(ordinary, *_fading_sum(sums, life).T) for life in _RECENT_DAYS], axis=1)
    expected = shifted(profile, (recent * baseline.carry).sum(axis=1) + lift, ordinary.flow)
    return Forecast(ordinary.flow, expected, profile, views, recent, lift)


def forecast(series: Series, days: Days, baseline: Baseline) -> Forecast:
    ordinary, lift = _ordinary(series, days, baseline.effects)
    return _assemble(ordinary, _views(ordinary, days.weekday), lift, baseline)


def fit_baseline(
    series: Series, days: Days, effects: dict[str, float], until: int | None = None
) -> tuple[Baseline, Forecast]:
    """Fit on the days before row `until`, and forecast every day."""
    ordinary, lift = _ordinary(series, days, effects)
    views = _views(ordinary, days.weekday)
    row = np.arange(len(lift))
    known = ordinary.without((row < WEEK) | (row >= (until or len(row))))
    baseline = Baseline(blend=_fit_blend(known, views), effects=effects)
    plain = _assemble(ordinary, views, lift, baseline)
    gaps, trust = day_gaps(known, plain.profile)
    # As if ten more days had borne out the default.
    firmness = 10 * float(np.average(gaps**2, weights=trust + 1e-12)) / 4
    carry = _shares(plain.recent, gaps, trust, Baseline().carry, firmness)
    baseline.carry = (carry / max(carry.sum(), 1)).round(4).tolist()
    return baseline, _assemble(ordinary, views, lift, baseline)


def _shares(
    columns: np.ndarray, target: np.ndarray, weights: np.ndarray, default: list[float], firmness: float
) -> np.ndarray:
    """Least squares with no negative coefficient, pulled toward `default`."""
    from scipy.optimize import nnls  # slow to import, and scoring does without it

    weighted = columns.T * weights
    gram = weighted @ columns + firmness * np.eye(len(default))
    if not np.trace(gram) > 0:
        return np.array(default)
    moments = (weighted @ target + firmness * np.array(default)) / np.trace(gram)
    root = np.linalg.cholesky(gram / np.trace(gram) + 1e-10 * np.eye(len(default)))
    return nnls(root.T, np.linalg.solve(root, moments))[0]


def _fit_blend(series: Series, views: np.ndarray) -> list[float]:
    weights = series.weights
    if series.flow:
        weights = ratio(weights, views[:2].max(axis=0) + max(series.mean, 0) / 20)
    errors = (views - series.values).reshape(len(VIEWS), -1).T
    scale = float(np.sqrt((errors[:, 1] ** 2 * weights.ravel()).sum()))
    if not scale > 0:
        return Baseline().blend
    # The shares that make the blend's error least; the last row holds their sum to 1.
    columns = np.vstack([errors / scale, np.full(len(VIEWS), 100.0)])
    target = np.append(np.zeros(len(errors)), 100.0)
    firmness = 0.2 / max(int(weights.any(axis=1).sum()), 1)
    blend = _shares(columns, target, np.append(weights.ravel(), 1), Baseline().blend, firmness)
    return (blend / blend.sum()).tolist()


def find_effects(series: Series, days: Days, common: dict[str, float]) -> dict[str, float]:
    """The occasions on which this series runs high or low. `common` has those of the fleet."""
    gaps, trust = day_gaps(series, forecast(series, days, Baseline()).expected)
    seen = trust > 0.3
    effects = {}
    holidays = gaps[seen & days.holiday]
    if len(holidays) or (HOLIDAY in common and series.flow):
        effects[HOLIDAY] = float(np.median(holidays)) if len(holidays) else common[HOLIDAY]
    seen &= ~days.holiday
    if seen.sum() < 2 * WEEK:
        return effects
    gaps = gaps - np.median(gaps[seen])
    spread = MAD_TO_DEVIATION * np.median(np.abs(gaps[seen])) + 1e-9
    for _ in ("the month's end", "its start"):
        found = []
        for occasion, marked in days.occasions.items():
            on = gaps[marked & seen]
            months = len(set(days.month[marked & seen]))
            if occasion in effects or months < (1 if occasion in common else 2):
                continue
            effect = float(np.median(on))
            # Of two days the weaker counts, since one alone may be an incident.
            proof = np.sort(on * np.sign(effect))[(len(on) - 1) // 2] / spread * np.sqrt(len(on))
            if proof > (_COMMON_OCCASION if occasion in common else _OWN_OCCASION):
                found.append((float(np.abs(on).sum() - np.abs(on - effect).sum()), occasion, effect))
        if found:
            _gain, occasion, effect = max(found)
            effects[occasion] = effect
            seen &= ~days.occasions[occasion]
    return effects

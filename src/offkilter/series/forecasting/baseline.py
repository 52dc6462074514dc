"""The seasonal baseline: a blend of simple forecasters, with known effects taken out before and put back after.

A forecast uses only the rows before its start, so it never follows an incident in progress.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
from pydantic import BaseModel

from offkilter.series.forecasting import smoothing
from offkilter.series.forecasting.additive import running_median
from offkilter.series.forecasting.calendar_effects import HOLIDAY, CalendarDays
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, median, ratio, robust_sd, shifted, weighted_mean
from offkilter.series.forecasting.smoothing import PSEUDOCOUNT, RECENT, Steps

# Ridge penalties, over the number of days: a short history stays near the default, or the fleet's.
_BLEND_RIDGE, _CARRY_RIDGE = 0.2, 3.0
_SUM_TO_ONE = 100.0  # weight of the equation that holds a blend's sum to 1: it must outweigh all the errors
_HUBER, _REWEIGHTINGS = 1.0, 2  # root mean squared errors, beyond which an error counts by its size, not its square
_LEVELLED = 2 * WEEK  # rows: the half-life of the level at which profiles are compared
LEAD_STEP = 5  # a blend is fitted for 1 bucket ahead, for 5, for 25 and so on
_OTHER_WEEKEND = 1.5  # times what Saturday and Sunday explain, which other days must to be taken for the weekend
_LEAST_FACTOR = 0.05  # a bucket that known effects shrink further says nothing of the usual level
# Standard deviations by which a calendar effect must stand out: more for one that the rest of the fleet does not have.
_OWN_EFFECT, _COMMON_EFFECT = 4.0, 1.5
RELIABLE = 0.3  # of a usual day's volume. A day with less has too noisy a residual to show an effect or a shift.


class Baseline(BaseModel, frozen=True):
    blend: list[float] = [0.3, 0.7, 0.0, 0.0, 0.0]  # of COMPONENTS, which gives the profile
    carry: list[float] = [0.0, 0.3]  # the shares of the first few RECENT. The profile has the rest.
    further: list[list[float]] = []  # the same further ahead, in steps of LEAD_STEP
    weekend: list[int] = [5, 6]
    effects: dict[str, float] = {}  # by calendar indicator: a log ratio if the series is count-like, else a difference

    def carries(self, leads: int) -> np.ndarray:
        """So many leads by RECENT."""
        given = [self.carry, *self.further]
        given = [given[min(lead, len(given) - 1)] for lead in range(leads)]
        return np.array([[*each, *[0.0] * (len(RECENT) - len(each))] for each in given])


# A few scattered orders show no rhythm and no recent level: each would be taken for a habit.
INTERMITTENT = Baseline(blend=[0, 0, 0, 0.5, 0.5], carry=[0, 0])


@dataclass(frozen=True)
class Forecast:
    """Matrices of steps by slots."""

    steps: Steps
    expected: np.ndarray
    effect: np.ndarray  # all that is known of the target. The matrices below are without it.
    level: np.ndarray
    profile: np.ndarray
    components: np.ndarray
    recent: np.ndarray

    def rows(self, chosen: slice) -> "Forecast":
        matrices = self.expected, self.effect, self.level, self.profile, self.components, self.recent
        steps = Steps(self.steps.start[chosen], self.steps.target[chosen])
        return Forecast(steps, *(each[..., chosen, :] for each in matrices))

    def at_level(self, level: np.ndarray, count_like: bool) -> Self:
        return replace(self, level=level, expected=shifted(level, self.effect, count_like))

    @property
    def lead(self) -> np.ndarray:
        """In buckets, from 1."""
        slots = self.expected.shape[1]
        return (self.steps.ahead[:, None] - 1) * slots + np.arange(1, slots + 1)


def lead_weights(lead: np.ndarray, leads: int) -> np.ndarray:
    """For interpolating between what was fitted at each of so many leads. They are the first axis."""
    place = np.minimum(np.log(lead) / np.log(LEAD_STEP), leads - 1)
    return np.maximum(1 - np.abs(place - np.arange(leads).reshape(-1, *[1] * lead.ndim)), 0)


def leads_for(lead: np.ndarray) -> int:
    return round(np.log(lead.max(initial=1)) / np.log(LEAD_STEP)) + 1


def daily_residuals(series: SeriesMatrix, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each day ran from `expected`, and how reliable that is, from 0 to 1."""
    sums = smoothing.cell_sums(series, expected).sum(axis=2)
    volume = sums[:, 1] if series.count_like else sums[:, 2]
    reliability = np.minimum(volume / (volume.sum() / max(np.count_nonzero(volume), 1) or 1), 1)
    reliability[:WEEK] = 0
    return smoothing.residual(series, sums, series.values.shape[1]), reliability


def adjusted(series: SeriesMatrix, days: CalendarDays, effects: dict[str, float]) -> tuple[SeriesMatrix, np.ndarray]:
    """The series with all known effects taken out, and their sum."""
    total = sum((effect * days.indicators[name] for name, effect in effects.items()), np.zeros(len(days.number)))
    total = total[:, None] + (0 if series.effect is None else series.effect)
    if series.count_like:
        factor = np.exp(total)
        weights = series.weights * np.minimum(factor, 1) * (factor > _LEAST_FACTOR)
        plain = replace(series, values=series.values / np.maximum(factor, _LEAST_FACTOR), weights=weights)
    else:
        plain = replace(series, values=series.values - total)
    return replace(plain, effect=None), total


def _parts(
    series: SeriesMatrix, days: CalendarDays, baseline: Baseline, steps: Steps | None
) -> tuple[SeriesMatrix, np.ndarray, Steps, np.ndarray]:
    """The adjusted series and its effects, and the components of every row followed by those of `steps`."""
    plain, effect = adjusted(series.without(days.holiday), days, baseline.effects)
    rows = every = Steps.one_ahead(len(effect))
    if steps:
        every = Steps(np.append(rows.start, steps.start), np.append(rows.target, steps.target))
    return plain, effect, steps or rows, smoothing.components(plain, days, baseline.weekend, every)


def _unblended(
    plain: SeriesMatrix,
    effect: np.ndarray,
    steps: Steps,
    components: np.ndarray,
    days: CalendarDays,
    blend: list[float],
    count: int = len(RECENT),
) -> Forecast:
    """With the first `count` of RECENT."""
    profiles, own = np.tensordot(blend, components, 1), slice(components.shape[1] - len(steps.target), None)
    recent = np.stack(list(islice(smoothing.recent(plain, days, profiles[: len(effect)], profiles[own], steps), count)))
    recent = np.maximum(recent, 0) if plain.count_like else recent
    return Forecast(
        steps, profiles[own], effect[steps.target], profiles[own], profiles[own], components[:, own], recent
    )


def _blended(parts: Forecast, baseline: Baseline, count_like: bool) -> Forecast:
    leads = len(baseline.further) + 1
    changes = np.tensordot(baseline.carries(leads)[:, : len(parts.recent)], parts.recent - parts.profile, 1)
    level = parts.profile + (changes * lead_weights(parts.lead, leads)).sum(axis=0)
    return parts.at_level(np.maximum(level, 0) if count_like else level, count_like)


def forecast(series: SeriesMatrix, days: CalendarDays, baseline: Baseline, steps: Steps | None = None) -> Forecast:
    """Without `steps`, of each row from the rows before it, as in all that follows."""
    parts = _unblended(*_parts(series, days, baseline, steps), days, baseline.blend)
    return _blended(parts, baseline, series.count_like)


def rough_forecast(series: SeriesMatrix, days: CalendarDays, effects: dict[str, float]) -> Forecast:
    """By the default baseline, with these calendar effects. It lacks the recent forecasters that only trees need."""
    baseline = Baseline(effects=effects)
    parts = _unblended(*_parts(series, days, baseline, None), days, baseline.blend, len(baseline.carry))
    return _blended(parts, baseline, series.count_like)


def fit_baseline(
    series: SeriesMatrix, days: CalendarDays, prior: Baseline, steps: Steps | None = None, *, day_ahead: bool = True
) -> tuple[Baseline, Forecast]:
    """`prior` has the calendar effects, and the blends to stay near.

    With `day_ahead`, nothing younger than a day is used: that would teach a detector to expect an outage to go on.
    """
    row = np.arange(len(series.values))
    unfit = row < series.weights.any(axis=1).argmax() + days.cycle
    prior = prior.model_copy(update={"weekend": _weekend(series, days)})
    plain, effect, pairs, components = _parts(series, days, prior, steps)
    known, past = plain.without(unfit), components[:, : len(row)]
    count = int(known.weights.any(axis=1).sum())
    past = np.stack([_levelled(known, each) for each in past]) if day_ahead else past
    errors, weights = past - known.values, _precision(known, past[:2].max(axis=0))
    blend = _convex_weights(errors, weights, np.array(prior.blend), _BLEND_RIDGE / max(count, 1), robust=False).tolist()
    parts = _unblended(plain, effect, pairs, components, days, blend)
    known = known.rows(pairs.target).without(unfit[pairs.start])
    leads, used = (1, len(RECENT) - 1) if day_ahead else (leads_for(parts.lead), len(RECENT))
    errors = np.concatenate([parts.recent[:used], parts.profile[None]]) - known.values
    weights, carries = _precision(known, np.maximum(parts.profile, parts.recent[1])), []
    dense = not series.count_like or weighted_mean(known.values > 0, known.weights) > 0.5
    for near, default in zip(lead_weights(parts.lead, leads), prior.carries(leads)[:, :used], strict=True):
        # Errors further ahead overlap, so there are fewer independent ones.
        overlap = np.sqrt(max(weighted_mean(pairs.ahead, near.sum(axis=1)), 1))
        penalty, default = _CARRY_RIDGE * overlap / max(count, 1), np.append(default, max(1 - default.sum(), 0))
        carries.append(_convex_weights(errors, weights * near, default, penalty, robust=dense)[:-1].round(4).tolist())
    baseline = prior.model_copy(update={"blend": blend, "carry": carries[0], "further": carries[1:]})
    return baseline, _blended(parts, baseline, series.count_like)


def _levelled(series: SeriesMatrix, expected: np.ndarray) -> np.ndarray:
    """At the recent level. Under growth, a blend would otherwise prefer a profile for its speed over its shape."""
    sums = smoothing.exponential_sums(smoothing.cell_sums(series, expected).sum(axis=2), _LEVELLED)[:-1]
    return shifted(expected, smoothing.residual(series, sums, expected.shape[1]), series.count_like)


def _precision(series: SeriesMatrix, expected: np.ndarray) -> np.ndarray:
    """The variance of what is count-like grows with its mean."""
    if not series.count_like:
        return series.weights
    return ratio(series.weights, expected + max(series.mean, 0) / PSEUDOCOUNT)


def _convex_weights(
    errors: np.ndarray, weights: np.ndarray, default: np.ndarray, penalty: float, *, robust: bool
) -> np.ndarray:
    """Shares for the forecasters with these `errors`, by non-negative ridge regression toward `default`."""
    from scipy.optimize import nnls  # slow to import, and scoring does without it

    size, used = len(default), np.flatnonzero(weights > 0)
    errors, shares = errors.reshape(size, -1).take(used, axis=1) * np.sqrt(weights.take(used)), default
    for reweighting in range(1 + robust * _REWEIGHTINGS):
        gram = (errors * _huber_weights(shares @ errors) if reweighting else errors) @ errors.T
        if not (scale := max(gram.diagonal().min(), 1e-9 * gram.diagonal().max())) > 0:
            break
        root = np.linalg.cholesky(gram / scale + (penalty + 1e-6) * np.eye(size))
        rows = np.vstack([root.T, np.full(size, _SUM_TO_ONE)])
        shares = nnls(rows, np.append(np.linalg.solve(root, penalty * default), _SUM_TO_ONE))[0]
        shares = shares / shares.sum()
    return shares


def _huber_weights(errors: np.ndarray) -> np.ndarray:
    missed = np.abs(errors)
    return np.minimum(ratio(np.full_like(missed, _HUBER * missed.mean()), missed, 1), 1)


def _weekend(series: SeriesMatrix, days: CalendarDays) -> list[int]:
    """The two days running that differ most from the others, if that is plainly not Saturday and Sunday."""
    usual = Baseline().weekend
    marks = (days.weekday == np.arange(WEEK)[:, None]).astype(float)
    weights = marks @ series.weights
    if series.values.shape[1] == 1 or weights.sum(axis=1).min() == 0:
        return usual
    means = ratio(marks @ (series.values * series.weights), weights)
    pairs = [[day, (day + 1) % WEEK] for day in range(WEEK)]
    apart = [((means[pair].mean(axis=0) - np.delete(means, pair, 0).mean(axis=0)) ** 2).sum() for pair in pairs]
    return pairs[int(np.argmax(apart))] if max(apart) > _OTHER_WEEKEND * apart[usual[0]] else usual


def find_effects(series: SeriesMatrix, days: CalendarDays, common: dict[str, float]) -> dict[str, float]:
    """Forward selection of the calendar effects that this series has. `common` has those of the fleet."""
    residuals, reliability = daily_residuals(series, rough_forecast(series, days, {}).expected)
    seen = reliability > RELIABLE
    effects = {}
    holidays = residuals[seen & days.holiday]
    if len(holidays) or (HOLIDAY in common and series.count_like):
        effects[HOLIDAY] = float(median(holidays)) if len(holidays) else common[HOLIDAY]
    seen &= ~days.holiday
    if seen.sum() < 2 * WEEK:
        return effects
    residuals = residuals - median(residuals[seen])
    sd = robust_sd(residuals[seen]) + 1e-9 * (1 if series.count_like else abs(series.mean) or 1)
    # A level that wanders runs high for days on end too, so an effect must also stand out from the days beside it.
    local = residuals - running_median(np.where(seen, residuals, np.nan), WEEK)
    for _ in ("the month's end", "its start"):
        found = []
        for name, marked in days.indicators.items():
            on = residuals[marked & seen]
            months = len(set(days.month[marked & seen]))
            if name in effects or months < (1 if name in common else 2):
                continue
            effect = float(median(on))
            # Of two days the weaker counts, since one alone may be an incident.
            weaker = (np.sort(each[marked & seen] * np.sign(effect))[(len(on) - 1) // 2] for each in (residuals, local))
            z = min(weaker) / sd * np.sqrt(len(on))
            if z > (_COMMON_EFFECT if name in common else _OWN_EFFECT):
                found.append((float(np.abs(on).sum() - np.abs(on - effect).sum()), name, effect))
        if found:
            _gain, name, effect = max(found)
            effects[name] = effect
            seen &= ~days.indicators[name]
    return effects

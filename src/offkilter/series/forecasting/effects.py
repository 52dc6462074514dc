"""All that is known of a row beforehand: its covariates, the calendar, and the time of year."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from offkilter.series.forecasting import yearly
from offkilter.series.forecasting.additive import additive, by_row, deseasonalized, outages, weekly_means
from offkilter.series.forecasting.anniversaries import anniversaries, at
from offkilter.series.forecasting.baseline import Forecast, adjusted, find_effects
from offkilter.series.forecasting.calendar_effects import HOLIDAY, CalendarDays
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.covariate_effects import (
    CovariateEffects,
    common_covariates,
    covariate_effects,
    fit_covariates,
)
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio
from offkilter.series.forecasting.yearly import FleetYear, Yearly
from offkilter.series.stored import StoredModel

SEASON, EVENT, MONTH_TURN = "time of year", "same date in other years", "turn of the month"
_CALENDAR_WEEKS = 53  # that show the effects of the turn of the month, and of holidays at large
_COMMON_SHARE, _COMMON_CUSTOMERS = 0.15, 2  # that have a calendar effect, at least, for it to be the fleet's
_AS_IF_CLOSED, CLOSED = 0.12, 0.02  # an event that leaves less than the first share of a day leaves under the second
_NEGLIGIBLE = 0.005  # on the additive scale
_SHAPE_PSEUDOCOUNT = 0.1  # of the day's mean bucket
_SHAPE_SHARE = 0.1  # of a day's usual volume, which an event must move between slots to have a shape
_REPEATS_SAMPLE = 50  # customers that measure how much of a season comes back


class Effects(StoredModel):
    unit: float = 1.0  # of the series, in which `covariates` and `yearly` are given
    covariates: CovariateEffects = CovariateEffects()
    yearly: Yearly = Yearly()


class FleetEffects(StoredModel):
    covariates: CovariateEffects = CovariateEffects()
    calendar: dict[str, float] = Field({})  # the effects that many customers have
    year: FleetYear = FleetYear()


@dataclass(frozen=True)
class KnownEffects:
    """Log ratios or differences, with a column for the row or one for each slot."""

    by_cause: dict[str, np.ndarray]
    doubt: np.ndarray  # how far their sum may be off, since covariates are unknown

    @property
    def total(self) -> np.ndarray:
        return sum(self.by_cause.values(), np.zeros_like(self.doubt))


def known_effects(covariates: Mapping[str, Covariate], days: CalendarDays, effects: Effects) -> KnownEffects:
    found, doubt = covariate_effects(covariates, days, effects.covariates)
    if effects.yearly.season:
        found[SEASON] = effects.yearly.season_of(days)
    if effects.yearly.events or effects.yearly.shapes:
        found[EVENT] = effects.yearly.events_of(days)
    return KnownEffects({cause: each * effects.unit for cause, each in found.items()}, doubt * effects.unit)


def with_effects(inputs: Inputs, effects: Effects) -> SeriesMatrix:
    return replace(inputs.series, effect=known_effects(inputs.covariates, inputs.days, effects).total)


def contributions(
    known: KnownEffects, calendar: dict[str, float], days: CalendarDays, forecast: Forecast, count_like: bool
) -> dict[str, np.ndarray]:
    """The forecast less what it would be without each cause, such as "promo" or "before Christmas Day"."""
    rows = forecast.steps.target
    found = {cause: each[rows] for cause, each in known.by_cause.items()}
    by_name = {name: (effect * days.indicators[name])[rows, None] for name, effect in calendar.items()}
    dated = by_name.pop(HOLIDAY, np.zeros((len(rows), 1))) + found.pop(EVENT, 0)
    found[MONTH_TURN] = sum(by_name.values(), np.zeros((len(rows), 1)))
    if dated.any():
        names = anniversaries(days).names[rows]
        names = np.where(names != "", names, np.where(days.holiday[rows], HOLIDAY, EVENT))
        found |= {name: dated * (names == name)[:, None] for name in np.unique(names)}
    found = {cause: each + np.zeros_like(forecast.level) for cause, each in found.items() if each.any()}
    if not count_like:
        return found
    total = sum(found.values(), np.zeros_like(forecast.level))
    is_open = np.isfinite(total)
    plain = np.where(is_open, forecast.expected / np.exp(np.where(is_open, total, 0)), forecast.level)
    others = {cause: sum((each for name, each in found.items() if name != cause), np.zeros(1)) for cause in found}
    return {cause: np.where(found[cause], forecast.expected - plain * np.exp(others[cause]), 0) for cause in found}


@dataclass(frozen=True)
class Remainder:
    """What is left for the time of year to explain."""

    days: CalendarDays
    effects: Effects
    calendar: dict[str, float]
    plain: SeriesMatrix
    deviations: np.ndarray
    intermittent: bool


def remainder(inputs: Inputs, fleet: FleetEffects | None = None) -> Remainder:
    inputs, fleet = inputs.longer or inputs, fleet or FleetEffects()
    days, series = inputs.days, inputs.series
    covariates = fit_covariates(inputs, fleet.covariates)
    hourly = any(each.values.shape[1] > 1 for each in inputs.covariates.values())
    unit = 1.0 if series.count_like else additive(series if hourly else by_row(series), days).unit
    effects = Effects(unit=unit, covariates=covariates)
    series = with_effects(inputs, effects)
    last = np.flatnonzero(np.append(True, series.weights.any(axis=1)))[-1]
    recent = slice(max(last - days.weeks(_CALENDAR_WEEKS), 0), max(last, 1))
    calendar = {}
    if days.cycle > 1:
        calendar = find_effects(series.rows(recent), days.between(*days.number[recent][[0, -1]]), fleet.calendar)
    plain = adjusted(series, days, calendar)[0]
    rows = additive(by_row(plain), days)
    values = deseasonalized(rows, days) * rows.unit / unit
    if (silent := outages(plain, days)).any():  # which is no season, unless another year had it too
        again = at(silent.astype(float), days.number[0], anniversaries(days).by_date) == 1
        values[silent & ~again.any(axis=0)] = np.nan
    if np.isinf(values).any() or not np.isfinite([unit, *calendar.values(), *covariates.coefficients.values()]).all():
        raise ValueError("its values are too large or too small to learn from")
    return Remainder(days, effects, calendar, plain, yearly.detrended(values, days), rows.intermittent)


def _whole_span(days: CalendarDays, fleet: FleetYear) -> CalendarDays:
    """From the start of the fleet's past to a year ahead, since a model may stay in use."""
    first = min(days.number[0], fleet.first) if fleet.deviations else days.number[0]
    return days.between(first, days.number[-1] + round(days.year))


def fit_effects(inputs: Inputs, fleet: FleetEffects) -> tuple[Effects, dict[str, float]]:
    """And the calendar effects, which go into the baseline."""
    rest = remainder(inputs, fleet)
    kept_from, days = inputs.days.number[0], rest.days
    effects = rest.effects.changed(covariates=rest.effects.covariates.changed(spreads={}))
    if not fleet.year.deviations and len(days.number) < days.year * 0.9:
        return effects, rest.calendar
    span = _whole_span(days, fleet.year)
    deviations = at(rest.deviations, days.number[0], span.number)
    season, events, _ = yearly.fit_yearly(deviations, span, fleet.year, intermittent=rest.intermittent)
    if rest.plain.count_like:
        # The pseudocount keeps an empty day from looking quite empty.
        events = events + np.log(CLOSED) * (
            events + rest.calendar.get(HOLIDAY, 0) * span.holiday < np.log(_AS_IF_CLOSED)
        )
    kept, step = span.number >= kept_from, days.cycle
    found = Yearly(
        first=int(kept_from),
        step=step,
        season=season[kept][::step].round(3).tolist() if np.ptp(season) > _NEGLIGIBLE else [],
        events={
            int(span.number[row]): round(events[row], 3) for row in np.flatnonzero(kept * abs(events) > _NEGLIGIBLE)
        },
        shapes={} if rest.intermittent else _shapes(rest, span, kept),
    )
    return effects.changed(yearly=found), rest.calendar


def _shapes(rest: Remainder, span: CalendarDays, kept: np.ndarray) -> dict[int, list[float]]:
    """Events that move a day's volume between its slots, as New Year's Eve does to midnight."""
    plain, days = rest.plain, rest.days
    if plain.values.shape[1] == 1:
        return {}
    usual, whole = weekly_means(plain.values, plain.weights, days), by_row(plain).values
    if plain.count_like:
        pseudocount = _SHAPE_PSEUDOCOUNT * whole
        usual = usual * ratio(whole, usual.mean(axis=1, keepdims=True))
        bumps = np.log(ratio(np.maximum(plain.values, 0) + pseudocount, usual + pseudocount, 1))
    else:
        bumps = (plain.values - usual - whole + usual.mean(axis=1, keepdims=True)) / rest.effects.unit
    bumps = at(np.where((plain.weights > 0) & (whole != 0), bumps, np.nan), days.number[0], span.number)
    found, profile = yearly.events(bumps, span, span.holiday), usual.mean(axis=0)
    moves = np.abs(found)
    if plain.count_like:
        padded = profile + _SHAPE_PSEUDOCOUNT * profile.mean()
        moved = np.maximum(profile + padded * np.expm1(found), CLOSED * profile)
        found, moves = np.log(ratio(moved, profile, 1)), np.abs(moved - profile) / (profile.mean() or 1)
    rows = np.flatnonzero(kept & (moves.mean(axis=1) > _SHAPE_SHARE))
    return {int(span.number[row]): found[row].round(2).tolist() for row in rows}


def common_effects(rests: list[Remainder]) -> FleetEffects:
    seen = defaultdict(list)
    for name, effect in (item for rest in rests for item in rest.calendar.items()):
        seen[name].append(effect)
    least = max(_COMMON_SHARE * len(rests), _COMMON_CUSTOMERS)
    calendar = {name: float(np.median(each)) for name, each in sorted(seen.items()) if len(each) >= least}
    steady = [(rest.deviations, rest.days) for rest in rests if not rest.intermittent]
    year, repeats = yearly.common_year(steady), []
    for deviations, days in steady[:_REPEATS_SAMPLE] if year.deviations else ():
        span = _whole_span(days, year)
        repeats.append(yearly.fit_yearly(at(deviations, days.number[0], span.number), span, year)[2])
    if measured := [each for each in repeats if each is not None]:
        year = year.changed(repeats=min(float(np.mean(measured)), 1))
    covariates = common_covariates([rest.effects.covariates for rest in rests])
    return FleetEffects(covariates=covariates, calendar=calendar, year=year)

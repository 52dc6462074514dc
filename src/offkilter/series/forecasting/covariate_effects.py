"""What covariates do to a series: a robust ridge regression, which starts from the fleet's coefficients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from offkilter.series.forecasting.additive import additive, by_row, smoothed, weekly_means
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import WEEK, WEEKDAYS, SeriesMatrix, ratio, robust_sd
from offkilter.series.stored import StoredModel

# What one standard deviation of a covariate may do, before any data is seen. Its finer terms do less.
_PRIOR_SD, _FINER_PRIOR_SD = 0.25, 0.05
_FINER_WEEKS = 12  # of history, without which a series has only the finer terms that the fleet has
_SHIFTS = {"the day before": 1, "two days before": 2, "the day after": -1}
DAYS_AHEAD = max(_SHIFTS.values())
_LEVEL_WEEKS, _LEVEL_ROWS = 2, 3  # the width of the kernel that follows the level, and its least
_HUBER, _REWEIGHTINGS = 2.0, 3
_MOST_REACH = 4.0  # of the doubt whether a business is open, as twice the standard deviation over the mean
_MOST_CELLS = 30_000  # the latest are used, which bounds the cost
_EXTRAPOLATED = 0.5  # of the range that was seen: a value further outside it counts as if it were that far
# A flag closes a business if nearly all such buckets are empty, and chance would give that once in so many times.
_CLOSED_SHARE, _CLOSED_ODDS = 0.95, 1000
_AGREEING, _FEWEST = 0.5, 3  # the share of customers with a closing flag that makes it the fleet's; and their number
_LEAST_SPREAD = 0.3  # of the spread of a coefficient's estimates, at least, is taken to be real


class CovariateEffects(StoredModel):
    """By column, which is a numeric covariate or one level of a text, or by a term that is made of one."""

    ranges: dict[str, tuple[float, float, float]] = Field({})  # the lowest, the usual and the highest value
    coefficients: dict[str, float] = Field({})
    closing: dict[str, float] = Field({})  # the value at which a column means that there are no events
    spreads: dict[str, float] = Field({})  # of a coefficient: its standard error, or in a fleet's how customers differ


@dataclass(frozen=True)
class Column:
    cause: str
    values: np.ndarray
    numeric: bool
    later: np.ndarray  # the values past the series' last row


def columns_of(covariates: Mapping[str, Covariate], days: CalendarDays) -> dict[str, Column]:
    found, rows = {}, len(days.number)
    for name, each in covariates.items():
        if not each.levels:
            found[name] = Column(name, each.values[:rows], True, each.values[rows:])
        for place, level in enumerate(each.levels):
            marks = np.where(np.isnan(each.values), np.nan, each.values == place)
            found[f"{name}={level}"] = Column(name, marks[:rows], False, marks[rows:])
    return found


def _filled(values: np.ndarray, days: CalendarDays, usual: float) -> np.ndarray:
    """An unknown value is taken to be the mean of its weekday."""
    unknown = np.isnan(values)
    if not unknown.any():
        return values
    return np.where(unknown, usual + weekly_means(np.nan_to_num(values - usual), 1.0 - unknown, days), values)


def _terms(
    key: str, column: Column, days: CalendarDays, limits: tuple[float, float, float], closes: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """The first is the column's own effect, and the rest are finer."""
    low, usual, high = limits
    slack = _EXTRAPOLATED * (high - low)
    values = np.clip(_filled(column.values, days, usual), low - slack, high + slack) - usual
    yield key, values
    if low < usual < high:
        yield f"{key}, when high", np.maximum(values, 0)
    elif days.cycle > 1 and values.shape[1] == 1:
        # A shop that shuts every Sunday has no unusual Saturday. Past either end, a day is as its weekday usually is.
        means = weekly_means(values, np.ones_like(values), days)
        before, after = (np.resize(each, (WEEK, 1)) for each in (means[:WEEK], means[-WEEK:]))
        later = np.clip(column.later[:WEEK], low - slack, high + slack) - usual
        later = np.vstack([np.where(np.isnan(later), after[: len(later)], later), after[len(later) :]])
        padded = np.vstack([before, values, later]) - closes * np.vstack([before, means, after])
        yield from ((f"{key}, {name}", padded[WEEK + rows :][: len(values)]) for name, rows in _SHIFTS.items())
        if column.numeric:
            yield from (
                (f"{key}, {name}", values * (days.weekday == day)[:, None]) for day, name in enumerate(WEEKDAYS)
            )


def _varying(covariates: Mapping[str, Covariate], days: CalendarDays) -> dict[str, Column]:
    """What is fixed for a customer shows only across the fleet, to the pooled model."""
    return {key: column for key, column in columns_of(covariates, days).items() if len(column.values) > 1}


def covariate_effects(
    covariates: Mapping[str, Covariate], days: CalendarDays, model: CovariateEffects
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """By covariate, on the additive scale; and how far their sum may be off for the values that are unknown."""
    found, doubt = dict[str, np.ndarray](), np.zeros((len(days.number), 1))
    acts: dict[str, np.ndarray] = {}
    for key, column in _varying(covariates, days).items():
        if key not in model.ranges:
            continue
        low, usual, high = model.ranges[key]
        terms = _terms(key, column, days, model.ranges[key], key in model.closing)
        effect = sum((model.coefficients.get(name, 0) * term for name, term in terms), np.zeros_like(doubt))
        reach = np.full(1, abs(model.coefficients.get(key, 0)) * (high - low))
        if key in model.closing:
            open_share = 1 - np.abs(_filled(column.values, days, usual) - (1 - model.closing[key]))
            reach = np.clip(2 * np.sqrt(np.maximum(ratio(1 - open_share, open_share), 0)), 0, _MOST_REACH)
            with np.errstate(divide="ignore"):
                effect = effect + np.log(np.clip(open_share, 0, 1))
        found[column.cause] = found.get(column.cause, 0) + effect
        acts[column.cause] = acts.get(column.cause, False) | (column.values != usual)
        unknown = np.isnan(column.values)
        # What is mostly unknown is part of the usual error already.
        doubt = np.hypot(doubt, reach / 2 * unknown * min(2 * (1 - unknown.mean()), 1))
    nearby = {f"days near {cause}": np.where(acts[cause], 0, effect) for cause, effect in found.items()}
    return {cause: np.where(acts[cause], effect, 0) for cause, effect in found.items()} | nearby, doubt


def _range(values: np.ndarray, fleet: tuple[float, float, float] | None) -> tuple[float, float, float]:
    """The usual value of a flag is its commoner one, so that an effect reads as that of a promotion."""
    low, high = min(values.min(), fleet[0] if fleet else np.inf), max(values.max(), fleet[2] if fleet else -np.inf)
    if np.isin(values, (0, 1)).all() and (low, high) in ((0, 0), (0, 1), (1, 1)):
        return 0.0, fleet[1] if fleet and fleet[1] in (0, 1) else float(values.mean() > 0.5), 1.0
    own = np.ptp(values) > 0 or not fleet
    return float(values.min() if own else low), float(values.mean()), float(values.max() if own else high)


def _closing(series: SeriesMatrix, flag: np.ndarray, fleet: float | None) -> float | None:
    known, flag = series.weights > 0, np.broadcast_to(flag, series.values.shape)
    for value in (0.0, 1.0):
        empty, others = (series.values[known & (flag == each)] == 0 for each in (value, 1 - value))
        if len(empty) and empty.mean() < _CLOSED_SHARE:
            continue
        evidence = empty.sum() / series.values.shape[1] * -np.log((others.sum() + 1) / (len(others) + 2))
        if value == fleet or (len(others) and evidence > np.log(_CLOSED_ODDS)):
            return value
    return None


def fit_covariates(inputs: Inputs, fleet: CovariateEffects) -> CovariateEffects:
    series, days, columns = inputs.series, inputs.days, _varying(inputs.covariates, inputs.days)
    seen, ranges, closing = series.weights.any(axis=1), {}, {}
    for key, column in columns.items():
        values = column.values[seen]
        if len(values := values[~np.isnan(values)]):
            ranges[key] = _range(values, fleet.ranges.get(key))
        elif key in fleet.ranges:
            ranges[key] = fleet.ranges[key]
    for key, limits in ranges.items():
        flag = series.count_like and limits in ((0, 0, 1), (0, 1, 1))
        if flag and (value := _closing(series, columns[key].values, fleet.closing.get(key))) is not None:
            closing[key], ranges[key] = value, (0.0, 1 - value, 1.0)
            series = replace(series, weights=series.weights * (columns[key].values != value))
    terms, means, sds = {}, [], []
    for key, limits in ranges.items():
        sd = float(np.nanstd(np.append(columns[key].values[seen], limits)))
        for place, (name, term) in enumerate(_terms(key, columns[key], days, limits, key in closing)):
            if sd and (not place or name in fleet.spreads or seen.sum() >= days.weeks(_FINER_WEEKS)):
                terms[name] = term
                means.append(fleet.coefficients.get(name, 0.0))
                sds.append(fleet.spreads.get(name) or (_FINER_PRIOR_SD if place else _PRIOR_SD) / sd)
    if not terms:
        return CovariateEffects(ranges=ranges, closing=closing)
    slots = max(term.shape[1] for term in terms.values())
    fitted, errors = _regression(series if slots > 1 else by_row(series), days, [*terms.values()], means, sds)
    return CovariateEffects(
        ranges=ranges,
        closing=closing,
        coefficients={name: float(f"{each:.4g}") for name, each in zip(terms, fitted, strict=True) if each},
        spreads={name: each for name, each, sd in zip(terms, errors, sds, strict=True) if each < sd},
    )


def _regression(
    series: SeriesMatrix, days: CalendarDays, terms: list[np.ndarray], means: list[float], sds: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and the standard error that the data alone would give each."""
    slots, last = series.values.shape[1], np.flatnonzero(np.append(True, series.weights.any(axis=1)))[-1]
    rows = slice(max(last - _MOST_CELLS // slots, 0), max(last, 1))
    days = days if slots == 1 and not rows.start else days.between(*days.number[rows][[0, -1]])
    rows = rows if len(days.number) < len(series.values) else slice(None)
    scaled = additive(series.rows(rows), days)
    weights = scaled.weights * ~days.holiday[:, None]
    table = np.stack(np.broadcast_arrays(scaled.values, *(term[rows] for term in terms)))
    # By Frisch, Waugh and Lovell: the weekly profile and the moving level are taken out of both sides.
    width, row_weights = max(days.weeks(_LEVEL_WEEKS), _LEVEL_ROWS), weights.sum(axis=1)
    table = table - weekly_means(table, weights, days)
    table -= smoothed(ratio((table * weights).sum(axis=2), row_weights), row_weights, width)[:, :, None]
    table -= weekly_means(table, weights, days)
    used, prior = weights > 0, np.array(sds)
    target, design = table[0, used], table[1:, used] * prior[:, None]
    coefficients, freedom = np.array(means) / prior, len(target) - days.cycle * slots
    if freedom < days.cycle or not target.any():
        return np.array(means), np.full(len(means), np.inf)
    for _ in range(1 + _REWEIGHTINGS):
        residuals = target - coefficients @ design
        sd = float(residuals.std()) if scaled.intermittent else robust_sd(residuals) or float(residuals.std())
        sd = max(sd, 1e-3 * float(target.std())) * np.sqrt(len(target) / freedom)
        care = 1 if scaled.intermittent else _HUBER / np.maximum(np.abs(residuals) / sd, _HUBER)
        # The errors of a day's buckets move together.
        weighted = design * (weights[used] * care / sd**2 / np.sqrt(slots))
        gram = weighted @ design.T
        coefficients = np.linalg.solve(gram + np.eye(len(prior)), weighted @ target + np.array(means) / prior)
    return coefficients * prior, prior / np.sqrt(gram.diagonal() + 1e-12)


def common_covariates(fits: list[CovariateEffects]) -> CovariateEffects:
    """The fleet's, by empirical Bayes: the spread of the estimates, less that which their errors explain."""
    ranges, closing, coefficients, spreads = {}, {}, {}, {}
    for key in dict.fromkeys(key for fit in fits for key in fit.ranges):
        theirs = [fit for fit in fits if key in fit.ranges]
        ranges[key] = tuple(np.quantile([fit.ranges[key] for fit in theirs], 0.5, axis=0, method="lower").tolist())
        for value in (0.0, 1.0):
            if sum(fit.closing.get(key) == value for fit in theirs) >= _AGREEING * len(theirs):
                closing[key] = value
    for name in dict.fromkeys(name for fit in fits for name in fit.spreads):
        told = [(fit.coefficients.get(name, 0), fit.spreads[name]) for fit in fits if name in fit.spreads]
        if len(told) >= _FEWEST:
            estimates, errors = np.array(told).T
            coefficients[name], sd, error = float(np.median(estimates)), estimates.std(ddof=1), np.median(errors)
            real = max(sd**2 - error**2, (_LEAST_SPREAD * max(sd, error)) ** 2)
            spreads[name] = float(np.sqrt(real + sd**2 / len(told)))
    return CovariateEffects(ranges=ranges, closing=closing, coefficients=coefficients, spreads=spreads)

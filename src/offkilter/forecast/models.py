"""Fits the models of one metric, and forecasts with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from offkilter.forecast.intervals import (
    ErrorDistribution,
    Intervals,
    distribution_of,
    floor_of,
    own_distribution,
    recent_errors,
    widening,
)
from offkilter.forecast.newcomers import Newcomers, forecast_newcomer, learn_newcomers
from offkilter.series.batch import Row
from offkilter.series.forecasting import model as core
from offkilter.series.forecasting import pool as pooling
from offkilter.series.forecasting.baseline import Forecast, adjusted
from offkilter.series.forecasting.effects import EVENT, KnownEffects, contributions, known_effects
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio, sampled
from offkilter.series.forecasting.model import BaselineFit, Model, trees_of
from offkilter.series.forecasting.smoothing import Steps
from offkilter.series.forecasting.training import POOLED, train
from offkilter.series.model_keys import ModelKeys
from offkilter.series.stored import StoredModel

POOL_SAMPLE = 250  # customers that the pool learns from, at most
_EVENT_ERROR = 0.25  # of its effect in other years, by which an event is usually off
_ERRORS_A_SERIES = 500  # that go into the fleet's distribution
_FEWEST_CYCLES, _FEWEST_ROWS = 2, 6  # before the held-out rows, without which a series is a newcomer


class MetricPool(StoredModel):
    """What a sample of the fleet teaches about one metric."""

    shared: pooling.Pool = pooling.Pool()
    distribution: ErrorDistribution = ErrorDistribution()
    earlier_distribution: ErrorDistribution = ErrorDistribution()  # from before the held-out rows
    widening: float = 1.0
    newcomers: Newcomers = Newcomers()


class ForecastState(StoredModel):
    model: Model | None = None  # None for a newcomer
    distribution: ErrorDistribution = ErrorDistribution()


@dataclass(frozen=True)
class Prediction:
    """Each matrix is the horizon's rows by slots."""

    expected: np.ndarray
    bounds: dict[float, tuple[np.ndarray, np.ndarray]]  # low and high, by level in percent
    naive: np.ndarray  # the seasonal naive forecast
    scale: float  # its mean absolute error before the origin; NaN if that is 0 or unknown
    contributions: dict[str, np.ndarray] = field(default_factory=dict)  # by cause: `expected` less that without it


@dataclass(frozen=True)
class Fitted:
    row: Row  # of `models`, but for the customer, the metric and `trained_through`
    held_out: list[tuple[Prediction, np.ndarray]]  # from origins that chose nothing, with the actuals; NaN is unknown


def _state_of(row: Row | None) -> ForecastState:
    return ForecastState.model_validate_json(row["state"]) if row else ForecastState()


def _is_newcomer(inputs: Inputs) -> bool:
    rows = inputs.series.weights[: inputs.known - inputs.held_out].any(axis=1).sum()
    return bool(rows < max(_FEWEST_CYCLES * inputs.days.cycle, _FEWEST_ROWS))


def _multiplicative(inputs: Inputs) -> Inputs:
    """Over years, a gauge that is always positive swings in proportion to its level, as a count does."""
    series = inputs.series
    positive = inputs.days.cycle == 1 and (series.values[series.weights > 0] > 0).all()
    return replace(inputs, series=replace(series, count_like=True)) if positive else inputs


def learn_pool(sample: Sequence[Inputs], keys: ModelKeys) -> MetricPool:
    sample = [_multiplicative(each) for each in sample if not _is_newcomer(each)]
    learnt = pooling.learn_pool(sample, keys)
    shared, before = learnt.pool, _fleet_distribution([fit for fit, _ in learnt.earlier])

    def held_out(trial: tuple[BaselineFit, SeriesMatrix]) -> tuple[np.ndarray, ErrorDistribution]:
        fit, actual = trial
        steps = Steps.after(int(fit.past.steps.target[-1]) + 1, fit.inputs.horizon)
        trees = [shared.earlier.trees] if shared.earlier.trees else []
        found, actual = core.predict(fit.inputs, fit.model, trees, steps)[1], actual.rows(steps.target)
        known = known_effects(fit.inputs.covariates, fit.inputs.days, fit.model.effects)
        size = _usual_error(fit.model, found, known, actual.count_like) * (actual.weights > 0)
        return ratio(actual.values - found.expected, size, np.nan), own_distribution(fit, before)

    return MetricPool(
        shared=shared,
        distribution=_fleet_distribution(learnt.latest),
        earlier_distribution=before,
        widening=widening(list(pooling.each_that_works(held_out, learnt.earlier))),
        newcomers=learn_newcomers(learnt.earlier, shared.earlier),
    )


def _fleet_distribution(fits: list[BaselineFit]) -> ErrorDistribution:
    errors = (each[sampled(len(each), _ERRORS_A_SERIES)] for each in map(recent_errors, fits))
    return distribution_of(np.concatenate([np.zeros(0), *errors]))


def fit_model(
    inputs: Inputs, pool: MetricPool, keys: ModelKeys, levels: Sequence[float], previous: Row | None
) -> Fitted:
    inputs = _multiplicative(inputs)
    if _is_newcomer(inputs):
        reason = "Too few of its values are known for a model of its own."
        return Fitted({"type": POOLED, "reason": reason, "state": ForecastState().to_json()}, [])
    trained = train(inputs, pool.shared, keys, _state_of(previous).model)
    state = ForecastState(model=trained.latest.model, distribution=own_distribution(trained.latest, pool.distribution))
    before, held_out = own_distribution(trained.earlier, pool.earlier_distribution), []
    for each in trained.held_out:
        actual = inputs.series.rows(each.whole.steps.target)
        # Without the pool's widening, which these rows chose.
        prediction = _prediction(each.inputs, trained.earlier.model, each.whole, before, 1.0, levels)
        held_out.append((prediction, np.where(actual.weights > 0, actual.values, np.nan)))
    return Fitted(trained.row | {"state": state.to_json()}, held_out)


def predict(inputs: Inputs, model: Row | None, pool: MetricPool, levels: Sequence[float]) -> Prediction:
    """Without a `model` of its own, as for a new customer, the pool's serves."""
    state = _state_of(model)
    steps, prior = Steps.after(inputs.known, inputs.horizon), pool.shared.latest
    if model and state.model:
        inputs = replace(inputs, series=replace(inputs.series, count_like=state.model.count_like))
        found = core.predict(inputs, state.model, trees_of(state.model, model["booster"], prior), steps)[1]
        return _prediction(inputs, state.model, found, state.distribution, pool.widening, levels)
    inputs = _multiplicative(inputs)
    borrowed, found = forecast_newcomer(inputs, prior, pool.newcomers, steps)
    return _prediction(inputs, borrowed, found, pool.newcomers.distribution or ErrorDistribution(), 1.0, levels)


def _usual_error(model: Model, found: Forecast, known: KnownEffects, count_like: bool) -> np.ndarray:
    events = np.abs(known.by_cause.get(EVENT, np.zeros(1)))
    doubt = np.hypot(known.doubt, _EVENT_ERROR * (np.minimum(events, 1) if count_like else events))[found.steps.target]
    return np.hypot(model.spread.of(found, count_like), doubt * (found.expected if count_like else 1))


def _prediction(
    inputs: Inputs,
    model: Model,
    found: Forecast,
    distribution: ErrorDistribution,
    factor: float,
    levels: Sequence[float],
) -> Prediction:
    known, count_like = known_effects(inputs.covariates, inputs.days, model.effects), inputs.series.count_like
    found = replace(found, expected=np.maximum(found.expected, floor_of(inputs)))
    usual_error = _usual_error(model, found, known, count_like)
    effect = adjusted(replace(inputs.series, effect=known.total), inputs.days, model.baseline.effects)[1]
    inputs = replace(inputs, series=replace(inputs.series, effect=effect))
    intervals = Intervals(inputs, found, usual_error, distribution, factor)
    if not np.isfinite(found.expected + usual_error).all():
        raise ValueError("its values are too large or too small to forecast")
    causes = contributions(known, model.baseline.effects, inputs.days, found, count_like)
    return Prediction(
        found.expected, {level: intervals.at(level) for level in levels}, *_naive(inputs, found.steps), causes
    )


def _naive(inputs: Inputs, steps: Steps) -> tuple[np.ndarray, float]:
    """The latest known value of the same time of day, weekday or month; of weeks, the latest. And its past error."""
    series, days = inputs.series.rows(slice(steps.start[0])), inputs.days
    season = 1 if series.values.shape[1] > 1 else 12 if days.period == "month" else days.cycle
    values = np.where(series.weights > 0, series.values, np.nan)
    changes = np.abs(values[season:] - values[:-season])
    cycles = np.pad(values, ((-len(values) % season, 0), (0, 0)), constant_values=np.nan).reshape(
        -1, season, values.shape[1]
    )
    latest = np.take_along_axis(cycles[::-1], np.isnan(cycles[::-1]).argmin(axis=0)[None], 0)[0]
    naive = np.where(np.isnan(latest), series.mean, latest)[np.arange(len(steps.target)) % season]
    return naive, float(np.nanmean(changes)) or np.nan if np.isfinite(changes).any() else np.nan

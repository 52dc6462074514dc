"""Forecasts for a customer with too little history for a model: its own level, and all else from the fleet."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from offkilter.forecast.intervals import QUIET, ErrorDistribution, distribution_of
from offkilter.series.forecasting.additive import weekly_means
from offkilter.series.forecasting.baseline import Baseline, Forecast, adjusted, forecast
from offkilter.series.forecasting.effects import fit_effects, with_effects
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio, sampled, weighted_mean
from offkilter.series.forecasting.model import BaselineFit, Model, Prior
from offkilter.series.forecasting.pool import each_that_works
from offkilter.series.forecasting.smoothing import PSEUDOCOUNT, Steps
from offkilter.series.forecasting.spread import Spread
from offkilter.series.stored import StoredModel

_AGES, _TRIALS = (2, 5, 12), 40  # rows to which so many of the fleet's histories are cut, to see how far off it is
_LEAST_SHAPE = 0.1  # of the mean. A customer may trade when the rest of the fleet does not.
_LONE_ERROR = 0.3  # of its level: a guess at the usual error, where there is no fleet and its own values show less


class Newcomers(StoredModel):
    shape: list[list[float]] = Field([])  # weekdays by slots, over their mean
    weeks: float = 1.0  # of a customer's own that the fleet's shape is worth
    distribution: ErrorDistribution | None = None


def forecast_newcomer(inputs: Inputs, prior: Prior, fleet: Newcomers, steps: Steps) -> tuple[Model, Forecast]:
    effects, days = fit_effects(inputs, prior.effects)[0], inputs.days
    series, calendar = with_effects(inputs, effects), prior.effects.calendar if inputs.series.count_like else {}
    known = adjusted(series, days, calendar)[0]
    shape = np.zeros_like(known.values)
    if np.shape(fleet.shape) == (days.cycle, shape.shape[1]) and known.values.min() >= 0:
        usual = np.array(fleet.shape)[days.weekday]
        shape = np.log(usual) if series.count_like else (usual - 1) * known.mean
    weeks = known.weights.any(axis=1).sum() / days.cycle
    own = weeks / (weeks + fleet.weeks)
    baseline = Baseline(blend=[own, 0, 0, 0, 1 - own], carry=[0.0], effects=calendar)
    found = forecast(replace(series, effect=series.effect + shape), days, baseline, steps)
    level = weighted_mean(np.abs(known.values), known.weights)
    if fleet.distribution:
        # Over the level, so that it compares between customers.
        spread = Spread(power=1.0, pseudocount=level / PSEUDOCOUNT or 1.0)
    else:
        spread = Spread(sizes=[max(weighted_mean(abs(known.values - known.mean), known.weights), _LONE_ERROR * level)])
    return Model(effects=effects, baseline=baseline, spread=spread), found


def learn_newcomers(sample: list[tuple[BaselineFit, SeriesMatrix]], prior: Prior) -> Newcomers:
    """The fits are from before the held-out rows, which the series have."""
    shapes, noises = [], []
    for fit, _ in sample:
        days = fit.inputs.days
        plain = adjusted(with_effects(fit.inputs, fit.model.effects), days, fit.model.baseline.effects)[0]
        if plain.values.min() >= 0 and plain.mean > 0 and len(days.number) >= days.cycle:
            means = weekly_means(plain.values, plain.weights, days)
            means = np.where(weekly_means(np.ones(1), plain.weights, days) > 0, means, plain.mean)
            shapes.append(means[np.argsort(days.weekday[: days.cycle])] / plain.mean)
            noises.append(weighted_mean(np.abs(plain.values - means), plain.weights) / plain.mean)
    if len(shapes) < 3:
        return Newcomers()
    shape = np.mean(shapes, axis=0)
    weeks = (np.median(noises) / (np.abs(shapes - shape).mean() + 1e-9)) ** 2
    fleet = Newcomers(
        shape=np.maximum(shape, _LEAST_SHAPE).round(3).tolist(),
        weeks=max(weeks, 1e-3),
        distribution=ErrorDistribution(),
    )

    def errors(trial: tuple[int, int]) -> np.ndarray:
        (fit, actual), age = sample[trial[0]], trial[1]
        inputs = fit.inputs
        start = np.flatnonzero(inputs.series.weights.any(axis=1))[-1] + 1
        young = replace(inputs, series=inputs.series.without(np.arange(len(actual.values)) < start - age))
        steps = Steps.after(start, inputs.horizon)
        model, found = forecast_newcomer(young, prior, fleet, steps)
        size = model.spread.of(found, actual.count_like) * (actual.weights[steps.target] > 0)
        # That a shop was shut on a Sunday says nothing of its Mondays.
        size *= young.series.values[start - age :].any() & (
            found.effect >= np.log(QUIET) if actual.count_like else True
        )
        return ratio(actual.values[steps.target] - found.expected, size, np.nan).ravel()

    trials = [(int(place), age) for place in sampled(len(sample), _TRIALS) for age in _AGES]
    return fleet.changed(distribution=distribution_of(np.concatenate([np.zeros(0), *each_that_works(errors, trials)])))

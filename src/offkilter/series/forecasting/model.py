"""One series' model: known effects, the seasonal baseline, the pooled LightGBM, and its own on top of that."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.additive import additive, outliers
from offkilter.series.forecasting.baseline import Baseline, Forecast, adjusted, fit_baseline, forecast
from offkilter.series.forecasting.effects import CLOSED, Effects, FleetEffects, fit_effects, with_effects
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio, sampled
from offkilter.series.forecasting.smoothing import Steps
from offkilter.series.forecasting.spread import Spread, fit_spread
from offkilter.series.stored import StoredModel
from offkilter.tuning import Params

# A year of hours; finer buckets are sampled down to it. Forecasts of one row from many starts repeat each other.
_CELLS, _STEPS, _FEWEST_STEPS = 10_000, 1_200, 100
_MOST_CHANGE = 4.0  # usual errors, beyond which no runaway model moves a forecast
_WILD, _WILD_SHARE = 3.0, 0.002  # usual errors at which a target is cut; for intermittent demand, only this share is


class Trees(StoredModel):
    text: str  # in LightGBM's format
    features: list[str]
    weight: float = 1.0  # the share of their correction that is applied

    def change(self, columns: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        rows = boosting.table(columns, self.features, shape)
        return self.weight * boosting.predict(boosting.load(self.text), rows).reshape(shape)


class Prior(StoredModel):
    """What a fleet teaches each of its series."""

    effects: FleetEffects = FleetEffects()
    baseline: Baseline = Baseline()
    trees: Trees | None = None


class Model(StoredModel):
    count_like: bool = True
    effects: Effects = Effects()
    baseline: Baseline = Baseline()
    spread: Spread = Spread()
    pooled: bool = False  # whether the pooled LightGBM corrects the baseline
    features: list[str] = Field([])  # of its own LightGBM, which is stored beside this
    params: Params | None = None
    searched: date | None = None


def cleaned(inputs: Inputs, effects: Effects, calendar: dict[str, float]) -> SeriesMatrix:
    """With its known effects, and without its outliers."""
    series = with_effects(inputs, effects)
    if not inputs.horizon:
        return series
    return series.without(outliers(adjusted(series, inputs.days, calendar)[0], inputs.days))


def past_steps(inputs: Inputs) -> Steps:
    """A sample of the forecasts that could have been made. Near ones are commoner, since they differ more."""
    horizon, first = max(inputs.horizon, 1), inputs.days.cycle
    rows = np.flatnonzero(inputs.series.weights.any(axis=1))
    target, ahead = np.repeat(rows, horizon), np.tile(np.arange(1, horizon + 1), len(rows))
    possible = np.flatnonzero(target - ahead + 1 >= first + (rows[0] if len(rows) else 0))
    most = max(min(_STEPS, _CELLS // inputs.series.values.shape[1]), _FEWEST_STEPS)
    odds = 1 / horizon + 1 / ahead[possible] / np.log(horizon + 1)
    chosen = possible[np.sort(np.argsort(np.random.default_rng(0).exponential(1 / odds))[:most])]
    return Steps(target[chosen] - ahead[chosen] + 1, target[chosen])


@dataclass(frozen=True)
class BaselineFit:
    """A model without LightGBM, and its forecasts of the past."""

    inputs: Inputs
    model: Model
    series: SeriesMatrix  # a row for each step of `past`
    past: Forecast

    @property
    def _share(self) -> np.ndarray:
        """Of a usual bucket, that known effects leave."""
        return np.minimum(np.exp(self.past.effect), 1) if self.series.count_like else np.ones(1)

    @cached_property
    def errors(self) -> np.ndarray:
        """In usual errors, outliers too. NaN where the value is unknown, or the business was closed."""
        series = self.inputs.series.rows(self.past.steps.target)
        size = self.model.spread.of(self.past, series.count_like) * (series.weights > 0) * (self._share > CLOSED)
        return ratio(series.values - self.past.expected, size, np.nan)

    @cached_property
    def examples(self) -> boosting.Examples:
        series, past = self.series, self.past
        weight = (series.weights * self._share**2 * ~np.isnan(self.errors) * (past.level != 0)).ravel()
        cells = np.flatnonzero(weight)
        cells = cells[sampled(len(cells), _CELLS)]
        columns, target = boosting.features(self.inputs, past, self.model.spread), self.errors.ravel()[cells]
        if len(cells):
            intermittent = additive(self.inputs.series, self.inputs.days).intermittent
            most = max(_WILD, np.quantile(np.abs(target), 1 - _WILD_SHARE) * intermittent)
            target, weight = np.clip(target, -most, most), weight / weight[cells].mean()
        return boosting.Examples(
            list(columns),
            self.inputs.days.number[past.steps.target[cells // series.values.shape[1]]],
            boosting.table(columns, list(columns), past.expected.shape)[cells],
            target,
            weight[cells],
        )

    def left_by(self, trees: Trees | None) -> boosting.Examples:
        examples = self.examples
        if not trees or not len(examples.day):
            return examples
        return examples.after(
            trees.change(dict(zip(examples.names, examples.features.T, strict=True)), examples.day.shape)
        )

    def with_model(self, **fields: object) -> Self:
        return replace(self, model=self.model.changed(**fields))


def fit_without_trees(inputs: Inputs, prior: Prior, screened: Model | None = None) -> BaselineFit:
    """`screened` has the effects, if they have been fitted already."""
    effects, calendar = (
        (screened.effects, screened.baseline.effects) if screened else fit_effects(inputs, prior.effects)
    )
    series, steps = cleaned(inputs, effects, calendar), past_steps(inputs)
    start = prior.baseline.model_copy(update={"effects": calendar})
    baseline, past = fit_baseline(series, inputs.days, start, steps, day_ahead=not inputs.horizon)
    rows = series.rows(steps.target)
    model = Model(
        count_like=series.count_like,
        effects=effects,
        baseline=baseline,
        spread=fit_spread(rows, past, inputs.days.year),
    )
    return BaselineFit(inputs, model, rows, past)


def corrected_by(inputs: Inputs, seasonal: Forecast, spread: Spread, trees: list[Trees]) -> Forecast:
    if not trees:
        return seasonal
    columns, count_like = boosting.features(inputs, seasonal, spread), inputs.series.count_like
    change = np.clip(sum(each.change(columns, seasonal.level.shape) for each in trees), -_MOST_CHANGE, _MOST_CHANGE)
    level = seasonal.level + change * spread.of_level(seasonal) * (seasonal.level != 0)
    return seasonal.at_level(np.maximum(level, 0) if count_like else level, count_like)


def trees_of(model: Model, booster: str | None, prior: Prior) -> list[Trees]:
    pooled = [prior.trees] if model.pooled and prior.trees else []
    return pooled + ([Trees(text=booster, features=model.features)] if booster and model.features else [])


def predict(inputs: Inputs, model: Model, trees: list[Trees], steps: Steps) -> tuple[Forecast, Forecast]:
    """The baseline's forecast, and the whole model's."""
    seasonal = forecast(cleaned(inputs, model.effects, model.baseline.effects), inputs.days, model.baseline, steps)
    return seasonal, corrected_by(inputs, seasonal, model.spread, trees)

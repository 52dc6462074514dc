"""The series of each metric that are forecast: its value, and often the number and the size of its events."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.growth import steady_growth, without_growth
from offkilter.anomaly.history.precedents import Precedents
from offkilter.anomaly.history.timeline import Timeline
from offkilter.anomaly.significance.scan import ScanModel
from offkilter.series.forecasting.effects import KnownEffects, known_effects
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.level_shifts import restated
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio
from offkilter.series.forecasting.model import Model
from offkilter.series.timeline import Aspect
from offkilter.series.traits import absent_days, is_often_negative

_METER_SHARE = 0.9  # of buckets with the same number of events, beyond which they are a meter's readings
# Demand is intermittent if at most this share of days have events, and no weekday has them this regularly. Fewer than
# a few such days are exceptions to a series that is always empty.
_INTERMITTENT_SHARE, _REGULAR_SHARE, _DEMANDS = 0.5, 0.85, 4
_DEMAND_CAP = 5  # times the median, at which a day is capped, so that one huge order does not become the usual size
# From this many missing readings, the next may hold their use too: up to this many times the mean for each.
_GAP, _GAP_RATE = 2, 4
_SPACING_QUANTILE = 0.75  # of the steps between readings, which is the usual one: a slow meter has no gaps
_DAILY_GAP = 0.5  # share of days with a gap at the same time, beyond which that gap excuses nothing


class Channel(Model):
    """Only a metric's value has trees."""

    metric: str
    aspect: Aspect
    count_like: bool = Field(alias="flow")
    decomposed: bool = Field(False, alias="parted")  # a sum whose events and their size are channels as well
    demand_size: float = Field(0.0, alias="lump")  # of intermittent demand, the usual total of a day that has any
    growth: dict[int, float] = Field({})  # of a gauge, whose past is restated at its present level
    precedents: Precedents = Precedents()
    scan: ScanModel | None = Field(None, alias="watch")  # set by `evaluate`

    @property
    def key(self) -> str:
        """What the fleet's file knows it by, so the words must not change."""
        model = "occasional" if self.demand_size else "flow" if self.count_like else "level"
        return f"{self.aspect} {model} {self.metric}"

    def series(self, history: CustomerHistory, level_shifts: list[int] | None = None) -> SeriesMatrix:
        """With the days before each level shift restated. Hidden days are still in it."""
        series, pipeline = self._screened(history.timeline), history.timeline.pipeline
        # The use of a cumulative meter is already unknown where a gap hides it.
        metered = pipeline.metrics[self.metric].shape == "sum" and not pipeline.missing_is_zero(self.metric)
        if metered and not pipeline.source.cumulative:
            series = _without_catching_up(series)
        series = replace(without_growth(series, self.growth, history.days), effect=self.known(history).total)
        for start in history.level_shifts if level_shifts is None else level_shifts:
            series = restated(series, history.hidden, history.days, start)
        return series

    def _screened(self, timeline: Timeline) -> SeriesMatrix:
        return timeline.screened(self.metric, self.aspect, self.count_like)

    def known(self, history: CustomerHistory) -> KnownEffects:
        return known_effects(history.timeline.covariates, history.days, self.effects)

    def inputs(self, history: CustomerHistory, series: SeriesMatrix) -> Inputs:
        return Inputs(series, history.days, history.timeline.covariates, horizon=0)

    def training_inputs(self, history: CustomerHistory) -> Inputs:
        years, excused = history.timeline.years, history.excused
        away = absent_days(years.active, years.grid.period)
        away[-len(excused) :] |= excused
        # Unconfirmed incidents stay in: a month's end or a Christmas that was reported has to be learnt.
        record = self._screened(years).without(away)
        days = history.days.between(history.days.number[-1] + 1 - len(away), history.days.number[-1])
        longer = Inputs(without_growth(record, self.growth, days), days, years.covariates, horizon=0)
        return replace(self.inputs(history, self.series(history).without(history.hidden)), longer=longer)

    def with_model(self, model: Model) -> Self:
        return self.changed(**dict(model))


def find_channels(history: CustomerHistory) -> list[Channel]:
    """In the order of the metrics, each one's value first."""
    pipeline, found = history.timeline.pipeline, []
    counted = pipeline.row_counter is not None
    for name, metric in pipeline.metrics.items():
        readings, is_sum = history.timeline.readings[name], metric.shape == "sum"
        events = readings.events[readings.events > 0]
        screened = history.timeline.screened(name, "value", count_like=False)
        negative = is_often_negative(screened.values[screened.weights > 0])
        size = _demand_size(history, name) if metric.adds_up else 0.0
        # A meter has about as many readings in every bucket. Orders do not, and their number and size are each far
        # steadier than their sum.
        orders = not size and len(events) > 0 and not are_readings(events)
        orders = orders and (pipeline.missing_is_zero(name) if is_sum else metric.shape == "average")
        sized = bool(orders and not negative and np.isfinite(readings.size).any())
        count_like = metric.adds_up and (not negative or size > 0)
        growth = {} if count_like else steady_growth(screened, history.days)
        value = Channel(metric=name, aspect="value", count_like=count_like, demand_size=size, growth=growth)
        found.append(value.changed(decomposed=sized and is_sum))
        if orders and is_sum and not counted:
            found.append(Channel(metric=name, aspect="events", count_like=True))
            counted = True
        if sized:
            found.append(Channel(metric=name, aspect="size", count_like=False))
    return found


def are_readings(events: np.ndarray) -> bool:
    """From the number of events in each bucket that has any."""
    return bool(np.mean(events == np.median(events)) > _METER_SHARE)


def _demand_size(history: CustomerHistory, metric: str) -> float:
    """0 unless demand is intermittent."""
    series = history.timeline.series(metric, "value", count_like=True)
    known = series.weights.any(axis=1) & ~history.absent & ~history.days.closed
    totals, weekday = np.abs(series.values).sum(axis=1)[known], history.days.weekday[known]
    filled = totals > 0
    by_weekday = ratio(np.bincount(weekday, filled, WEEK), np.bincount(weekday, minlength=WEEK))
    if filled.sum() < _DEMANDS or filled.mean() > _INTERMITTENT_SHARE or by_weekday.max() >= _REGULAR_SHARE:
        return 0.0
    return float(np.minimum(totals[filled], _DEMAND_CAP * np.median(totals[filled])).mean())


def _without_catching_up(series: SeriesMatrix) -> SeriesMatrix:
    """A meter that has been out of reach may report all use since. A reading that this explains is not judged."""
    weights = series.weights.flatten()
    read = np.flatnonzero(weights)
    if len(read) > 1:
        spacing, read, slots = np.diff(read), read[1:], series.weights.shape[1]
        late = spacing >= np.quantile(spacing, _SPACING_QUANTILE) + _GAP
        daily = ratio(np.bincount(read % slots, late), np.bincount(read % slots)) > _DAILY_GAP
        explained = series.values.flat[read] <= _GAP_RATE * spacing * series.mean
        weights[read[late & explained & ~daily[read % slots]]] = 0
    return replace(series, weights=weights.reshape(series.weights.shape))

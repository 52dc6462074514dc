"""Finds changes in the typical size of one dimension value's events: one product's price barely moves the total."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from offkilter.anomaly.batch import BREAKDOWN_DAYS
from offkilter.anomaly.detectors.dimensions import dimension_days, dimension_key
from offkilter.anomaly.detectors.interface import Description, Detection, Detector, Precedence, Statistics, TailScales
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.drivers import Driver, usual_buckets
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.history.timeline import DimensionRows
from offkilter.anomaly.significance.noise import Noise, fit_noise
from offkilter.anomaly.significance.tails import Tails, fit_tails
from offkilter.series.forecasting.matrices import SeriesMatrix, ratio
from offkilter.series.stored import StoredModel

_LOG_WEIGHTS = -np.array([0.3, 0.7])  # of the two tests: a value's events grew, or shrank
_KNOWN_EVENTS = 20  # that a value must have had before its size is known
_LEAST_EVENTS = 3  # on the day. One huge event is for the total to judge.
_LEAST_SD = 0.02  # fixed prices have no noise at all, and a change of a few per cent in one is no incident
_UNKNOWN_SD = 1.0  # where too little has been seen, so that only a change of many times counts
_ALSO_OFF = 0.5  # of the main value's change. Where all prices rose, the main one is another each day.


@dataclass(frozen=True)
class Prices:
    """Days by values. The last stands for the rare ones, and is not tested."""

    rows: DimensionRows
    metric: str
    change: np.ndarray  # in the mean log size, from the usual
    weight: np.ndarray  # 0 where it can not be told
    values: np.ndarray  # each one's index in the rows' names

    def deviations(self, noise: Noise) -> np.ndarray:
        """Days by tests by values."""
        z = noise.deviations(noise.buckets(self.change, np.zeros_like(self.change), np.maximum(self.weight, 1)))
        return np.stack([z, -z], axis=1)


def _prices(history: CustomerHistory, dimension: str, metric: str) -> Prices:
    days = dimension_days(history, dimension)
    amounts = history.timeline.index.amounts(metric, days.rows)
    priced = (amounts > 0) & np.isfinite(amounts)
    values, place = days.commonest(priced)
    count, width, events = len(days.weights), len(values) + 1, days.rows.events[priced]
    number, logs = (
        np.bincount((days.day * width + place)[priced], each, count * width).reshape(count, width).astype(float)
        for each in (events, events * np.log(amounts[priced] / events))
    )
    number[:, -1] = 0
    known, usual = (days.earlier(each * days.weights[:, None]) for each in (number, logs))
    number, logs = number[days.tested], logs[days.tested]
    told = (known >= _KNOWN_EVENTS) & (number >= _LEAST_EVENTS)
    change = (ratio(logs, number) - ratio(usual, known)) * told
    return Prices(days.rows, metric, change, ratio(number * known, number + known) * told, values)


class PriceModel(StoredModel):
    noise: Noise
    tails: Tails


State = dict[str, dict[str, PriceModel]]  # by dimension, then by metric


def fit(customer: CustomerForecasts, tail_scales: TailScales) -> tuple[State, list[Statistics]]:
    history, statistics = customer.history, []
    state: State = {dimension: {} for dimension in customer.timeline.pipeline.dimensions}
    for dimension, models in state.items():
        for metric in (each.channel.metric for each in customer.channels if each.channel.decomposed):
            prices, key = _prices(history, dimension, metric), dimension_key(dimension, metric)
            noise = _fit_noise(prices, history.ordinary[-BREAKDOWN_DAYS:])
            deviations = prices.deviations(noise).max(axis=2)
            reference = history.reference[-BREAKDOWN_DAYS:] & prices.weight.any(axis=1)
            models[metric] = PriceModel(noise=noise, tails=fit_tails(deviations[reference], tail_scales.get(key)))
            statistics.append(Statistics(key, models[metric].tails, deviations, _LOG_WEIGHTS))
    return state, statistics


def _fit_noise(prices: Prices, days: np.ndarray) -> Noise:
    change, weight = (each[days].reshape(-1, 1) for each in (prices.change, prices.weight))
    noise = fit_noise(SeriesMatrix(change, weight, count_like=False), np.zeros_like(change))
    shared = max(noise.shared[0], _LEAST_SD**2) if np.count_nonzero(weight) >= _KNOWN_EVENTS else _UNKNOWN_SD**2
    return noise.changed(shared=[shared], knots=[0.0], variances=[1.0])


def score(customer: CustomerForecasts, state: State) -> list[Statistics]:
    def statistics(dimension: str, metric: str, model: PriceModel) -> Statistics:
        if not customer.timeline.active[-1]:
            return Statistics.untested(model.tails, _LOG_WEIGHTS)
        prices, key = _prices(customer.history, dimension, metric), dimension_key(dimension, metric)
        deviations = prices.deviations(model.noise)
        detection = partial(_detection, prices, deviations[-1, :, :-1]) if len(prices.values) else None
        return Statistics(key, model.tails, deviations.max(axis=2), _LOG_WEIGHTS, detection)

    return [statistics(dimension, *each) for dimension, models in state.items() for each in models.items()]


@dataclass(frozen=True, eq=False, kw_only=True)
class PriceDetection(Detection):
    prices: Prices
    precedence: Precedence = Precedence.SIZE


def _detection(prices: Prices, deviations: np.ndarray, surprise: float, test: int) -> Detection:
    sign, main, rows = (1, -1)[test], deviations[test].argmax(), prices.rows
    change = sign * prices.change[-1, :-1]
    places = [main, *np.flatnonzero(change >= _ALSO_OFF * change[main])]
    values = tuple((rows.dimension, rows.names[value]) for value in prices.values[places])
    return PriceDetection(surprise=surprise, sign=sign, subject=values[0], values=values, prices=prices)


def describe(customer: CustomerForecasts, found: PriceDetection) -> Description | None:
    timeline, rows, metric = customer.timeline, found.prices.rows, found.prices.metric
    buckets, amounts = timeline.buckets_today(), timeline.index.amounts(metric, rows)
    driver = Driver(*found.values[0], 1.0)
    theirs = (rows.value == rows.names.index(driver.value)) & np.isfinite(amounts)
    now = theirs & (rows.bucket >= buckets[0])
    before = theirs & usual_buckets(customer.history, buckets[0])[rows.bucket]
    if not now.any() or not before.any():
        return None
    events = float(rows.events[now].sum())
    part = Figures(float(amounts[now].sum()), float(events * amounts[before].sum() / rows.events[before].sum()))
    total = float(np.nansum(timeline.readings[metric].value[buckets]))
    text = f"for {wording.named(driver)}, {wording.sizes(metric, part, events)}."
    text += f" In all, {metric} totalled {wording.number(total)}."
    return Description(metric, "amount", buckets, Figures(total, total - part.actual + part.expected), text, [driver])


DETECTOR = Detector(fit, score, describe, TypeAdapter(State))

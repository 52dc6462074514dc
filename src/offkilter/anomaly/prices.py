"""Checks on the typical size of each dimension value's events: one product's price barely moves the total."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from offkilter.anomaly.mix import MIX_DAYS, commonest, earlier
from offkilter.anomaly.noise import Noise, fit_noise
from offkilter.anomaly.tails import Tails, fit_tails
from offkilter.anomaly.timeline import Series, Split, Timeline, ratio

PRICE_HANDICAPS = np.array([0.3, 0.7])  # of the two checks
_KNOWN_EVENTS = 20  # that a value must have had before its size is known
_LEAST_EVENTS = 3  # on the day. One huge event is for the total to judge.


@dataclass(frozen=True)
class Prices:
    """Days by values."""

    change: np.ndarray  # in the mean log size, from the usual
    weight: np.ndarray  # 0 where it can not be told
    values: np.ndarray  # each one's index in the split's names


def prices(timeline: Timeline, split: Split, metric: str, weights: np.ndarray, first: int) -> Prices:
    """For the days from row `first` on. `weights` says how much each day tells of the usual sizes."""
    start = max(first - MIX_DAYS, 0)
    count, amounts = timeline.today + 1 - start, timeline.ledger.amounts(metric)[split.source]
    day = timeline.grid.cell[split.bucket] // timeline.grid.shape[1] - start
    rows = (day >= 0) & (amounts > 0) & np.isfinite(amounts)
    values, place = commonest(split, rows)
    cell, events, width = (day * (len(values) + 1) + place[split.value])[rows], split.events[rows], len(values) + 1
    number, logs = (
        np.bincount(cell, each, count * width).reshape(count, width).astype(float)
        for each in (events, events * np.log(amounts[rows] / events))
    )
    number[:, -1] = 0  # the rare values together
    chosen = slice(first - start, None)
    known, usual = (earlier(each * weights[start:, None], chosen) for each in (number, logs))
    number, logs = number[chosen], logs[chosen]
    told = (known >= _KNOWN_EVENTS) & (number >= _LEAST_EVENTS)
    change = (ratio(logs, number) - ratio(usual, known)) * told
    return Prices(change, ratio(number * known, number + known) * told, values)


class PriceWatch(BaseModel):
    noise: Noise
    tails: Tails

    def by_value(self, prices: Prices) -> np.ndarray:
        totals = self.noise.buckets(prices.change, np.zeros_like(prices.change), np.maximum(prices.weight, 1))
        return self.noise.deviations(totals)

    def deviations(self, prices: Prices) -> np.ndarray:
        """Days by checks: a value's events grew, or shrank."""
        by_value = self.by_value(prices)
        return np.stack([by_value.max(axis=1), -by_value.min(axis=1)], axis=1)


def fit_prices(
    prices: Prices, ordinary: np.ndarray, reference: np.ndarray, fleet_scale: list[float] | None
) -> tuple[PriceWatch, np.ndarray]:
    """The watch, and every day's deviations by check."""
    change, weight = (each[ordinary].reshape(-1, 1) for each in (prices.change, prices.weight))
    noise = fit_noise(Series(change, weight, flow=False), np.zeros_like(change))
    # Fixed prices have no noise at all, and a change of a few per cent in one is no incident.
    noise.shared, noise.knots, noise.spreads = [max(noise.shared[0], 0.02**2)], [0.0], [1.0]
    if np.count_nonzero(weight) < _KNOWN_EVENTS:
        noise.shared = [1.0]  # too little has been seen: only a change of many times counts
    watch = PriceWatch(noise=noise, tails=Tails())
    deviations = watch.deviations(prices)
    watch.tails = fit_tails(deviations[reference & prices.weight.any(axis=1)], fleet_scale)
    return watch, deviations

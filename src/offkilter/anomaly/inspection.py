"""Runs every check on one customer's day."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from offkilter.anomaly import boosting
from offkilter.anomaly.baseline import forecast
from offkilter.anomaly.calibration import day_rarity
from offkilter.anomaly.case import Case
from offkilter.anomaly.checks import Check, Outlook, Watch
from offkilter.anomaly.memory import Row
from offkilter.anomaly.mix import MixWatch, Shares, Shift, shares
from offkilter.anomaly.noise import Totals
from offkilter.anomaly.state import POOLED, Channel, Fleet, MetricState
from offkilter.anomaly.timeline import Series, Split


@dataclass(frozen=True)
class Observed:
    """A channel with its forecast."""

    channel: Channel
    watch: Watch
    series: Series
    outlook: Outlook

    def totals(self, against: np.ndarray, start: np.ndarray, end: np.ndarray) -> Totals:
        """Today's stretches against one of the outlook's matrices."""
        return self.watch.noise.totals(self.series.rows(slice(-1, None)), against[-1:], start, end)

    def deviations(self, sign: int, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How far today's stretches lie in the direction of `sign`."""
        against = self.outlook.ceiling if sign > 0 else self.outlook.floor
        return sign * self.watch.noise.deviations(self.totals(against, start, end))[0]

    def limits(self, start: np.ndarray, end: np.ndarray, reach: tuple[float, float]) -> list[np.ndarray]:
        """Low and high."""
        sides = zip((self.outlook.floor, self.outlook.ceiling), reach, strict=True)
        return [self.watch.noise.bound(self.totals(side, start, end), deviation)[0] for side, deviation in sides]


@dataclass(frozen=True)
class SeriesFinding:
    surprise: float
    observed: Observed
    check: Check


@dataclass(frozen=True)
class MixFinding:
    surprise: float
    dimension: str
    split: Split
    shift: Shift


Finding = SeriesFinding | MixFinding


class Inspection:
    def __init__(self, case: Case, fleet: Fleet, models: list[tuple[Row, MetricState]]) -> None:
        self.case = case
        timeline, shared = case.timeline, models[0][1].customer
        assert shared is not None
        case.hide(shared.outliers)
        steady = ~case.hidden
        # A drift is made of its own earlier days. One day's burst is no part of it.
        if (latest := case.memory.latest) and (len(latest.rows) > 1 or latest.rows[0]["kind"] == "drift"):
            steady |= case.grid.marks(latest.days)
        case.hidden[-1] = True
        self.observed = [
            self._observe(channel, fleet, row, state.scale, steady)
            for row, state in models
            for channel in state.channels
        ]
        rarities = [
            each.watch.tails.rarity(each.watch.deviations(each.series, each.outlook, slice(-1, None)))[0]
            for each in self.observed
        ]
        self._mixes: list[tuple[str, MixWatch, Split, Shares]] = []
        for dimension, watch in shared.mixes.items():
            if timeline.active[-1]:
                split = timeline.split(dimension)
                seen = shares(timeline, split, case.days, case.mix_weights(), timeline.today)
                self._mixes.append((dimension, watch, split, seen))
                rarities.append(watch.tails.rarity(watch.deviations(seen))[0])
            else:
                rarities.append(np.zeros(len(watch.tails.scale)))
        checks = sum(map(len, rarities))
        self._surprises = [fleet.calibration.surprise(day_rarity(each, checks)) for each in rarities]
        self.surprise = float(np.concatenate(self._surprises).max())
        if not np.isfinite(self.surprise):
            raise ValueError("its values are too large to judge")

    def _observe(self, channel: Channel, fleet: Fleet, model: Row, scale: float, steady: np.ndarray) -> Observed:
        case = self.case
        series = case.series(channel)
        past = series.without(case.hidden)
        seasonal = forecast(past, case.days, channel.baseline)
        expected = seasonal.expected.copy()
        booster = fleet.pooled.get(channel.key) if model["type"] == POOLED else model["booster"]
        if booster and channel.aspect == "value":
            expected[-1:] = boosting.predict(booster, past, case.days, seasonal, scale, np.array([case.timeline.today]))
        outlook = case.outlook(channel, seasonal, expected, steady)
        case.settle(channel, outlook)
        assert channel.watch is not None
        return Observed(channel, channel.watch, series, outlook)

    def value_of(self, metric: str) -> Observed:
        return next(each for each in self.observed if (each.channel.metric, each.channel.aspect) == (metric, "value"))

    def findings(self, least: float) -> list[Finding]:
        """The checks that reach the surprise `least`, the strongest first."""
        found: list[Finding] = []
        for each, surprises in zip(self.observed, self._surprises, strict=False):
            found += [
                SeriesFinding(float(surprises[place]), each, each.watch.checks[place])
                for place in np.flatnonzero(surprises >= least)
            ]
        for (dimension, watch, split, seen), surprises in zip(
            self._mixes, self._surprises[len(self.observed) :], strict=False
        ):
            found += [
                MixFinding(
                    float(surprises[check]), dimension, split, watch.shift(self.case.timeline, split, seen, int(check))
                )
                for check in np.flatnonzero(surprises >= least)
            ]
        return sorted(found, key=lambda finding: -finding.surprise)

    def scores(self, metric: str) -> dict[str, np.ndarray]:
        """Columns for the day's delivered buckets. One whose value is unknown has a forecast, and no surprise."""
        timeline, value = self.case.timeline, self.value_of(metric)
        buckets = timeline.grid.buckets(timeline.today)
        buckets = buckets[timeline.delivered[buckets]]
        slots, actual = timeline.grid.slot[buckets], timeline.readings[metric].value[buckets]
        weights = np.maximum(timeline.bucket_weights(metric, "value")[buckets], 1)
        noise, outlook = value.watch.noise, value.outlook

        def totals(against: np.ndarray) -> Totals:
            return noise.buckets(np.nan_to_num(actual), against[slots], weights)

        floor, ceiling, expected = outlook.floor[-1], outlook.ceiling[-1], outlook.expected[-1, slots]
        low, high = (
            noise.bound(totals(side), reach) for side, reach in zip((floor, ceiling), value.watch.reach, strict=True)
        )
        nearest = noise.buckets(
            np.nan_to_num(actual), np.clip(np.nan_to_num(actual), floor[slots], ceiling[slots]), weights
        )
        return {
            "time": timeline.grid.start[buckets] * 1_000_000,
            "actual": actual,
            "expected": expected,
            "low": np.minimum(low, expected),
            "high": np.maximum(high, expected),
            "surprise": np.where(np.isnan(actual), np.nan, value.watch.bucket_surprise(nearest)),
        }

"""Runs every check on one customer's day."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offkilter.anomaly import boosting
from offkilter.anomaly.baseline import forecast
from offkilter.anomaly.calibration import Rarity, shared_out
from offkilter.anomaly.case import Case
from offkilter.anomaly.checks import Check, Outlook, Watch, outlying
from offkilter.anomaly.incidents.memory import Row
from offkilter.anomaly.mix import MIX_DAYS, MIX_HANDICAPS, MixWatch, Shift, shares
from offkilter.anomaly.noise import Totals
from offkilter.anomaly.prices import PRICE_HANDICAPS, PriceWatch, prices
from offkilter.anomaly.records import record_weights
from offkilter.anomaly.state import POOLED, Channel, Fleet, MetricState
from offkilter.anomaly.timeline import Series, Split


@dataclass(frozen=True)
class Observed:
    """A channel with its forecast."""

    channel: Channel
    watch: Watch
    series: Series
    outlook: Outlook
    peaks: np.ndarray  # today's deviations, by check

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

    @property
    def sign(self) -> int:
        return self.check.sign


@dataclass(frozen=True)
class MixFinding:
    surprise: float
    dimension: str
    split: Split
    shift: Shift
    sign: int = 0

    @property
    def value(self) -> int | None:
        return self.shift.value


@dataclass(frozen=True)
class PriceFinding:
    surprise: float
    dimension: str
    split: Split
    metric: str
    value: int  # index into the split's names
    sign: int


Finding = SeriesFinding | MixFinding | PriceFinding
# The rarity of some checks, and what makes a finding from one's surprise and its place among them.
_Checks = tuple[Rarity, Callable[[float, int], Finding] | None]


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
        self._checks = [self._series_checks(each) for each in self.observed]
        for dimension, watch in shared.mixes.items():
            split = timeline.split(dimension, MIX_DAYS + 1) if timeline.active[-1] else None
            self._checks.append(self._mix_checks(dimension, watch, split))
            self._checks += [self._price_checks(dimension, *each, split) for each in shared.prices[dimension].items()]
        rarities = shared_out([rarity for rarity, _ in self._checks])
        self._surprises = [fleet.calibration.surprise(each[0]) for each in rarities]
        self.surprise = float(np.concatenate(self._surprises).max())
        if not np.isfinite(self.surprise):
            raise ValueError("its values are too large to judge")

    def _observe(self, channel: Channel, fleet: Fleet, model: Row, scale: float, steady: np.ndarray) -> Observed:
        case, watch = self.case, channel.watch
        assert watch is not None
        series, hidden = case.series(channel), case.hidden.copy()
        # Training has not looked at the days since. One may be wild and have no incident, if it was muted or dismissed.
        unseen = min(max(case.grid.row(model["trained_through"]) + 1, 0), case.timeline.today)
        while True:
            past = series.without(hidden)
            seasonal = forecast(past, case.days, channel.baseline)
            expected = seasonal.expected.copy()
            booster = fleet.pooled.get(channel.key) if model["type"] == POOLED else model["booster"]
            if booster and channel.aspect == "value":
                expected[-1:] = boosting.predict(booster, past, case.days, seasonal, scale, np.array([len(hidden) - 1]))
            outlook = case.outlook(channel, seasonal, expected, steady & (case.hidden | ~hidden))
            case.settle(channel, outlook)
            deviations = watch.deviations(series, outlook, slice(unseen, None))
            rows = np.flatnonzero(outlying(watch, deviations[:-1])) + unseen
            wild = [row for row in rows if not hidden[row] and case.grid.day(row) not in case.memory.adopted]
            if not wild or channel.lump:
                return Observed(channel, watch, series, outlook, deviations[-1:])
            hidden[wild[0]] = True  # the first may be all that made the others look wild

    def _series_checks(self, observed: Observed) -> _Checks:
        rarity = observed.channel.rarity(observed.peaks)
        if observed.channel.measured and not observed.series.whole:
            weights = record_weights(observed.series, observed.watch.noise, ~self.case.excused, observed.peaks)
            rarity = Rarity(rarity.nats * weights, rarity.handicaps)
        return rarity, lambda surprise, check: SeriesFinding(surprise, observed, observed.watch.checks[check])

    def _mix_checks(self, dimension: str, watch: MixWatch, split: Split | None) -> _Checks:
        if split is None:
            return Rarity(np.zeros((1, len(MIX_HANDICAPS))), MIX_HANDICAPS), None
        timeline = self.case.timeline
        seen = shares(timeline, split, self.case.days, self.case.mix_weights(), timeline.today)

        def finding(surprise: float, check: int) -> Finding:
            return MixFinding(surprise, dimension, split, watch.shift(timeline, split, seen, check))

        return Rarity(watch.tails.rarity(watch.deviations(seen)), MIX_HANDICAPS), finding

    def _price_checks(self, dimension: str, metric: str, watch: PriceWatch, split: Split | None) -> _Checks:
        if split is None:
            return Rarity(np.zeros((1, len(PRICE_HANDICAPS))), PRICE_HANDICAPS), None
        seen = prices(self.case.timeline, split, metric, self.case.mix_weights(), self.case.timeline.today)

        def finding(surprise: float, check: int) -> Finding:
            sign = -1 if check else 1
            value = int(seen.values[(sign * watch.by_value(seen)[-1, :-1]).argmax()]) if len(seen.values) else -1
            return PriceFinding(surprise, dimension, split, metric, value, sign)

        return Rarity(watch.tails.rarity(watch.deviations(seen)), PRICE_HANDICAPS), finding

    def value_of(self, metric: str) -> Observed:
        return next(each for each in self.observed if (each.channel.metric, each.channel.aspect) == (metric, "value"))

    def counts_events(self, observed: Observed) -> bool:
        channel = observed.channel
        return channel.aspect == "events" or self.case.timeline.pipeline.metrics[channel.metric].counts_rows

    def findings(self, least: float) -> list[Finding]:
        """The checks that reach the surprise `least`, the strongest first."""
        found = [
            finding(float(surprises[check]), int(check))
            for (_, finding), surprises in zip(self._checks, self._surprises, strict=True)
            for check in np.flatnonzero(surprises >= least)
            if finding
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

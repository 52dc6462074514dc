"""Finds a spike or a dip of minutes inside a bucket of many readings, which the bucket's mean would hide."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from offkilter.anomaly.detectors.interface import Description, Detection, Detector, Precedence, Statistics, TailScales
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.explanation.wording import number
from offkilter.anomaly.history.channels import are_readings
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.significance.records import record_gains
from offkilter.anomaly.significance.tails import Tails, fit_tails
from offkilter.series.forecasting.matrices import WEEK, ratio

_SIGNS, _LEAST_READINGS = (1, -1), 3  # in a bucket: of two, neither is the odd one
_USUAL_DAYS = 8 * WEEK
_SPREAD_QUANTILES = (0.5, 0.84)  # a normal distribution has one standard deviation between these
_FINEST = 1e-3  # of the mean reading, below which readings that never vary are not taken to be surer


@dataclass(frozen=True)
class Peaks:
    """Signs by days by slots."""

    metric: str
    reading: np.ndarray  # the highest, or minus the lowest
    excess: np.ndarray  # over the bucket's mean reading, beyond what is usual at that time of day
    deviations: np.ndarray


def _peaks(history: CustomerHistory, metric: str) -> Peaks | None:
    timeline, grid, readings = history.timeline, history.timeline.grid, history.timeline.readings[metric]
    mean = readings.value / np.fmax(readings.events, 1) if timeline.pipeline.metrics[metric].adds_up else readings.value
    known = np.isfinite(mean + readings.highest + readings.lowest) & (readings.events >= _LEAST_READINGS)
    reading, excess = np.full((2, len(_SIGNS), grid.shape[0] * grid.shape[1]), np.nan)
    reading[:, grid.cell[known]] = readings.highest[known], -readings.lowest[known]
    excess[:, grid.cell[known]] = reading[:, grid.cell[known]] - np.outer(_SIGNS, mean[known])
    reading, excess = (each.reshape(len(_SIGNS), *grid.shape) for each in (reading, excess))
    past = excess[:, np.flatnonzero(~np.isnan(excess[0, :-1]).all(axis=1))[-_USUAL_DAYS:]]
    if past.shape[1] < WEEK:
        return None
    ranked, count = np.sort(past, axis=1), (~np.isnan(past)).sum(axis=1, keepdims=True)
    usual, upper = (np.take_along_axis(ranked, (share * count).astype(int), 1) for share in _SPREAD_QUANTILES)
    # A slot's few days measure its spread poorly, so that of all slots counts too.
    spread = (np.fmax(upper - usual, 0) + np.nanmean(upper - usual, axis=2, keepdims=True)) / 2
    excess = np.nan_to_num(excess - usual)
    return Peaks(metric, reading, excess, ratio(excess, np.maximum(spread, _FINEST * np.median(np.abs(mean[known])))))


def _key(metric: str) -> str:
    return f"peaks {metric}"


def fit(customer: CustomerForecasts, tail_scales: TailScales) -> tuple[dict[str, Tails], list[Statistics]]:
    history, state, statistics = customer.history, {}, []
    for metric, readings in history.timeline.readings.items():
        events = readings.events[readings.events > 0]
        if history.days.period == "day" and len(events) and are_readings(events) and (peaks := _peaks(history, metric)):
            deviations, told = peaks.deviations.max(axis=2).T, ~np.isnan(peaks.reading[0]).all(axis=1)
            state[metric] = tails = fit_tails(deviations[told & ~history.excluded], tail_scales.get(_key(metric)))
            statistics.append(Statistics(_key(metric), tails, deviations))
    return state, statistics


def score(customer: CustomerForecasts, state: dict[str, Tails]) -> list[Statistics]:
    def statistics(metric: str, tails: Tails) -> Statistics:
        if not (peaks := _peaks(customer.history, metric)):
            return Statistics.untested(tails, np.zeros(len(_SIGNS)))
        deviations, highest = peaks.deviations[:, -1:].max(axis=2).T, np.fmax.reduce(peaks.reading, axis=2).T
        gain = record_gains(highest[..., None], ~customer.history.excused, deviations, tails, linear=True)
        return Statistics(_key(metric), tails, deviations, detection=partial(_detection, peaks), gain=gain)

    return [statistics(*each) for each in state.items()]


@dataclass(frozen=True, eq=False, kw_only=True)
class PeakDetection(Detection):
    slot: int
    reading: Figures
    precedence: Precedence = Precedence.LOCAL


def _detection(peaks: Peaks, surprise: float, test: int) -> Detection:
    sign, slot = _SIGNS[test], int(peaks.deviations[test, -1].argmax())
    reading, excess = (sign * float(each[test, -1, slot]) for each in (peaks.reading, peaks.excess))
    return PeakDetection(
        surprise=surprise,
        sign=sign,
        subject=peaks.metric,
        metric=peaks.metric,
        duration=timedelta(days=1) / peaks.reading.shape[2],
        slot=slot,
        reading=Figures(reading, reading - excess),
    )


def describe(customer: CustomerForecasts, found: PeakDetection) -> Description | None:
    timeline, metric = customer.timeline, found.metric
    assert metric is not None
    buckets, readings = timeline.buckets_today((found.slot, found.slot + 1))[-1:], timeline.readings[metric]
    if not len(buckets) or np.isnan(found.reading.actual + readings.value[buckets[0]]):
        return None
    actual, adds_up = float(readings.value[buckets[0]]), timeline.pipeline.metrics[metric].adds_up
    change = (found.reading.actual - found.reading.expected) / (1 if adds_up else readings.events[buckets[0]])
    text = f"one reading of {metric} was {number(found.reading.actual)}, where the "
    text += f"{'highest' if found.sign > 0 else 'lowest'} would usually be about {number(found.reading.expected)}."
    return Description(metric, "spike" if found.sign > 0 else "drop", buckets, Figures(actual, actual - change), text)


DETECTOR = Detector(fit, score, describe, TypeAdapter(dict[str, Tails]))

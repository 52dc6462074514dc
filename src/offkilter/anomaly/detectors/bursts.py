"""Finds short, sharp events by comparing each bucket with its neighbours, where a day-ahead forecast is too coarse.

This is a Hampel filter. It suits a series that wanders or has no daily rhythm, and is left out where it gains nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
from pydantic import TypeAdapter
from scipy.ndimage import median_filter, uniform_filter1d

from offkilter.anomaly.detectors.interface import Description, Detection, Detector, Precedence, Statistics
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.figures import Figures, figures
from offkilter.anomaly.history.forecasts import ChannelForecast, CustomerForecasts
from offkilter.anomaly.significance.tails import PowerTails, fit_power_tails
from offkilter.series.forecasting.matrices import WEEK, interpolated, ratio

_DAYS, _LEAST_SLOTS, _LEAST_BUCKETS = 5 * WEEK, 24, 200  # that are looked at; and needed in a day, and in all
_REACH = 6  # buckets either side that are a bucket's neighbours
_WIDTH = 3  # buckets in a wide burst, and either side of a step
_TESTS = _SINGLE, _WIDE, _STEP = range(3)
_LOG_WEIGHTS = np.tile([0.0, -2.0, -2.0], 2)
_SHARPER = 0.7  # of the forecast's usual error, which the neighbours' must be below
_EMPTY = 0.1  # share of buckets, beyond which a count is too coarse
_WINSORIZED, _WILD = 0.97, 4.0  # the quantile, and the deviations, beyond which a bucket widens its noise no further
_PARTS, _POOLED = 8, 0.1  # noise is averaged over an eighth of the day, and is a tenth the whole day's
_NEARBY = 2 * _REACH  # buckets either side whose noise counts half, since rough spells come and go
_ALSO = 0.3  # of a burst's height, down to which the buckets beside it are part of it


@dataclass(frozen=True)
class Bursts:
    """Days by slots by tests."""

    forecast: ChannelForecast
    change: np.ndarray  # in the metric's unit
    deviations: np.ndarray
    known: np.ndarray  # days by slots
    sharper: bool  # than the forecast


def _changes(values: np.ndarray) -> np.ndarray:
    apart = values - median_filter(values, 2 * _REACH + 1, mode="mirror")
    level = np.pad(median_filter(values, 2 * _WIDTH - 1, mode="mirror"), (_WIDTH, _WIDTH - 1), "edge")
    return np.stack([apart, uniform_filter1d(apart, _WIDTH), level[2 * _WIDTH - 1 :] - level[: 1 - 2 * _WIDTH]], axis=1)


def _bursts(forecast: ChannelForecast) -> Bursts:
    series, band, recent = forecast.series.rows(slice(-_DAYS, None)), forecast.band, slice(-_DAYS, None)
    known = series.weights > 0
    within = np.clip(series.values, band.floor[recent], band.ceiling[recent])
    expected = np.where(band.plain[recent, None], band.expected[recent], within)
    errors, values = (
        interpolated(np.where(known, each, np.nan).ravel()) for each in (series.values - expected, series.values)
    )
    # It must show in the values too, or a burst that a forecast has learnt would echo the other way.
    own, unexpected = _changes(values), _changes(errors)
    change = np.clip(unexpected, np.minimum(own, 0), np.maximum(own, 0))
    # A step back toward the forecast is a recovery, and one across a gap may have been gradual.
    step, after = change[:, _STEP], uniform_filter1d(errors, _WIDTH, origin=-1)
    step *= (np.abs(after) > np.abs(after - step)) & np.roll(known.ravel(), 1)
    change = change.reshape(*known.shape, -1) * known[..., None]
    change[0] = 0  # the first day may have no forecast
    size = np.abs(unexpected).reshape(change.shape)
    deviations = ratio(change, _noise(size, known))
    if series.count_like:  # its noise grows with it, as on a night that is for once a busy one
        level = (values - own[:, _SINGLE]).reshape(*known.shape, 1)
        deviations /= np.sqrt(np.maximum(ratio(level, np.median(level, axis=0)), 1))
    sharper = known.any() and np.median(size[known, _SINGLE]) < _SHARPER * np.median(np.abs(errors[known.ravel()]))
    return Bursts(forecast, change, deviations, known, bool(sharper))


def _noise(size: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean size at that time of day, scaled by that of the buckets nearby."""
    weights, slots = known[..., None].astype(float), known.shape[1]
    usual = np.minimum(size, np.quantile(size[known], _WINSORIZED, axis=0)) * weights if known.any() else 0 * size
    by_slot = ratio(
        *(uniform_filter1d(each.sum(axis=0), slots // _PARTS | 1, axis=0, mode="wrap") for each in (usual, weights))
    )
    # What comes at the same time each day, at a varying height, is that slot's noise.
    by_slot = np.maximum((1 - _POOLED) * by_slot + _POOLED * by_slot.mean(axis=0), np.median(size * weights, axis=0))
    relative = np.where(weights > 0, np.minimum(ratio(size, by_slot), _WILD), 1).reshape(-1, size.shape[2])
    return by_slot * (1 + uniform_filter1d(relative, 2 * _NEARBY + 1, axis=0).reshape(size.shape)) / 2


def _measurements(customer: CustomerForecasts) -> Iterator[ChannelForecast]:
    for each in customer.channels:
        channel, values = each.channel, each.series.values[each.series.weights > 0]
        plain = channel.aspect == "value" and not (channel.decomposed or channel.demand_size)
        enough = each.scan.noise.slots >= _LEAST_SLOTS and len(values) >= _LEAST_BUCKETS
        if plain and enough and (not channel.count_like or np.mean(values == 0) < _EMPTY):
            yield each


def _statistics(bursts: Bursts, tails: PowerTails) -> Statistics:
    both = np.concatenate([bursts.deviations, -bursts.deviations], axis=2)
    metric, detection = bursts.forecast.channel.metric, partial(_detection, bursts)
    nats = tails.of_buckets(both[-1]).reshape(-1, 2, len(_TESTS))[..., :_STEP].max(axis=(1, 2))
    return Statistics(f"bursts {metric}", tails, both.max(axis=1), _LOG_WEIGHTS, detection, by_slot={metric: nats})


def fit(customer: CustomerForecasts, _tail_scales: object) -> tuple[dict[str, PowerTails], list[Statistics]]:
    state, statistics = {}, []
    for bursts in map(_bursts, _measurements(customer)):
        if bursts.sharper and bursts.known[1:].sum() >= _LEAST_BUCKETS:
            buckets = round(bursts.known.sum() / bursts.known.any(axis=1).sum())
            tails = fit_power_tails(bursts.deviations[1:][bursts.known[1:]], buckets)
            state[bursts.forecast.channel.metric] = tails
            statistics.append(_statistics(bursts, tails))
    return state, statistics


def score(customer: CustomerForecasts, state: dict[str, PowerTails]) -> list[Statistics]:
    return [_statistics(_bursts(customer.value_of(metric)), tails).of_last_day() for metric, tails in state.items()]


@dataclass(frozen=True, eq=False, kw_only=True)
class BurstDetection(Detection):
    slots: tuple[int, int]
    change: float  # of its mean bucket
    precedence: Precedence = Precedence.LOCAL


def _detection(bursts: Bursts, surprise: float, place: int) -> Detection:
    sign, test = (1, -1)[place // len(_TESTS)], place % len(_TESTS)
    peak, change = int((sign * bursts.deviations[-1, :, test]).argmax()), sign * bursts.change[-1]
    if test == _STEP:
        errors = sign * (bursts.forecast.series.values[-1] - bursts.forecast.band.expected[-1])
        near = np.arange(max(peak - _WIDTH, 0), min(peak + _WIDTH, len(errors)))
        heights = errors - np.median(errors[near[: _WIDTH - 1]])
    else:
        near, heights = np.arange(max(peak - test, 0), min(peak + test + 1, len(change))), change[:, _SINGLE]
    heights = heights * bursts.known[-1]
    peak = near[heights[near].argmax()]
    outside = np.flatnonzero(heights < _ALSO * heights[peak])
    first, end = outside[outside < peak].max(initial=-1) + 1, outside[outside > peak].min(initial=len(heights))
    metric = bursts.forecast.channel.metric
    return BurstDetection(
        surprise=surprise,
        sign=sign,
        subject=metric,
        metric=metric,
        duration=timedelta(days=1) * int(end - first) / len(heights),
        slots=(int(first), int(end)),
        change=sign * float(heights[first:end].mean()),
    )


def describe(customer: CustomerForecasts, found: BurstDetection) -> Description | None:
    timeline, metric = customer.timeline, found.metric
    assert metric is not None
    if not len(buckets := timeline.buckets_today(found.slots)):
        return None
    actual = figures(timeline, customer.value_of(metric), buckets).actual
    seen = Figures(actual, actual - found.change * (len(buckets) if timeline.pipeline.metrics[metric].adds_up else 1))
    text = f"{wording.compared(timeline.pipeline, metric, seen, len(buckets))}, going by the hours around it."
    return Description(metric, "spike" if found.sign > 0 else "drop", buckets, seen, text)


DETECTOR = Detector(fit, score, describe, TypeAdapter(dict[str, PowerTails]))

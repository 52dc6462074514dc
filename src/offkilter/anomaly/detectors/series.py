"""Finds windows and drifts in which a channel ran high or low. It stores nothing: each channel has its `ScanModel`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offkilter.anomaly.detectors.interface import LONG, Description, Detection, Detector, Precedence, Statistics
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.drivers import find_drivers, usual_buckets
from offkilter.anomaly.explanation.figures import Figures, figures, figures_today, is_silent, locate
from offkilter.anomaly.history.forecasts import ChannelForecast, CustomerForecasts
from offkilter.anomaly.significance.noise import scan_windows
from offkilter.anomaly.significance.records import OUTSIDE_THE_NOISE, record_gains
from offkilter.anomaly.significance.scan import PLAIN_DRIFT, RANGE_Z, ScanModel, ScanTest
from offkilter.buckets import LENGTHS, during
from offkilter.series.forecasting.matrices import ratio

# Log weights within a day, and for drifts. A sum's total mostly repeats what its parts show, with more noise.
_TOTAL_WEIGHTS, _SIZE_WEIGHTS, _INTERMITTENT_WEIGHTS = (-2.5, -2.5), (-0.7, -2.0), (0.0, -np.inf)
# Of a count's or a sum's budget. A burst is far outside the noise; a whole day or a drift is seldom so plain.
_QUIET_DAY_SHARE, _BUSY_DAY_SHARE, _DRIFT_SHARE = 0.35, 0.1, 0.35
# A drift of a count or sum matters by its size, as a share of the larger total: at these sizes, so many times its nats.
_DRIFT_SIZES, _DRIFT_GAINS = (0.05, 0.1, 0.3, 0.5), (0.6, 1.0, 1.0, 2.0)
_GAINS_FROM = (PLAIN_DRIFT, 6.0)  # deviations, over which a gain starts to hold: a small customer's noise is large too
_QUIET_HOURS = 0.3  # of a customer's mean rate, below which it is off hours
_STILL_OFF = 2.5  # deviations of a whole day, below which a sudden incident is over rather than a drift


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesDetection(Detection):
    forecast: ChannelForecast

    def nominee(self, passed: list[Detection], sudden: bool) -> tuple[Precedence, float, Detection]:
        own = [each for each in passed if isinstance(each, SeriesDetection) and passed[0].sign in (0, each.sign)]
        within, drifts = [each for each in own if not each.drift_days], [each for each in own if each.drift_days]
        # A day that far outdoes the drift before it is a sudden event, as is one that goes on from such an event.
        if drifts and (not within or (within[0].gradual and within[0].surprise <= drifts[0].surprise + (not sudden))):
            return Precedence.NUMBER, 0, min(drifts, key=lambda each: each.precedence != Precedence.NUMBER)
        if not within:
            return Precedence.VALUE, 0, passed[0]
        # A change in all prices shows best in the whole, so the size of events competes with the strongest price.
        best = min(within, key=lambda each: each.precedence)
        return best.precedence, -best.surprise, best if best.precedence == Precedence.NUMBER else within[0]


def fit(customer: CustomerForecasts, _tail_scales: object) -> tuple[None, list[Statistics]]:
    return None, [_statistics(each) for each in customer.channels]


def score(customer: CustomerForecasts, _state: None) -> list[Statistics]:
    found = []
    for each in customer.channels:
        statistics, channel = replace(_statistics(each), detection=partial(_detection, customer, each)), each.channel
        # Records count only for a measurement that has no number or size of events tested in its place.
        if channel.aspect == "value" and not (channel.demand_size or channel.decomposed or each.series.integer):
            statistics = replace(statistics, gain=_record_gains(each, ~customer.history.excused))
        if channel.count_like:
            statistics = replace(statistics, gain=statistics.gain * _drift_gains(each))
        found.append(statistics)
    return found


def _statistics(forecast: ChannelForecast) -> Statistics:
    channel = forecast.channel
    weights = _TOTAL_WEIGHTS if channel.decomposed else _SIZE_WEIGHTS if channel.aspect == "size" else (0.0, 0.0)
    within, drift = _INTERMITTENT_WEIGHTS if channel.demand_size else weights
    log_weights = np.where(forecast.scan.drifts, drift, within)
    if channel.count_like and not channel.demand_size:
        log_weights = log_weights + np.log(_shares(forecast.scan) * len(log_weights))
    return Statistics(channel.key, forecast.scan.tails, forecast.deviations, log_weights)


def _shares(scan: ScanModel) -> np.ndarray:
    drifts, day = scan.drifts, scan.noise.slots
    # With one bucket a day there is nothing but whole days, and the rest of the budget is theirs already.
    whole_days = {ScanTest(-1, day): _QUIET_DAY_SHARE, ScanTest(1, day): _BUSY_DAY_SHARE * (day > 1)}
    shares = _DRIFT_SHARE * drifts / drifts.sum() + [whole_days.get(test, 0) for test in scan.tests]
    return shares + (1 - shares.sum()) * ~drifts / (~drifts).sum()


def _record_gains(forecast: ChannelForecast, counted: np.ndarray) -> np.ndarray:
    series, noise, deviations = forecast.series, forecast.scan.noise, forecast.deviations
    if deviations.max() <= OUTSIDE_THE_NOISE[0]:
        return np.ones_like(deviations)
    windows = scan_windows(noise.slots)
    totals = noise.totals(series, np.zeros_like(series.values), windows.start, windows.end)
    mean = np.where(totals.valid, ratio(totals.actual, totals.weight) if series.count_like else totals.actual, np.nan)
    peaks = np.stack([np.fmax.reduceat(side, windows.offsets, axis=1) for side in (mean, -mean)], axis=1)
    return record_gains(peaks, counted, deviations, forecast.scan.tails, linear=noise.normal)


def _drift_gains(forecast: ChannelForecast) -> np.ndarray:
    """One busy season widens the tail of a moving sum so far that no drift could pass. A plain, large one must."""
    weights = forecast.series.weights * forecast.band.steady[:, None]
    by_day = ((each * weights).sum(axis=1)[::-1] for each in (forecast.series.values, forecast.band.week_ahead))
    days = np.clip([test.days for test in forecast.scan.tests], 1, len(weights))
    smaller, larger = np.sort([np.cumsum(each)[days - 1] for each in by_day], axis=0)
    gain = np.interp(1 - ratio(smaller, larger, 1), _DRIFT_SIZES, _DRIFT_GAINS)
    plain = np.interp(forecast.deviations, _GAINS_FROM, (0, 1))
    return np.where(forecast.scan.drifts, np.minimum(gain, 1 + np.maximum(gain - 1, 0) * plain), 1)


def _detection(customer: CustomerForecasts, forecast: ChannelForecast, surprise: float, place: int) -> Detection | None:
    channel, test, slots = forecast.channel, forecast.scan.tests[place], forecast.scan.noise.slots
    timeline, latest = customer.timeline, customer.history.memory.latest
    # A drift that is made of a sudden incident's days is its echo, once the day itself is back to normal.
    if latest and latest.sudden and len(latest.rows) > 1:
        overlaps = timeline.today - timeline.grid.row(latest.days[-1]) < test.days
        if overlaps and forecast.excess_today(test.sign, 0, slots)[0] < _STILL_OFF:
            return None
    duration = LENGTHS[timeline.grid.period] * (test.span / slots)
    precedence = Precedence.SIZE if channel.aspect == "size" else Precedence.VALUE
    return SeriesDetection(
        surprise=surprise,
        sign=test.sign,
        subject=(channel.key, test.days),
        metric=channel.metric,
        duration=duration,
        drift_days=test.days,
        gradual=duration > LONG and bool(forecast.series.values[-1].any()),
        precedence=Precedence.NUMBER if customer.counts_events(channel) else precedence,
        forecast=forecast,
    )


def describe(customer: CustomerForecasts, detection: SeriesDetection) -> Description | None:
    timeline, forecast, channel = customer.timeline, detection.forecast, detection.forecast.channel
    pipeline, metric = timeline.pipeline, channel.metric
    value, shape = customer.value_of(metric), pipeline.metrics[metric].shape
    if not forecast.series.weights[-1].any():
        return None
    if detection.drift_days:
        days = timeline.grid.day_row > timeline.today - detection.drift_days
        kind, buckets = "drift", np.flatnonzero(days & timeline.delivered)
        seen, own = (figures(timeline, each, buckets, drift=True) for each in (value, forecast))
    else:
        slots = locate(forecast, detection.sign)
        kind, buckets = _kind(customer, forecast, detection.sign, slots), timeline.buckets_today(slots)
        seen, own = (figures_today(timeline, each, slots) for each in (value, forecast))
    text, readings = wording.compared(pipeline, metric, seen, len(buckets)), timeline.readings[metric]
    events = np.nansum(readings.events[buckets])
    if channel.demand_size:
        seen = Figures(seen.actual, channel.demand_size)
        text = f"{wording.compared(pipeline, metric, seen, len(buckets))} {during(pipeline.period)} a {pipeline.period}"
        text += " that has any"
    elif channel.aspect == "events":
        text = f"{wording.compared(pipeline, None, own, len(buckets))}; {text}"
    elif shape == "sum" and (kind == "amount" or channel.aspect == "size"):
        usual = usual_buckets(customer.history, buckets[0])
        if events and (usual_events := np.nansum(readings.events[usual])):
            seen = replace(seen, expected=float(events * np.nansum(readings.value[usual]) / usual_events))
            text = wording.sizes(metric, seen, events)
    by_number = shape == "count" or channel.aspect == "events"
    drivers = find_drivers(customer.history, metric, buckets, seen, by_number)
    cause = wording.cause(drivers, pipeline.breakdown_columns if events >= 2 else [], seen)
    return Description(metric, kind, buckets, seen, f"{text}.{cause}", drivers)


def _kind(customer: CustomerForecasts, forecast: ChannelForecast, sign: int, slots: tuple[int, int]) -> str:
    timeline, channel, inside = customer.timeline, forecast.channel, slice(*slots)
    plain = "spike" if sign > 0 else "drop"
    if channel.demand_size:
        return "amount" if timeline.pipeline.metrics[channel.metric].shape == "sum" else plain
    if channel.aspect == "size":
        return "amount" if customer.value_of(channel.metric).channel.decomposed else plain
    if channel.decomposed and np.nansum(timeline.readings[channel.metric].events[timeline.buckets_today(slots)]):
        counters = (each for each in customer.channels if customer.counts_events(each.channel))
        if all(each.excess_today(sign, *slots)[0] < RANGE_Z for each in counters):
            return "amount"
    if is_silent(timeline, forecast, slots):
        return "silence"
    usual = forecast.series.without(customer.history.hidden).mean
    is_quiet = timeline.grid.period == "day" and forecast.band.expected[-1, inside].mean() < _QUIET_HOURS * usual
    if channel.count_like and sign > 0 and is_quiet:
        return "off_hours"
    return plain


DETECTOR = Detector(fit, score, describe)

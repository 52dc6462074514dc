"""Scores one customer's day: forecasts it, runs every detector, and finds its incident."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offkilter.anomaly.detectors import detectors
from offkilter.anomaly.detectors.interface import bonferroni, corrected
from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import ChannelForecast, CustomerForecasts, after_level_shift, forecast_band
from offkilter.anomaly.history.growth import growth_factors
from offkilter.anomaly.incidents.continuation import dismissed
from offkilter.anomaly.incidents.membership import as_member
from offkilter.anomaly.incidents.selection import find_incident, least_surprise
from offkilter.anomaly.significance.common_factor import GroupSum, SharedEvent, contribution
from offkilter.anomaly.state import Fleet, state_of
from offkilter.anomaly.tables import INCOMPLETE, TOO_WIDE
from offkilter.plurals import counted
from offkilter.series.batch import Row
from offkilter.series.forecasting.baseline import forecast
from offkilter.series.forecasting.effects import contributions
from offkilter.series.forecasting.matrices import WEEK
from offkilter.series.forecasting.model import corrected_by, trees_of

_NEGLIGIBLE = 0.005  # of the expected value
_COMPLETE, _USUAL_WEEKS = 0.8, 4  # share of its usual buckets that a day must have; and the weeks that show those
_MUCH_MORE = 3  # times the usual, as `TOO_WIDE` says


@dataclass(frozen=True)
class CustomerDay:
    surprise: float
    remark: str
    scores: dict[str, dict[str, np.ndarray]]  # columns, by metric
    incident: Row | None
    contributions: list[Row]  # with the keys metric, cause, expected and amount
    deviations: dict[str, GroupSum]  # by metric, its part of the fleet's sums


def score_day(history: CustomerHistory, fleet: Fleet, models: list[Row], events: Sequence[SharedEvent]) -> CustomerDay:
    """`models` are in the order of the metrics."""
    states, timeline = [state_of(row) for row in models], history.timeline
    stored = states[0].customer
    assert stored is not None
    history = replace(history, outliers=stored.outliers)
    steady = history.steady
    # A drift is made of its own earlier days. One day's burst is no part of it.
    if (latest := history.memory.latest) and (len(latest.rows) > 1 or not latest.sudden):
        steady |= timeline.grid.mask(latest.days)
    history = replace(history, scoring=True)
    channels = [
        _forecast(history, channel, fleet, row, steady)
        for row, state in zip(models, states, strict=True)
        for channel in state.channels
    ]
    customer = CustomerForecasts(history, channels)
    tested = [
        (detector, statistics)
        for name, detector in detectors().items()
        for statistics in detector.score(customer, getattr(stored, name, None))
    ]
    surprises = [fleet.calibration.surprise(each[0]) for each in corrected([statistics for _, statistics in tested])]
    surprise, least = float(np.concatenate(surprises).max()), least_surprise(timeline.pipeline)
    if not np.isfinite(surprise):
        raise ValueError("its values are too large to judge")
    by_slot = [statistics.by_slot for _, statistics in tested]
    scores = {metric: _bucket_scores(customer, metric, by_slot) for metric in timeline.pipeline.metrics}
    causes = [row for metric in scores for row in _contributions(customer, metric)]
    if history.memory.muted:
        return CustomerDay(surprise, "Muted: it raises no incidents.", scores, None, causes, {})
    detections = {
        detection: detector
        for (detector, statistics), by_test in zip(tested, surprises, strict=True)
        for test in np.flatnonzero(by_test >= least)
        if statistics.detection and (detection := statistics.detection(float(by_test[test]), int(test)))
    }
    own, remark = find_incident(customer, detections) if detections else None, "Checked against its model."
    if own and dismissed(own, history.memory.episodes):
        own, remark = None, "An incident was held back, since its like was judged a false alarm."
    elif not any(each.series.weights[-1].any() for each in channels):
        remark = "No values have arrived for this day."
    elif all(map(_is_incomplete, channels)):
        remark = INCOMPLETE
    elif not any(each.series.values.any() for each in channels):
        remark = f"It has read only 0 for the last {counted(timeline.today + 1, timeline.grid.period)}."
    elif _is_too_wide(customer, fleet, bonferroni([statistics for _, statistics in tested])):
        remark = TOO_WIDE
    regular = (value for metric in scores if not (value := customer.value_of(metric)).channel.demand_size)
    deviations = {each.channel.metric: contribution(history, each, bool(own)) for each in regular}
    return CustomerDay(surprise, remark, scores, as_member(customer, events, own, surprise), causes, deviations)


def _is_incomplete(forecast: ChannelForecast) -> bool:
    """Against the least that the same weekday has lately had."""
    known = np.count_nonzero(forecast.series.weights[::-WEEK][: _USUAL_WEEKS + 1], axis=1)
    return bool(len(known) > 1 and known[0] < _COMPLETE * known[1:].min())


def _is_too_wide(customer: CustomerForecasts, fleet: Fleet, penalty: float) -> bool:
    """Whether its busiest weekday would pass in every channel, both at nothing and at several times its size."""
    for each in customer.channels:
        series, band = each.series.rows(slice(-WEEK, None)), each.band.expected[-WEEK:]
        usual = band[np.abs(band).sum(axis=1).argmax()]
        size = usual if series.count_like else np.abs(series.values).sum() / max(np.count_nonzero(series.weights), 1)
        if each.channel.demand_size:
            size = each.channel.demand_size * (np.arange(len(usual)) == usual.argmax())
        ways = np.stack([usual + (_MUCH_MORE - 1) * size, usual - size * (not each.channel.demand_size)])
        days = replace(series, values=ways, weights=np.tile(series.weights.max(axis=0), (2, 1)))
        nats = each.scan.neg_log_p_of(days, np.tile(usual, (2, 1))).max()
        if fleet.calibration.surprise(nats - penalty) >= customer.timeline.pipeline.alert_threshold:
            return False
    return True


def _forecast(
    history: CustomerHistory, channel: Channel, fleet: Fleet, model: Row, steady: np.ndarray
) -> ChannelForecast:
    grid, today, scan = history.timeline.grid, history.timeline.today, channel.scan
    assert scan is not None
    series, hidden = channel.series(history), history.hidden
    trees = trees_of(channel, model["booster"], fleet.pool(channel).latest)
    # Training has not looked at the days since. One may be wild and have no incident, if it was muted or dismissed.
    unseen = min(max(grid.row(model["trained_through"]) + 1, 0), today)
    while True:
        past = series.without(hidden)
        seasonal = forecast(past, history.days, channel.baseline)
        last = corrected_by(channel.inputs(history, past), seasonal.rows(slice(-1, None)), channel.spread, trees)
        expected = np.vstack([seasonal.expected[:-1], last.expected])
        band = forecast_band(history, channel, past, seasonal, expected, steady)
        band = after_level_shift(history, channel, series, band)
        deviations = scan.deviations(series, band, slice(unseen, None))
        rows = np.flatnonzero(scan.outliers(deviations[:-1])) + unseen
        wild = [row for row in rows if not hidden[row] and grid.last_day(row) not in history.memory.adopted]
        if not wild or channel.demand_size:
            growth = growth_factors(channel.growth, history.days)
            return ChannelForecast(channel, scan, series, band, deviations[-1:], last, growth)
        hidden = hidden | (np.arange(today + 1) == wild[0])  # it may be all that made the others look wild


def _contributions(customer: CustomerForecasts, metric: str) -> list[Row]:
    history, value, timeline = customer.history, customer.value_of(metric), customer.timeline
    channel, slots = value.channel, timeline.grid.slot[timeline.buckets_today()]
    if not (len(slots) and value.today):
        return []
    known = channel.known(history)
    amounts = contributions(known, channel.baseline.effects, history.days, value.today, channel.count_like)
    combined = np.sum if timeline.pipeline.metrics[metric].adds_up else np.mean
    expected = float(combined(value.today.expected[0, slots]))
    totals = {cause: float(combined(each[0, slots])) for cause, each in amounts.items()}
    return [
        {"metric": metric, "cause": cause, "expected": expected, "amount": amount}
        for cause, amount in totals.items()
        if abs(amount) > _NEGLIGIBLE * abs(expected)
    ]


def _bucket_scores(
    customer: CustomerForecasts, metric: str, by_slot: list[Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Columns for the day's delivered buckets. One whose value is unknown has a forecast, and no surprise."""
    timeline, value = customer.timeline, customer.value_of(metric)
    buckets, noise = timeline.buckets_today(), value.scan.noise
    slots, actual = timeline.grid.slot[buckets], timeline.readings[metric].value[buckets]
    known, weights = np.nan_to_num(actual), np.maximum(timeline.bucket_weights(metric, "value")[buckets], 1)
    floor, ceiling, expected = (each[-1, slots] for each in (value.band.floor, value.band.ceiling, value.band.expected))
    low, high = value.scan.bucket_range
    surprise = value.scan.bucket_surprise(noise.buckets(known, np.clip(known, floor, ceiling), weights))
    surprise = np.max([surprise, *(each[metric][slots] / np.log(10) for each in by_slot if metric in each)], axis=0)
    return {
        "time": timeline.grid.start[buckets] * 1_000_000,
        "actual": actual,
        "expected": expected,
        "low": np.minimum(noise.bound(noise.buckets(known, floor, weights), low), expected),
        "high": np.maximum(noise.bound(noise.buckets(known, ceiling, weights), high), expected),
        "surprise": np.where(np.isnan(actual), np.nan, surprise),
    }

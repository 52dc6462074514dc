"""When, within a day, a change happened, and the figures of a metric over that time."""

from dataclasses import dataclass

import numpy as np

from offkilter.anomaly.history.forecasts import ChannelForecast
from offkilter.anomaly.history.timeline import Timeline
from offkilter.anomaly.significance.scan import RANGE_Z

_ALSO = 2.5  # deviations from which the rest of the day is part of the event. Fewer would blur its hours.
_EDGE = 0.15  # of an event's mean excess, below which a bucket at its edge is no part of it
MOST_OF_THE_DAY = 0.7  # of a day's volume, from which an event is said to last all day
_NEGLIGIBLE = 0.02  # share of a silence's expected events that is trimmed from each of its ends


def locate(forecast: ChannelForecast, sign: int) -> tuple[int, int]:
    """The first slot and the one after the last."""
    series, slots = forecast.series, forecast.scan.noise.slots
    start, end = np.triu_indices(slots + 1, 1)
    known = series.weights[-1] > 0
    edges = known[start] & known[end - 1]
    start, end = start[edges], end[edges]
    deviations = forecast.excess_today(sign, start, end)
    best = int(deviations.argmax())
    first, last = int(start[best]), int(end[best])
    before, after = (end == first) & (deviations > _ALSO), (start == last) & (deviations > _ALSO)
    first = int(start[before][deviations[before].argmax()]) if before.any() else first
    last = int(end[after][deviations[after].argmax()]) if after.any() else last

    actual, expected = series.values[-1] * known, forecast.band.expected[-1] * known
    inside = (np.arange(slots) >= first) & (np.arange(slots) < last)
    volume = expected if series.count_like else series.weights[-1]
    if series.count_like and not actual[inside].any() and actual.any():
        reached = np.cumsum(expected[inside]) / (expected[inside].sum() or 1)
        return first + int((reached < _NEGLIGIBLE).sum()), first + int((reached < 1 - _NEGLIGIBLE).sum()) + 1
    rest = sign * (actual - expected)[~inside].sum()
    share = volume[inside].sum() / (volume.sum() or 1)
    if share >= MOST_OF_THE_DAY and (rest >= 0 or share >= 1 - _NEGLIGIBLE) and 2 * (last - first) > slots:
        return 0, slots
    excess = sign * (actual - expected)[first:last]
    plain = np.flatnonzero(excess >= _EDGE * excess.mean()) if excess.mean() > 0 else np.arange(len(excess))
    return first + int(plain[0]), first + int(plain[-1]) + 1


def is_silent(timeline: Timeline, forecast: ChannelForecast, slots: tuple[int, int]) -> bool:
    """Whether a count or a sum, of either sign, is 0 all through."""
    adds_up = forecast.channel.aspect != "size" and timeline.pipeline.metrics[forecast.channel.metric].adds_up
    return adds_up and not forecast.series.values[-1, slice(*slots)].any()


@dataclass(frozen=True)
class Figures:
    """Of counts and sums, the total. Of averages and gauges, the mean."""

    actual: float
    expected: float
    usual: tuple[float, float] | None = None


def figures(timeline: Timeline, forecast: ChannelForecast, buckets: np.ndarray, drift: bool = False) -> Figures:
    """From the real buckets, so that they can be checked against the data."""
    metric, aspect = forecast.channel.metric, forecast.channel.aspect
    weights = timeline.bucket_weights(metric, aspect)[buckets]
    if not timeline.pipeline.metrics[metric].adds_up:
        weights = weights / (weights.sum() or 1)
    actual = np.nan_to_num(getattr(timeline.readings[metric], aspect)[buckets])
    expected = forecast.band.week_ahead / forecast.growth[:, None] if drift else forecast.band.expected
    return Figures(float(actual @ weights), float(expected.ravel()[timeline.grid.cell[buckets]] @ weights))


def figures_today(timeline: Timeline, forecast: ChannelForecast, slots: tuple[int, int]) -> Figures:
    """With the usual range."""
    buckets, channel, window = timeline.buckets_today(slots), forecast.channel, np.reshape(slots, (2, 1))
    plain = figures(timeline, forecast, buckets)
    limits = forecast.scan.bucket_range if len(buckets) == 1 else (-RANGE_Z, RANGE_Z)
    low, high = (
        float(forecast.scan.noise.bound(forecast.totals_today(side, *window), limit)[0, 0])
        for side, limit in zip((forecast.band.floor, forecast.band.ceiling), limits, strict=True)
    )
    if timeline.pipeline.metrics[channel.metric].adds_up:
        # The limits are of a gauge's mean, or of a count's slots, of which a clock change may have doubled one.
        known = np.count_nonzero(timeline.bucket_weights(channel.metric, channel.aspect)[buckets])
        covered = np.count_nonzero(forecast.series.weights[-1, slice(*slots)]) if channel.count_like else 1
        low, high = (limit * known / max(covered, 1) for limit in (low, high))
    return Figures(plain.actual, plain.expected, (low, high))

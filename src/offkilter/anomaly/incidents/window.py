"""When, within a day, a finding happened, and the figures of a metric over that time."""

from dataclasses import dataclass

import numpy as np

from offkilter.anomaly.checks import RANGE_DEVIATIONS
from offkilter.anomaly.inspection import Observed
from offkilter.anomaly.timeline import Timeline

_ALSO = 2.5  # deviations from which the rest of the day is part of the event
_MOST_OF_THE_DAY = 0.7
_NEGLIGIBLE = 0.02  # share of a silence's expected events that is trimmed from each of its ends


def locate(observed: Observed, sign: int) -> tuple[int, int]:
    """The first slot and the one after the last."""
    slots = observed.watch.noise.slots
    start, end = np.triu_indices(slots + 1, 1)
    known = observed.series.weights[-1] > 0
    edges = known[start] & known[end - 1]
    start, end = start[edges], end[edges]
    deviations = observed.deviations(sign, start, end)
    best = int(deviations.argmax())
    first, last = int(start[best]), int(end[best])
    before, after = (end == first) & (deviations > _ALSO), (start == last) & (deviations > _ALSO)
    first = int(start[before][deviations[before].argmax()]) if before.any() else first
    last = int(end[after][deviations[after].argmax()]) if after.any() else last

    actual, expected = observed.series.values[-1] * known, observed.outlook.expected[-1] * known
    inside = (np.arange(slots) >= first) & (np.arange(slots) < last)
    bulk = expected if observed.series.flow else observed.series.weights[-1]
    if observed.series.flow and not actual[inside].any() and actual.any():
        reached = np.cumsum(expected[inside]) / (expected[inside].sum() or 1)
        return first + int((reached < _NEGLIGIBLE).sum()), first + int((reached < 1 - _NEGLIGIBLE).sum()) + 1
    rest = sign * (actual - expected)[~inside].sum()
    share = bulk[inside].sum() / (bulk.sum() or 1)
    if share >= _MOST_OF_THE_DAY and (rest >= 0 or share >= 1 - _NEGLIGIBLE) and 2 * (last - first) > slots:
        return 0, slots
    return first, last


def buckets_of(timeline: Timeline, slots: tuple[int, int]) -> np.ndarray:
    """Today's delivered buckets in those slots."""
    buckets = timeline.grid.buckets(timeline.today)
    slot = timeline.grid.slot[buckets]
    return buckets[(slot >= slots[0]) & (slot < slots[1]) & timeline.delivered[buckets]]


@dataclass(frozen=True)
class Figures:
    """Of counts and sums, the total. Of averages and gauges, the mean."""

    actual: float
    expected: float
    usual: tuple[float, float] | None = None


def figures(timeline: Timeline, observed: Observed, buckets: np.ndarray, expected: np.ndarray) -> Figures:
    """From the real buckets, so that they can be checked against the data. `expected` is days by slots."""
    metric, aspect = observed.channel.metric, observed.channel.aspect
    weights = timeline.bucket_weights(metric, aspect)[buckets]
    if not _adds_up(timeline, observed):
        weights = weights / (weights.sum() or 1)
    actual = np.nan_to_num(getattr(timeline.readings[metric], aspect)[buckets])
    return Figures(float(actual @ weights), float(expected.ravel()[timeline.grid.cell[buckets]] @ weights))


def figures_today(timeline: Timeline, observed: Observed, slots: tuple[int, int]) -> Figures:
    buckets = buckets_of(timeline, slots)
    plain = figures(timeline, observed, buckets, observed.outlook.expected)
    reach = observed.watch.reach if len(buckets) == 1 else (-RANGE_DEVIATIONS, RANGE_DEVIATIONS)
    low, high = (float(limit[0]) for limit in observed.limits(np.array(slots[:1]), np.array(slots[1:]), reach))
    if _adds_up(timeline, observed):
        # The limits are of a level's mean, or of a flow's slots, of which a clock change may have doubled one.
        known = np.count_nonzero(timeline.bucket_weights(observed.channel.metric, observed.channel.aspect)[buckets])
        covered = np.count_nonzero(observed.series.weights[-1, slice(*slots)]) if observed.series.flow else 1
        low, high = (limit * known / max(covered, 1) for limit in (low, high))
    return Figures(plain.actual, plain.expected, (low, high))


def _adds_up(timeline: Timeline, observed: Observed) -> bool:
    return timeline.pipeline.metrics[observed.channel.metric].shape in {"count", "sum"}

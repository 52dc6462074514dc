"""Tests what a group's customers have in common: the mean of their deviations, against its own past.

Tasks add up their customers' deviations, so what reaches the driver does not grow with the fleet.
"""

import math
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors.interface import Statistics, corrected
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import ChannelForecast
from offkilter.anomaly.significance.calibration import Calibration
from offkilter.anomaly.significance.noise import fit_noise, scan_windows
from offkilter.anomaly.significance.tails import fit_tails
from offkilter.hashing import digest
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio

LEAST_MEMBERS = 3
_DAYS, _LEAST_DAYS = 16 * WEEK, WEEK  # that are added up, the day itself included; and that a test needs before it
_FURTHEST, _UNIT = 6, 1000  # deviations that one customer can add; in whole thousandths, so any batching gives one sum
# A group has this share of its customers' alert budgets, up to that of so many customers.
_BUDGET_SHARE, _MOST_BUDGET = 0.1, 1
_ALSO, _MOST_OF_THE_DAY = 0.4, 0.7  # of the strongest window's level, and of the hours, as in one customer's incident
_WIDER = 1 / 3  # of its owners' mean deviation, from which the other customers share an event

# By day, metric and owner (None for the fleet): deviations and their number, by days by hours. The day itself has two
# rows: the customers without an incident, and then those with one.
GroupSums = dict[tuple[date, str, str | None], np.ndarray]


@dataclass(frozen=True)
class SharedEvent:
    day: date
    metric: str
    owner: str | None
    sign: int
    hours: tuple[int, int, int]  # the first part of the day and the one after the last, of so many
    customers: int = field(compare=False)  # that were tested
    surprise: float = field(compare=False)

    @property
    def key(self) -> str:
        """Stands in for its members' `parent` until they are linked."""
        return digest([self.day, self.metric, self.owner, self.sign])

    def slots(self, count: int) -> tuple[int, int]:
        first, end, parts = self.hours
        return first * count // parts, end * count // parts


def contribution(history: CustomerHistory, value: ChannelForecast, has_incident: bool) -> np.ndarray:
    """One customer's part of the fleet's sums."""
    noise, recent = value.scan.noise, slice(-_DAYS, None)
    edges = np.arange(0, noise.slots + 1, noise.slots // math.gcd(noise.slots, 24))
    low, high = (
        noise.totals(value.series.rows(recent), side[recent], edges[:-1], edges[1:])
        for side in (value.band.floor, value.band.ceiling)
    )
    deviations = np.clip(noise.deviations(low), -_FURTHEST, 0) + np.clip(noise.deviations(high), 0, _FURTHEST)
    counted = history.reference & ~history.timeline.grid.mask(history.memory.unusual)
    told = low.valid & ~noise.expects_nothing(low) & np.append(counted[:-1], True)[recent, None]
    sums = np.zeros((2, _DAYS + 1, len(edges) - 1), np.int64)
    sums[:, -len(told) - 1 : -1] = np.round(deviations * _UNIT) * told, told
    if has_incident:
        sums[:, -2:] = sums[:, :-3:-1].copy()
    return sums


def for_groups(day: date, metric: str, owner: str | None, part: np.ndarray) -> GroupSums:
    """Owners may be many, so theirs are kept by whole days."""
    hours = part[1].sum(axis=1, keepdims=True)
    whole = np.stack([part[0].sum(axis=1, keepdims=True) // np.maximum(hours, 1), hours > 0])
    return {(day, metric, None): part} | ({(day, metric, owner): whole} if owner else {})


def add(sums: GroupSums, more: GroupSums) -> None:
    for key, each in more.items():
        sums[key] = sums.get(key, 0) + each


def shared_events(pipeline: AnomalyPipeline, sums: GroupSums) -> list[SharedEvent]:
    """At most one for each group, day and direction. The fleet's takes in those of its owners, or gives way to them."""
    found = (event for key, each in sums.items() if (event := _tested(pipeline, *key, each)))
    strongest = {
        (each.day, each.sign, each.owner): each for each in sorted(found, key=lambda each: (each.surprise, each.key))
    }
    events = []
    for day, sign in sorted({key[:2] for key in strongest}):
        fleet = strongest.get((day, sign, None))
        owners = [each for key, each in strongest.items() if key[:2] == (day, sign) and each.owner is not None]
        events += [fleet] if fleet and _goes_beyond(fleet, owners, sums) else sorted(owners, key=lambda each: each.key)
    return events


def _goes_beyond(fleet: SharedEvent, owners: list[SharedEvent], sums: GroupSums) -> bool:
    def today(owner: str | None) -> np.ndarray:
        """The sum of its customers' mean deviations, and their number."""
        total, count = sums.get((fleet.day, fleet.metric, owner), np.zeros((2, 2, 1)))[:, -2:].sum(axis=1)
        return np.array([total.sum() / max(count.sum(), 1), 1]) * count.max()

    theirs = sum((today(each.owner) for each in owners), np.zeros(2))
    rest = today(None) - theirs
    if not (theirs[1] and rest[1]):
        return len(owners) != 1 or not theirs[1]
    return fleet.sign * rest[0] / rest[1] > _WIDER * fleet.sign * theirs[0] / theirs[1]


def _tested(
    pipeline: AnomalyPipeline, day: date, metric: str, owner: str | None, sums: np.ndarray
) -> SharedEvent | None:
    """The customers with an incident of their own are left out, so that a few of them do not speak for the rest."""
    total, count = sums[0, :-1] / _UNIT, sums[1, :-1].astype(float)
    customers, parts = int(sums[1, -2:].sum(axis=0).max()), count.shape[1]
    count = count * (count >= LEAST_MEMBERS - 1)
    past = np.append(count[:-1].any(axis=1), False)
    if customers < LEAST_MEMBERS or past.sum() < _LEAST_DAYS or not count[-1].any():
        return None
    mean = ratio(total, count)
    mean -= np.ma.median(np.ma.array(mean, mask=count == 0)[past], axis=0).filled(0)  # small counts lean one way
    series, windows = SeriesMatrix(mean, count, count_like=False), scan_windows(parts)
    noise = fit_noise(series.rows(past), np.zeros_like(mean[past])).changed(knots=[0.0], variances=[1.0])
    noise = noise.changed(
        shared=[max(each, 1 / customers / span / 4) for each, span in zip(noise.shared, windows.spans, strict=True)]
    )
    totals = noise.totals(series, np.zeros_like(mean), windows.start, windows.end)
    deviations = noise.deviations(totals)
    peaks = np.hstack([np.maximum.reduceat(side, windows.offsets, axis=1) for side in (deviations, -deviations)])
    [[nats]] = corrected([Statistics("", fit_tails(peaks[past]), peaks[-1:])])
    surprise = float(Calibration().surprise(nats.max())) + math.log10(min(_BUDGET_SHARE * customers, _MOST_BUDGET))
    if surprise < pipeline.alert_threshold:
        return None
    sign, span = (1, -1)[nats.argmax() // len(windows.spans)], nats.argmax() % len(windows.spans)
    level = (sign * totals.actual[-1])[(windows.span == span) & totals.valid[-1]].max()
    return SharedEvent(day, metric, owner, sign, _hours(sign * mean[-1] / level, count[-1]), customers, surprise)


def _hours(heights: np.ndarray, count: np.ndarray) -> tuple[int, int, int]:
    """The run of hours that stands out most."""
    parts, running = len(heights), np.append(0, np.cumsum((heights - _ALSO) * count))
    starts, ends = np.triu_indices(parts + 1, 1)
    best = np.lexsort((ends - starts, running[starts] - running[ends]))[0]
    first, end = int(starts[best]), int(ends[best])
    return (
        (0, parts, parts)
        if count[first:end].sum() >= _MOST_OF_THE_DAY * count.sum() and 2 * (end - first) > parts
        else (first, end, parts)
    )

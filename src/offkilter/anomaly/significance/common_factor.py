"""Tests what a group's customers have in common: the mean of their deviations, against its own past.

Tasks add up their customers' deviations, so what reaches the driver does not grow with the fleet.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors.interface import Statistics, corrected
from offkilter.anomaly.explanation.figures import MOST_OF_THE_DAY
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import ChannelForecast
from offkilter.anomaly.significance.calibration import Calibration
from offkilter.anomaly.significance.noise import fit_noise, scan_windows
from offkilter.anomaly.significance.tails import fit_tails
from offkilter.hashing import digest
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, ratio

LEAST_MEMBERS = 3
MOST_OF_THEM = 0.6  # of a group, that must take part in what it is said to share. By chance, a third would.
_DAYS, _LEAST_DAYS = 16 * WEEK, WEEK  # that are added up, the day itself included; and that a test needs before it
_FURTHEST, _UNIT = 6, 1000  # deviations that one customer can add; in whole thousandths, so any batching gives one sum
_FULL_BUDGET = 10  # customers, from which a group has the alert budget of one
# The same rarity matters more for a larger change of a count or sum: at these changes, so many times that budget.
_CHANGES, _BUDGETS = (0.1, 0.3), (0.2, 3.0)
_ALSO = 0.4  # of the strongest window's level, from which an hour is part of an event
_STEADIEST = 0.25  # of the variance that independent customers would give, below which a past was only lucky
_LEANING = 1.0  # surprise: one ordinary day in ten
_WIDER = 0.5  # of its owners' mean deviation, from which the other customers share an event


@dataclass(frozen=True)
class GroupSum:
    """Over customers, for each hour. The first two have a row for each day, and the day itself leaves out those who
    have an incident, so that a few of them do not speak for the rest."""

    deviations: np.ndarray
    counts: np.ndarray
    today: np.ndarray  # the same two rows, of all customers
    volumes: np.ndarray  # the day's actual and expected, as shares of each customer's expected day. 0 for a gauge.

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(np.subtract, vars(self).values(), vars(other).values()))

    def of_everyone(self) -> Self:
        deviations, counts = self.deviations.copy(), self.counts.copy()
        deviations[-1], counts[-1] = self.today
        return replace(self, deviations=deviations, counts=counts)

    def by_whole_days(self) -> Self:
        """Of one customer."""
        total, hours, today, volumes = (each.sum(axis=1, keepdims=True) for each in vars(self).values())

        def whole(total: np.ndarray, hours: np.ndarray) -> list[np.ndarray]:
            """In deviations of a day, not an hour."""
            return [np.round(total / np.sqrt(np.maximum(hours, 1))).astype(np.int64), np.minimum(hours, 1)]

        deviations, counts = whole(total, hours)
        return type(self)(deviations, counts, np.stack(whole(*today)), volumes)


GroupSums = dict[tuple[str, str | None], GroupSum]  # of one day, by metric and owner, which is None for the fleet
_ALL_OWNERS = ""  # the fleet by whole days, for its owners to be compared with


@dataclass(frozen=True)
class SharedEvent:
    metric: str
    owner: str | None
    sign: int
    hours: tuple[int, int, int]  # the first part of the day and the one after the last, of so many
    customers: int = field(compare=False)  # that were tested in those hours
    surprise: float = field(compare=False)

    @property
    def key(self) -> str:
        """Stands in for its members' `parent` until they are linked."""
        return digest([self.metric, self.owner, self.sign])

    def slots(self, count: int) -> tuple[int, int]:
        first, end, parts = self.hours
        return first * count // parts, end * count // parts


def contribution(history: CustomerHistory, value: ChannelForecast, has_incident: bool) -> GroupSum:
    """One customer's part of the fleet's sums."""
    noise, recent = value.scan.noise, slice(-_DAYS, None)
    edges = np.arange(0, noise.slots + 1, noise.slots // math.gcd(noise.slots, 24))
    low, high = (
        noise.totals(value.series.rows(recent), side[recent], edges[:-1], edges[1:])
        for side in (value.band.floor, value.band.ceiling)
    )
    deviations = np.clip(noise.deviations(low), -_FURTHEST, 0) + np.clip(noise.deviations(high), 0, _FURTHEST)
    counted = history.reference & ~history.hidden
    told = low.valid & ~noise.expects_nothing(low) & np.append(counted[:-1], True)[recent, None]
    sums = np.zeros((2, _DAYS, len(edges) - 1), np.int64)
    sums[:, -len(told) :] = np.round(deviations * _UNIT) * told, told
    today, expected = sums[:, -1].copy(), np.clip(low.actual[-1], low.expected[-1], high.expected[-1]) * told[-1]
    sums[:, -1] *= not has_incident
    volumes = ratio(np.stack([low.actual[-1] * told[-1], expected]), expected.sum() * noise.count_like)
    return GroupSum(sums[0], sums[1], today, np.round(np.clip(volumes, 0, _FURTHEST) * _UNIT).astype(np.int64))


def for_groups(metric: str, owner: str | None, part: GroupSum) -> GroupSums:
    """Owners may be many, so theirs are kept by whole days."""
    owners = (metric, _ALL_OWNERS), (metric, owner or _ALL_OWNERS)
    return {(metric, None): part} | dict.fromkeys(owners, part.by_whole_days())


def add(sums: GroupSums, more: GroupSums) -> None:
    for key, each in more.items():
        sums[key] = sums[key] + each if key in sums else each


def shared_events(pipeline: AnomalyPipeline, sums: GroupSums) -> list[SharedEvent]:
    """At most one for each group and direction. The fleet's takes in those of its owners, or gives way to them."""
    found = (event for key in sums if key[1] != _ALL_OWNERS and (event := _tested(pipeline, sums, *key)))
    strongest = {(each.sign, each.owner): each for each in sorted(found, key=lambda each: (each.surprise, each.key))}
    events = []
    for sign in (-1, 1):
        fleet = strongest.get((sign, None))
        owners = [each for each in strongest.values() if each.sign == sign and each.owner is not None]
        events += [fleet] if fleet and _goes_beyond(fleet, owners, sums) else sorted(owners, key=lambda each: each.key)
    return events


def _goes_beyond(fleet: SharedEvent, owners: list[SharedEvent], sums: GroupSums) -> bool:
    def today(owner: str | None) -> np.ndarray:
        """The sum of its customers' deviations, and their number."""
        key = fleet.metric, owner
        return sums[key].today[:, 0] * (fleet.sign, 1) if key in sums else np.zeros(2)

    theirs = sum((today(each.owner) for each in owners), np.zeros(2))
    rest = today(_ALL_OWNERS) - theirs
    return bool(not theirs[1] or rest[1] <= 0 or rest[0] / rest[1] > _WIDER * theirs[0] / theirs[1])


def _tested(pipeline: AnomalyPipeline, sums: GroupSums, metric: str, owner: str | None) -> SharedEvent | None:
    """Without the customers who have an incident, unless they are most, or several with the rest leaning their way."""
    own = sums[metric, owner]
    test = partial(_strongest, metric, owner, sums[metric, _ALL_OWNERS] - own if owner else None)
    event, left_out = test(own), (own.today[1] - own.counts[-1]).max()
    if left_out >= LEAST_MEMBERS and not (event and event.surprise >= pipeline.alert_threshold):
        whole = test(own.of_everyone())
        leaning = event and whole and event.sign == whole.sign and event.surprise >= _LEANING
        # `link` finds such a crowd too, but without an owner's other customers. With no owners, it saves a pass.
        most = left_out >= MOST_OF_THEM * own.today[1].max() and any(each for _, each in sums)
        event = whole if leaning or most else None
    return event if event and event.surprise >= pipeline.alert_threshold else None


def _strongest(metric: str, owner: str | None, others: GroupSum | None, sums: GroupSum) -> SharedEvent | None:
    total, count = sums.deviations / _UNIT, sums.counts.astype(float)
    customers, parts = int(sums.today[1].max()), count.shape[1]
    count = count * (count >= LEAST_MEMBERS - 1)
    past = np.append(count[:-1].any(axis=1), False)
    if customers < LEAST_MEMBERS or past.sum() < _LEAST_DAYS or not count[-1].any():
        return None
    mean = ratio(total, count)
    mean -= np.ma.median(np.ma.array(mean, mask=count == 0)[past], axis=0).filled(0)  # small counts lean one way
    if others:
        mean = _apart_from(others, mean, past)
    series, windows = SeriesMatrix(mean, count, count_like=False), scan_windows(parts)
    noise = fit_noise(series.rows(past), np.zeros_like(mean[past])).changed(knots=[0.0], variances=[1.0])
    noise = noise.changed(shared=np.maximum(noise.shared, _STEADIEST / customers / windows.spans).tolist())
    totals = noise.totals(series, np.zeros_like(mean), windows.start, windows.end)
    deviations = noise.deviations(totals)
    peaks = np.hstack([np.maximum.reduceat(side, windows.offsets, axis=1) for side in (deviations, -deviations)])
    [[nats]] = corrected([Statistics("", fit_tails(peaks[past]), peaks[-1:])])
    sign, span = (1, -1)[nats.argmax() // len(windows.spans)], nats.argmax() % len(windows.spans)
    if (level := (sign * totals.actual[-1] * totals.valid[-1])[windows.span == span].max()) <= 0:
        return None
    hours = _hours(sign * mean[-1] / level, count[-1])
    actual, expected = sums.volumes[:, hours[0] : hours[1]].sum(axis=1)
    weight = np.interp(abs(actual / expected - 1), _CHANGES, np.log10(_BUDGETS)) if expected else 0
    surprise = float(Calibration().surprise(nats.max()) + weight + math.log10(min(customers / _FULL_BUDGET, 1)))
    return SharedEvent(metric, owner, sign, hours, int(sums.today[1, hours[0] : hours[1]].max()), surprise)


def _apart_from(others: GroupSum, mean: np.ndarray, past: np.ndarray) -> np.ndarray:
    """An owner's mean, less what it usually shares with the rest. Their event must not make one of its ordinary day."""
    theirs = ratio(others.deviations / _UNIT, others.counts) * (others.counts >= LEAST_MEMBERS)
    theirs -= np.median(theirs[past])
    apart = mean - theirs * np.clip(ratio((mean * theirs)[past].sum(), (theirs**2)[past].sum()), 0, 1)
    apart[-1] = np.clip(apart[-1], np.minimum(mean[-1], 0), np.maximum(mean[-1], 0))
    return apart


def _hours(heights: np.ndarray, count: np.ndarray) -> tuple[int, int, int]:
    """The run of hours that stands out most."""
    parts, running = len(heights), np.append(0, np.cumsum((heights - _ALSO) * count))
    starts, ends = np.triu_indices(parts + 1, 1)
    best = np.lexsort((ends - starts, running[starts] - running[ends]))[0]
    first, end = int(starts[best]), int(ends[best])
    all_day = count[first:end].sum() >= MOST_OF_THE_DAY * count.sum() and 2 * (end - first) > parts
    return (0, parts, parts) if all_day else (first, end, parts)

"""What a sample of customers teaches about all: the days of its own events, pooled models, and tails."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np

from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.training.detection import fit_detectors, with_scan
from offkilter.anomaly.training.models import screen, with_baseline
from offkilter.grouping import even_runs
from offkilter.series.batch import Customer
from offkilter.series.forecasting.effects import common_effects, remainder
from offkilter.series.forecasting.model import Prior
from offkilter.series.forecasting.pool import Pool, each_that_works, learn_pool
from offkilter.series.model_keys import ModelKeys

_EVENT_SHARE, _EVENT_CUSTOMERS = 0.25, 4  # unusual on the same day, at least, for it to be an event of the fleet
# Loads some customers, with or without their breakdown, and gives a way to each one's history.
Histories = Callable[[Sequence[Customer], bool], Callable[[Customer], CustomerHistory]]


@dataclass(frozen=True)
class Tasks:
    """Where the work runs. The default is this process."""

    slots: int = 1
    map: Callable[[Callable, Sequence], Iterable] = map

    def over_shares(self, work: Callable[[Sequence], list], items: Sequence) -> list:
        """`work` gets a share of the items for each slot. Their order is kept."""
        shares = even_runs(items, [1] * len(items), self.slots)
        return [result for results in self.map(work, shares) for result in results]


@dataclass(frozen=True)
class _Member:
    """What has been found of one of the sample. It holds no data, so it can pass between tasks."""

    customer: Customer
    outliers: Sequence[date]
    channels: list[Channel]
    fleet_events: Sequence[date] = ()

    def history(self, history_of: Callable[[Customer], CustomerHistory]) -> CustomerHistory:
        return replace(history_of(self.customer), outliers=self.outliers, fleet_events=self.fleet_events)


def learn_fleet(keys: ModelKeys, customers: list[Customer], histories: Histories, last: date, tasks: Tasks) -> Fleet:
    members: list[_Member] = tasks.over_shares(partial(_screened, histories), customers)
    outliers = Counter(day for member in members for day in member.outliers)
    events = sorted(day for day in outliers if outliers[day] >= max(_EVENT_SHARE * len(members), _EVENT_CUSTOMERS))
    members = [replace(member, fleet_events=events) for member in members]
    samples, scales = defaultdict[str, list[_Member]](list), defaultdict[str, list[list[float]]](list)
    for member, tails in tasks.over_shares(partial(_tail_scales, histories), members):
        for channel in (each for each in member.channels if not each.demand_size):
            samples[channel.key].append(replace(member, channels=[channel]))
        for key, scale in tails.items():
            scales[key].append(scale)
    pools = dict(zip(samples, tasks.map(partial(_pool, keys, histories), list(samples.values())), strict=True))
    tail_scales = {key: np.median(seen, axis=0).tolist() for key, seen in scales.items()}
    return Fleet(trained_through=last, customers=len(customers), events=events, pools=pools, tail_scales=tail_scales)


def _screened(histories: Histories, customers: Sequence[Customer]) -> list[_Member]:
    history_of = histories(customers, False)

    def member(customer: Customer) -> _Member:
        history, channels = screen(history_of(customer), Fleet())
        return _Member(customer, history.outliers, channels)

    return list(each_that_works(member, customers))


def _tail_scales(histories: Histories, members: Sequence[_Member]) -> list[tuple[_Member, dict[str, list[float]]]]:
    history_of = histories([member.customer for member in members], True)

    def with_scales(member: _Member) -> tuple[_Member, dict[str, list[float]]]:
        history = member.history(history_of)
        forecasts = [with_scan(history, Fleet(), with_baseline(history, each)) for each in member.channels]
        statistics = fit_detectors(CustomerForecasts(history, forecasts), Fleet())[1]
        if not all(np.isfinite(each.tails.scale).all() for each in statistics):
            raise ValueError("its values are too large or too small to learn from")
        return member, {each.key: each.tails.scale for each in statistics}

    return list(each_that_works(with_scales, members))


def _pool(keys: ModelKeys, histories: Histories, members: Sequence[_Member]) -> Pool:
    """Each member has just the channel that this pool is for."""
    history_of = histories([member.customer for member in members], False)
    sample = list(each_that_works(lambda each: each.channels[0].training_inputs(each.history(history_of)), members))
    if members[0].channels[0].aspect == "value":
        return learn_pool(sample, keys).pool
    return Pool(latest=Prior(effects=common_effects(list(each_that_works(remainder, sample)))))

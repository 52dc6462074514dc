"""What a sample of customers teaches about all: pooled models, candidates worth trying, calendar effects and tails."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from offkilter import tuning
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.state import Fleet, failure
from offkilter.anomaly.training.candidates import all_candidates, can_learn, screen, training_data
from offkilter.anomaly.training.model_selection import fit_detectors, refit
from offkilter.series.batch import Customer
from offkilter.series.forecasting import boosting

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

_FULL_SEARCHES, _SHORTLIST = 4, 3  # series that try the whole grid, and candidates that the rest try: both cost time
_RANK_OFFSET = 1  # of reciprocal rank fusion: small, so that winning one search counts for much
_POOLED_ROWS = 40_000  # at most, which bounds the cost
_POOLED_CUSTOMERS = 3  # at least, or the pooled model would be one customer's own
_POOLED_BUCKETS = 40  # with events: enough to show sparse customers the hours in which the fleet trades
_POOLED = {"num_leaves": 12, "learning_rate": 0.15, "min_child_samples": 200, "n_estimators": 60}
_EVENT_SHARE, _EVENT_CUSTOMERS = 0.25, 4  # unusual on the same day, at least, for it to be an event of the fleet
_COMMON_SHARE, _COMMON_CUSTOMERS = 0.15, 2  # that have a calendar effect, at least, for it to be the fleet's


@dataclass(frozen=True)
class _Contribution:
    """What one customer adds, by key."""

    examples: dict[str, boosting.Examples]
    scales: dict[str, list[float]]
    effects: dict[str, dict[str, float]]


def learn_fleet(
    pipeline: AnomalyPipeline, customers: list[Customer], history_of: Callable[[Customer], CustomerHistory], last: date
) -> Fleet:
    """A customer that can not be learnt from is left out. Its own training will fail the same way, and say why."""
    screened = list(_each_that_works(lambda customer: screen(history_of(customer), Fleet()), customers))
    outliers = Counter(day for history, _ in screened for day in history.outliers)
    events = sorted(day for day in outliers if outliers[day] >= max(_EVENT_SHARE * len(screened), _EVENT_CUSTOMERS))
    parts = list(_each_that_works(lambda each: _contribution(*each, events), screened))
    shortlists, pooled = {}, {}
    for key, examples in _by_key(part.examples for part in parts).items():
        if shortlist := _shortlist(pipeline, [each for each in examples if can_learn(each)]):
            shortlists[key] = shortlist
        pool = boosting.pool(examples, _POOLED_ROWS)
        if len(examples) >= _POOLED_CUSTOMERS and can_learn(pool, _POOLED_BUCKETS):
            for model in _each_that_works(lambda each: each.fit(each.search([_POOLED], folds=1)[0].params), [pool]):
                pooled[key] = model
    scales = {key: np.median(seen, axis=0).tolist() for key, seen in _by_key(part.scales for part in parts).items()}
    effects = {key: _common(seen) for key, seen in _by_key(part.effects for part in parts).items()}
    fleet = Fleet(trained_through=last, customers=len(customers), events=events, effects=effects, tail_scales=scales)
    return fleet.changed(pooled=pooled, shortlist=shortlists)


def _each_that_works(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    for item in items:
        try:
            with np.errstate(over="raise"):
                result = work(item)
            yield result
        except Exception as error:
            log.warning("The fleet's training goes on without one of its parts. %s", failure(error))


def _contribution(history: CustomerHistory, channels: list[Channel], events: list[date]) -> _Contribution:
    history = replace(history, fleet_events=events)
    examples = {each.key: training_data(history, each)[2] for each in channels if each.aspect == "value"}
    forecasts = CustomerForecasts(history, [refit(history, Fleet(), each, 0.0) for each in channels])
    scales = {each.key: each.tails.scale for each in fit_detectors(forecasts, Fleet())[1]}
    effects = {each.key: each.baseline.effects for each in channels}
    figures = [*chain(*scales.values()), *chain(*(each.values() for each in effects.values()))]
    if not (np.isfinite(figures).all() and all(each.finite for each in examples.values())):
        raise ValueError("its values are too large or too small to learn from")
    return _Contribution(examples, scales, effects)


def _by_key(dictionaries: Iterable[dict[str, Item]]) -> dict[str, list[Item]]:
    found = defaultdict(list)
    for key, value in chain.from_iterable(each.items() for each in dictionaries):
        found[key].append(value)
    return found


def _common(effects: list[dict[str, float]]) -> dict[str, float]:
    least = max(_COMMON_SHARE * len(effects), _COMMON_CUSTOMERS)
    return {name: float(np.median(seen)) for name, seen in sorted(_by_key(effects).items()) if len(seen) >= least}


def _shortlist(pipeline: AnomalyPipeline, examples: list[boosting.Examples]) -> list[tuning.Params]:
    """By reciprocal rank fusion of a few full searches."""
    candidates, folds = all_candidates(pipeline), pipeline.model.folds
    if len(candidates) <= _SHORTLIST:
        return []
    points = np.zeros(len(candidates))
    for trials in islice(_each_that_works(lambda each: each.search(candidates, folds), examples), _FULL_SEARCHES):
        for place, trial in enumerate(trials, 1):
            points[candidates.index(trial.candidate)] += 1 / (place + _RANK_OFFSET)
    return [candidates[index] for index in np.argsort(-points, kind="stable")[:_SHORTLIST]] if points.any() else []

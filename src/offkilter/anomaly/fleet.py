"""What a sample of customers teaches about all: pooled models, candidates worth trying, occasions and tails."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from offkilter import tuning
from offkilter.anomaly import boosting
from offkilter.anomaly.batch import Customer
from offkilter.anomaly.case import Case
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.evaluation import watch_channel, watch_dimensions
from offkilter.anomaly.state import CustomerState, Fleet, failure
from offkilter.anomaly.training import Study, all_candidates, can_learn, held_out_from

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

_RACES = 4  # series of each metric that try the whole grid
_SHORTLIST = 3
_POOLED_ROWS, _POOLED_CUSTOMERS = 40_000, 3
_POOLED_BUCKETS = 40  # with events: enough to show sparse customers the hours in which the fleet trades
_POOLED = {"num_leaves": 12, "learning_rate": 0.15, "min_child_samples": 200, "n_estimators": 60}
_EVENT_SHARE, _EVENT_CUSTOMERS = 0.25, 4  # unusual on the same day, at least, for it to be an event of the fleet
_COMMON_SHARE = 0.15  # of customers, from which an occasion is the fleet's


@dataclass(frozen=True)
class _Sample:
    """What one customer adds, by `Channel.key`."""

    examples: dict[str, boosting.Examples]
    scales: dict[str, list[float]]
    effects: dict[str, dict[str, float]]


def learn_fleet(
    pipeline: AnomalyPipeline, customers: list[Customer], case_of: Callable[[Customer, Fleet], Case], last_day: date
) -> Fleet:
    """A customer that can not be studied is left out. Its own training will fail the same way, and say why."""
    fleet = Fleet(trained_through=last_day, customers=len(customers))
    studies = _each_that_works(lambda customer: Study.of(case_of(customer, fleet), fleet), customers)
    fleet.events = _events(studies)
    samples = _each_that_works(partial(_sample, fleet), studies)
    scales = _by_key(sample.scales for sample in samples)
    fleet.tail_scales = {key: np.median(seen, axis=0).tolist() for key, seen in scales.items()}
    fleet.effects = {key: _common(seen) for key, seen in _by_key(sample.effects for sample in samples).items()}
    for key, parts in _by_key(sample.examples for sample in samples).items():
        if shortlist := _shortlist(pipeline, [part for part in parts if can_learn(part)]):
            fleet.shortlist[key] = shortlist
        if len(parts) >= _POOLED_CUSTOMERS and can_learn(pooled := boosting.pool(parts, _POOLED_ROWS), _POOLED_BUCKETS):
            for model in _each_that_works(_pooled_model, [pooled]):
                fleet.pooled[key] = model
    return fleet


def _each_that_works(work: Callable[[Item], Result], items: Iterable[Item], most: int | None = None) -> list[Result]:
    results: list[Result] = []
    for item in items:
        try:
            with np.errstate(over="raise"):
                results.append(work(item))
        except Exception as error:
            log.warning("The fleet's training goes on without one of its parts. %s", failure(error))
        if len(results) == most:
            break
    return results


def _sample(fleet: Fleet, study: Study) -> _Sample:
    case, sample = study.case, _Sample({}, {}, {})
    case.set_aside(fleet.events)
    for channel in study.channels:
        if channel.aspect == "value":
            series, fitted = study.fit(channel)
            scale = boosting.scale_of(series, fitted)
            sample.examples[channel.key] = boosting.examples(series, case.days, fitted, scale, held_out_from(case))
        sample.scales[channel.key] = watch_channel(case, fleet, channel, 0.0).tails.scale
        sample.effects[channel.key] = channel.baseline.effects
    for record in watch_dimensions(case, fleet, study.channels, CustomerState(outliers=[], lessons="")):
        sample.scales[record.key] = record.tails.scale
    figures = [*chain(*sample.scales.values()), *chain(*(each.values() for each in sample.effects.values()))]
    if not (np.isfinite(figures).all() and all(each.finite for each in sample.examples.values())):
        raise ValueError("its values are too large or too small to learn from")
    return sample


def _by_key(samples: Iterable[dict[str, Item]]) -> dict[str, list[Item]]:
    found = defaultdict(list)
    for sample in samples:
        for key, value in sample.items():
            found[key].append(value)
    return found


def _pooled_model(pooled: boosting.Examples) -> str:
    data = pooled.binned()
    params = tuning.search_lightgbm(data, pooled.folds(1), [_POOLED], pooled.objective)[0].params
    return tuning.fit(data, pooled.objective | params).model_to_string()


def _events(studies: list[Study]) -> list[date]:
    counts = Counter(study.case.grid.day(row) for study in studies for row in np.flatnonzero(study.outliers))
    return sorted(day for day, count in counts.items() if count >= max(_EVENT_SHARE * len(studies), _EVENT_CUSTOMERS))


def _common(effects: list[dict[str, float]]) -> dict[str, float]:
    counts = Counter(occasion for each in effects for occasion in each)
    return {
        occasion: float(np.median([each[occasion] for each in effects if occasion in each]))
        for occasion, count in sorted(counts.items())
        if count >= max(_COMMON_SHARE * len(effects), 2)
    }


def _shortlist(pipeline: AnomalyPipeline, racers: list[boosting.Examples]) -> list[tuning.Params]:
    entrants = all_candidates(pipeline)
    if len(entrants) <= _SHORTLIST:
        return []

    def race(examples: boosting.Examples) -> list[tuning.Trial]:
        return tuning.search_lightgbm(
            examples.binned(), examples.folds(pipeline.model.folds), entrants, examples.objective
        )

    points = np.zeros(len(entrants))
    for trials in _each_that_works(race, racers, _RACES):
        for place, trial in enumerate(trials):
            points[entrants.index(trial.candidate)] += 1 / (place + 2)
    return [entrants[index] for index in np.argsort(-points, kind="stable")[:_SHORTLIST]] if points.any() else []

"""What a sample of customers teaches about all: pooled models, candidates worth trying, occasions and tails."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date

import numpy as np

from offkilter import search
from offkilter.anomaly import boosting
from offkilter.anomaly.batch import Customer
from offkilter.anomaly.case import Case
from offkilter.anomaly.evaluation import watch_channel, watch_dimensions
from offkilter.anomaly.state import CustomerState, Fleet
from offkilter.anomaly.training import Study, all_candidates, can_learn, held_out_from
from offkilter.pipeline.anomaly import AnomalyPipeline

_RACES = 4  # series of each metric that try the whole grid
_SHORTLIST = 3
_POOLED_ROWS, _POOLED_CUSTOMERS = 40_000, 3
_POOLED_BUCKETS = 40  # with events: enough to show sparse customers the hours in which the fleet trades
_POOLED = {"num_leaves": 12, "learning_rate": 0.15, "min_child_samples": 200, "n_estimators": 60}
_EVENT_SHARE, _EVENT_CUSTOMERS = 0.25, 4  # unusual on the same day, at least, for it to be an event of the fleet
_COMMON_SHARE = 0.15  # of customers, from which an occasion is the fleet's


def learn_fleet(
    pipeline: AnomalyPipeline, customers: list[Customer], case_of: Callable[[Customer, Fleet], Case], last_day: date
) -> Fleet:
    fleet = Fleet(trained_through=last_day, customers=len(customers))
    studies = []
    for customer in customers:
        with suppress(Exception), np.errstate(over="raise"):  # its own training will fail the same way, and say why
            studies.append(Study.of(case_of(customer, fleet), fleet))
    fleet.events = _events(studies)
    examples: dict[str, list[boosting.Examples]] = defaultdict(list)
    effects: dict[str, list[dict[str, float]]] = defaultdict(list)
    scales: dict[str, list[list[float]]] = defaultdict(list)
    for study in studies:
        case = study.case
        case.set_aside(fleet.events)
        with suppress(Exception):
            for channel in study.channels:
                if channel.aspect == "value":
                    series, fitted = study.fit(channel)
                    scale = boosting.scale_of(series, fitted)
                    found = boosting.examples(series, case.days, fitted, scale, held_out_from(case))
                    examples[channel.key] += [found] if np.isfinite(scale) else []
                scales[channel.key].append(watch_channel(case, fleet, channel, 0.0).tails.scale)
                effects[channel.key].append(channel.baseline.effects)
            for record in watch_dimensions(case, fleet, study.channels, CustomerState(outliers=[], lessons="")):
                scales[record.key].append(record.tails.scale)
    fleet.tail_scales = {key: np.nanmedian(seen, axis=0).tolist() for key, seen in scales.items()}
    fleet.effects = {key: _common(seen) for key, seen in effects.items()}
    for key, parts in examples.items():
        if shortlist := _shortlist(pipeline, [part for part in parts if can_learn(part)][:_RACES]):
            fleet.shortlist[key] = shortlist
        if len(parts) >= _POOLED_CUSTOMERS and can_learn(pooled := boosting.pool(parts, _POOLED_ROWS), _POOLED_BUCKETS):
            data = pooled.binned()
            params = search.race(data, pooled.folds(1), [_POOLED], pooled.objective)[0].params
            fleet.pooled[key] = search.fit(data, pooled.objective | params).model_to_string()
    return fleet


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


def _shortlist(pipeline: AnomalyPipeline, racers: list[boosting.Examples]) -> list[search.Params]:
    entrants = all_candidates(pipeline)
    if not racers or len(entrants) <= _SHORTLIST:
        return []
    points = np.zeros(len(entrants))
    for examples in racers:
        trials = search.race(examples.binned(), examples.folds(pipeline.model.folds), entrants, examples.objective)
        for place, trial in enumerate(trials):
            points[entrants.index(trial.candidate)] += 1 / (place + 2)
    return [entrants[index] for index in np.argsort(-points, kind="stable")[:_SHORTLIST]]

"""Fits a customer's baselines and its own LightGBM, leaving its last days out for `evaluation`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from offkilter import tuning
from offkilter.anomaly import boosting
from offkilter.anomaly.baseline import WEEK, Baseline, Forecast, find_effects, forecast
from offkilter.anomaly.case import Case
from offkilter.anomaly.checks import fit_watch, outlying
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.memory import Row
from offkilter.anomaly.state import FAILED, LIGHTGBM, SEASONAL, Channel, CustomerState, Fleet, MetricState, state_of
from offkilter.anomaly.timeline import Series

_HELD_OUT_WEEKS = 4  # at most; a fifth of a short history
_NOISE_DAYS = 182
# Below these, a model of its own has too little to learn from.
_OWN_MODEL_DAYS, _OWN_MODEL_BUCKETS = 14, 100
_SEARCH_EVERY = timedelta(weeks=12)  # in between, the last winner is refitted


def held_out_from(case: Case) -> int:
    """The first row of the held-out days. They are whole weeks, so that each weekday counts alike."""
    days = case.timeline.today + 1
    return max(days - WEEK * min(max(days // (5 * WEEK), 1), _HELD_OUT_WEEKS), 0)


def reference_days(case: Case) -> np.ndarray:
    """The days from which what is usual is learnt, with the incidents that nobody has confirmed."""
    days = case.timeline.today + 1
    # Early forecasts rest on one or two weeks, and overstate the noise. A short history can not spare them.
    first = max(days - _NOISE_DAYS, 2 * WEEK if days >= 6 * WEEK else min(WEEK, days // 3))
    return (np.arange(days) >= first) & ~case.days.holiday & case.precedents


@dataclass
class Study:
    """A customer's channels with their occasions found, and its outliers hidden."""

    case: Case
    channels: list[Channel]
    outliers: np.ndarray

    @classmethod
    def of(cls, case: Case, fleet: Fleet) -> Study:
        channels, reference = case.channels(), reference_days(case)
        outliers = np.zeros(len(reference), bool)
        for channel in (channel for channel in channels if not channel.lump):
            series = case.series(channel)
            # Unconfirmed incidents stay in: a month's end that was reported twice has to be learnt.
            seen = series.without(case.excused)
            if channel.aspect != "size":
                channel.baseline = Baseline(effects=find_effects(seen, case.days, fleet.effects.get(channel.key, {})))
            rough = forecast(series.without(case.hidden), case.days, channel.baseline)
            outlook = case.outlook(channel, rough, rough.expected, np.zeros_like(reference))
            watch, deviations = fit_watch(series, outlook, reference & ~case.hidden, reference, None)
            outliers |= outlying(watch, deviations)
        outliers[:WEEK] = False
        case.hide([case.grid.day(row) for row in np.flatnonzero(outliers)])
        return cls(case, channels, outliers)

    def fit(self, channel: Channel) -> tuple[Series, Forecast]:
        """Sets the channel's baseline from the days before the held-out ones."""
        series = self.case.series(channel).without(self.case.hidden)
        return series, channel.fit(series, self.case.days, max(held_out_from(self.case), 1))


def all_candidates(pipeline: AnomalyPipeline) -> list[tuning.Params]:
    return tuning.candidates(pipeline.model.grid or boosting.DEFAULT_GRID)


def can_learn(examples: boosting.Examples, buckets: int = _OWN_MODEL_BUCKETS) -> bool:
    telling = examples.telling
    return len(np.unique(examples.day[telling])) >= _OWN_MODEL_DAYS and telling.sum() >= buckets


def train_customer(case: Case, fleet: Fleet, current: dict[str, Row]) -> list[Row]:
    study, pipeline, last = Study.of(case, fleet), case.timeline.pipeline, case.grid.day(case.timeline.today)
    outliers = [case.grid.day(row) for row in np.flatnonzero(study.outliers)]
    rows: list[Row] = []
    for metric in pipeline.metrics:
        channels = [channel for channel in study.channels if channel.metric == metric]
        series, fitted = study.fit(channels[0])
        state = MetricState(channels=channels, scale=boosting.scale_of(series, fitted))
        state.customer = None if rows else CustomerState(outliers=outliers, lessons=case.memory.lessons)
        row: Row = {"customer": case.timeline.customer.id, "metric": metric, "type": SEASONAL, "trained_through": last}
        examples = boosting.examples(series, case.days, fitted, state.scale, held_out_from(case))
        if can_learn(examples) and not channels[0].lump:
            data = examples.binned()
            before = state_of(current[metric]) if metric in current and current[metric]["type"] != FAILED else None
            if before and before.params and before.searched and _still_good(last - before.searched, study):
                state.params, state.searched = before.params, before.searched
            else:
                entrants = fleet.shortlist.get(channels[0].key) or all_candidates(pipeline)
                trials = tuning.search_lightgbm(
                    data, examples.folds(pipeline.model.folds), entrants, examples.objective
                )
                state.params, state.searched = trials[0].params, last
            booster = tuning.fit(data, examples.objective | state.params).model_to_string()
            row |= {"type": LIGHTGBM, "params": json.dumps(state.params), "booster": booster}
        rows.append(row | {"state": state.model_dump_json()})
    return rows


def _still_good(age: timedelta, study: Study) -> bool:
    """Whether the last search saw much the same history."""
    return timedelta(0) < age < min(_SEARCH_EVERY, timedelta(days=study.case.timeline.today) / 3)

"""Fits a customer's baselines and its own LightGBM, leaving its last days out for model selection."""

import json
from dataclasses import replace
from datetime import timedelta

import numpy as np

from offkilter import tuning
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.history.channels import Channel, find_channels
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import forecast_band
from offkilter.anomaly.significance.scan import fit_scan
from offkilter.anomaly.state import FAILED, LIGHTGBM, SEASONAL, CustomerState, Fleet, MetricState, state_of
from offkilter.series.batch import Row
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.baseline import Baseline, find_effects, forecast
from offkilter.series.forecasting.matrices import WEEK

_OWN_MODEL_DAYS, _OWN_MODEL_BUCKETS = 14, 100  # below these, a model of its own has too little to learn from
# The last search's winner is refitted for this long, or for a third of the history: it saw much the same days.
_SEARCH_EVERY, _SEARCH_PART = timedelta(weeks=12), 3


def screen(history: CustomerHistory, fleet: Fleet) -> tuple[CustomerHistory, list[Channel]]:
    """A rough first pass: the history with its outliers hidden, and the channels with their calendar effects."""
    channels, reference, hidden = find_channels(history), history.reference, history.hidden
    outliers = np.zeros_like(reference)
    for place, channel in enumerate(channels):
        if channel.demand_size:
            continue
        series = channel.series(history)
        if channel.aspect != "size":
            # Unconfirmed incidents stay in: a month's end that was reported twice has to be learnt.
            effects = find_effects(series.without(history.excused), history.days, fleet.effects.get(channel.key, {}))
            channels[place] = channel = channel.changed(baseline=Baseline(effects=effects))
        rough = forecast(series.without(hidden), history.days, channel.baseline)
        band = forecast_band(history, channel, rough, rough.expected, np.zeros_like(reference))
        scan, deviations = fit_scan(series, band, reference & ~hidden, reference)
        outliers |= scan.outliers(deviations)
    days = [history.timeline.grid.day(row) for row in np.flatnonzero(outliers) if row >= WEEK]
    return replace(history, outliers=days), channels


def training_data(history: CustomerHistory, channel: Channel) -> tuple[Channel, float, boosting.Examples]:
    """The channel with a baseline, its scale, and what LightGBM learns from: all from before the held-out days."""
    series = channel.series(history).without(history.hidden)
    channel, fitted = channel.fitted(series, history.days, max(history.held_out_from, 1))
    scale = boosting.scale_of(series, fitted)
    return channel, scale, boosting.examples(series, history.days, fitted, scale, history.held_out_from)


def all_candidates(pipeline: AnomalyPipeline) -> list[tuning.Params]:
    return tuning.candidates(pipeline.model.grid or boosting.DEFAULT_GRID)


def can_learn(examples: boosting.Examples, buckets: int = _OWN_MODEL_BUCKETS) -> bool:
    return len(np.unique(examples.day[examples.nonzero])) >= _OWN_MODEL_DAYS and examples.nonzero.sum() >= buckets


def train_customer(history: CustomerHistory, fleet: Fleet, current: dict[str, Row]) -> list[Row]:
    (history, channels), timeline = screen(history, fleet), history.timeline
    pipeline, last = timeline.pipeline, timeline.last
    search_every = min(_SEARCH_EVERY, timedelta(days=timeline.today) / _SEARCH_PART)
    customer = CustomerState(outliers=list(history.outliers), memory_digest=history.memory.digest)
    rows: list[Row] = []
    for metric in pipeline.metrics:
        value, *others = (channel for channel in channels if channel.metric == metric)
        value, scale, examples = training_data(history, value)
        state = MetricState(channels=[value, *others], scale=scale, customer=None if rows else customer)
        row: Row = {"customer": timeline.customer.id, "metric": metric, "type": SEASONAL, "trained_through": last}
        if can_learn(examples) and not value.demand_size:
            old = state_of(current[metric]) if metric in current and current[metric]["type"] != FAILED else None
            if old and old.params and old.searched and timedelta(0) < last - old.searched < search_every:
                params, searched = old.params, old.searched
            else:
                candidates = fleet.shortlist.get(value.key) or all_candidates(pipeline)
                params, searched = examples.search(candidates, pipeline.model.folds)[0].params, last
            state = state.changed(params=params, searched=searched)
            row |= {"type": LIGHTGBM, "params": json.dumps(params), "booster": examples.fit(params)}
        rows.append(row | {"state": state.to_json()})
    return rows

"""Fits a customer's models: each metric's value with trees, and the other channels with a baseline."""

from dataclasses import replace

import numpy as np

from offkilter.anomaly.history.channels import Channel, find_channels
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import forecast_band
from offkilter.anomaly.history.precedents import find_precedents
from offkilter.anomaly.history.screening import upsets
from offkilter.anomaly.significance.scan import fit_scan
from offkilter.anomaly.state import CustomerState, Fleet, MetricState, state_of
from offkilter.series.batch import Row
from offkilter.series.forecasting.baseline import INTERMITTENT, Baseline, adjusted, fit_baseline, rough_forecast
from offkilter.series.forecasting.effects import fit_effects
from offkilter.series.forecasting.matrices import WEEK
from offkilter.series.forecasting.training import SEASONAL, described, train
from offkilter.series.training import FAILED


def screen(history: CustomerHistory, fleet: Fleet) -> tuple[CustomerHistory, list[Channel]]:
    """A rough first pass: the history with its outliers hidden, and the channels with their known effects."""
    channels, reference, hidden = find_channels(history), history.reference, history.hidden
    outliers = np.zeros_like(reference)
    for place, channel in enumerate(channels):
        if channel.demand_size:
            channels[place] = channel.changed(baseline=INTERMITTENT)
            continue
        inputs = channel.training_inputs(history)
        effects, calendar = fit_effects(inputs, fleet.pool(channel).latest.effects)
        baseline = Baseline(effects={} if channel.aspect == "size" else calendar)
        precedents = find_precedents(inputs.longer or inputs, effects.yearly)
        channels[place] = channel = channel.changed(effects=effects, baseline=baseline, precedents=precedents)
        series = channel.series(history)
        plain = adjusted(series.without(history.absent | history.days.holiday), history.days, baseline.effects)[0]
        lone, lasting = upsets(plain, history.days)
        past = series.without(hidden | lone | lasting)
        rough = rough_forecast(past, history.days, baseline.effects)
        band = forecast_band(history, channel, past, rough, rough.expected, np.zeros_like(reference))
        scan, deviations = fit_scan(series, band, reference & past.weights.any(axis=1), reference & ~lasting)
        # The first week's forecasts are guesses.
        outliers |= lasting | np.where(np.arange(len(lone)) < WEEK, lone, scan.outliers(deviations))
    days = [history.timeline.grid.day(row) for row in np.flatnonzero(outliers)]
    return replace(history, outliers=days), channels


def with_baseline(history: CustomerHistory, channel: Channel) -> Channel:
    if channel.demand_size:
        return channel
    series = channel.series(history).without(history.hidden)
    return channel.changed(baseline=fit_baseline(series, history.days, channel.baseline)[0])


def train_customer(history: CustomerHistory, fleet: Fleet, current: dict[str, Row]) -> list[Row]:
    (history, channels), timeline = screen(history, fleet), history.timeline
    customer = CustomerState(outliers=list(history.outliers), memory_digest=history.memory.digest)
    rows: list[Row] = []
    for metric in timeline.pipeline.metrics:
        value, *others = (channel for channel in channels if channel.metric == metric)
        if value.demand_size:
            row = described(value) | {"type": SEASONAL, "reason": "Its demand is intermittent, and shows no more."}
        else:
            had_one = metric in current and current[metric]["type"] != FAILED
            old = state_of(current[metric]).channels[0] if had_one else None
            trained = train(value.training_inputs(history), fleet.pool(value), timeline.pipeline.model, old, value)
            row, value = trained.row, value.with_model(trained.latest.model)
        fitted = [value, *(with_baseline(history, each) for each in others)]
        state = MetricState(channels=fitted, customer=None if rows else customer).to_json()
        keys = {"customer": timeline.customer.id, "metric": metric, "trained_through": timeline.last}
        rows.append(row | keys | {"state": state})
    return rows

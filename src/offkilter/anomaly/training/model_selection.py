"""Selects each metric's model on the held-out days, and fits the detectors to its errors."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from offkilter.anomaly.batch import BREAKDOWN_DAYS
from offkilter.anomaly.detectors import detectors
from offkilter.anomaly.detectors.interface import Statistics, corrected
from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import ChannelForecast, CustomerForecasts, forecast_band
from offkilter.anomaly.significance.scan import fit_scan
from offkilter.anomaly.state import LIGHTGBM, POOLED, SEASONAL, Fleet, MetricState, state_of
from offkilter.series.batch import Row
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.baseline import COMPONENTS, Baseline, forecast
from offkilter.series.forecasting.matrices import weighted_mean

_NAMES = {SEASONAL: "The seasonal baseline", POOLED: "The fleet's pooled model", LIGHTGBM: "Its own LightGBM"}


def evaluate_customer(
    history: CustomerHistory, fleet: Fleet, current: dict[str, Row], trained: dict[str, Row]
) -> list[Row]:
    timeline, rows, forecasts = history.timeline, [], []
    states = {metric: state_of(trained[metric]) for metric in timeline.pipeline.metrics}
    first = next(iter(states))
    customer = states[first].customer
    assert customer is not None
    history = replace(history, outliers=customer.outliers)
    for metric, state in states.items():
        row, scale, correction = _select(history, fleet, state, trained[metric], current.get(metric))
        own = [refit(history, fleet, each, correction if each.aspect == "value" else 0.0) for each in state.channels]
        states[metric] = state.changed(scale=scale, channels=[each.channel for each in own])
        rows.append(row | _published(own[0].channel.baseline) if row["type"] == SEASONAL else row)
        forecasts += own
    fitted, statistics = fit_detectors(CustomerForecasts(history, forecasts), fleet)
    maxima = np.hstack([each[-BREAKDOWN_DAYS:] for each in corrected(statistics, in_sample=True)]).max(axis=1)
    days = history.reference & (np.bincount(timeline.grid.day_row, timeline.delivered) > 0)
    customer = customer.changed(daily_maxima=maxima[days[-BREAKDOWN_DAYS:]].round(1).tolist(), **fitted)
    states[first] = states[first].changed(customer=customer)
    return [row | {"state": states[row["metric"]].to_json()} for row in rows]


def _select(
    history: CustomerHistory, fleet: Fleet, state: MetricState, trained: Row, current: Row | None
) -> tuple[Row, float, np.ndarray]:
    """The best model's row and scale, and what it adds to the baseline on the held-out days."""
    channel = state.channels[0]
    series = channel.series(history).without(history.hidden)
    seasonal = forecast(series, history.days, channel.baseline)
    held = np.arange(history.held_out_from, history.timeline.today + 1)
    # In order of preference: a tie goes to the simpler model, and a retrained one need only be no worse.
    candidates: list[tuple[str, str | None, str | None, float]] = [(SEASONAL, None, None, state.scale)]
    if channel.key in fleet.pooled:
        candidates.append((POOLED, fleet.pooled[channel.key], "{}", state.scale))
    if trained["booster"]:
        candidates.append((LIGHTGBM, trained["booster"], trained["params"], state.scale))
    fresh = len(candidates)
    old = state_of(current) if current and current["type"] == LIGHTGBM else None
    if current and old and old.channels[0].count_like == channel.count_like:
        candidates.append((LIGHTGBM, current["booster"], current["params"], old.scale))
    forecasts = [
        boosting.predict(text, series, history.days, seasonal, scale, held) if text else seasonal.expected[held]
        for _, text, _, scale in candidates
    ]
    weights = series.weights[held]
    losses = [float(np.sqrt(weighted_mean((series.values[held] - each) ** 2, weights))) for each in forecasts]
    best = int(np.argmin(losses))
    kind, text, params, scale = candidates[best]
    correction = np.zeros_like(seasonal.expected)
    correction[held] = forecasts[best] - seasonal.expected[held]
    row = trained | {"type": kind, "params": params, "booster": text if kind == LIGHTGBM else None}
    row["importance"] = json.dumps(boosting.importance(text)) if text else None
    row["reason"] = f"The last {len(held)} days have no ordinary values to compare models on."
    if weights.any():
        name = "The current LightGBM was kept: it" if best == fresh else _NAMES[kind]
        row["reason"] = f"{name} did best on the last {len(held)} days."
        row["holdout_loss"], row["baseline_loss"] = losses[best], losses[0]
    return row, scale, correction


def _published(baseline: Baseline) -> Row:
    blend = {name: round(share, 3) for name, share in zip(COMPONENTS, baseline.blend, strict=True) if round(share, 3)}
    importance = {f"mean of {name}": share for name, share in blend.items()}
    return {"params": json.dumps(baseline.model_dump() | {"blend": blend}), "importance": json.dumps(importance)}


def refit(history: CustomerHistory, fleet: Fleet, channel: Channel, correction: np.ndarray | float) -> ChannelForecast:
    """Fits the channel's baseline to all days, and its scan to the errors.

    LightGBM's errors on the days that it was fitted to would flatter it, so there the baseline's stand in.
    """
    series, prior = channel.series(history), fleet.tail_scales.get(channel.key)
    channel, fitted = channel.fitted(series.without(history.hidden), history.days)
    band = forecast_band(history, channel, fitted, fitted.expected + correction, ~history.hidden)
    scan, deviations = fit_scan(series, band, history.ordinary, history.reference, prior, channel.demand_size)
    return ChannelForecast(channel.changed(scan=scan), scan, series, band, deviations[-BREAKDOWN_DAYS:])


def fit_detectors(customer: CustomerForecasts, fleet: Fleet) -> tuple[dict[str, Any], list[Statistics]]:
    """The states to store, and what all the tests showed on past days."""
    fitted = {name: detector.fit(customer, fleet.tail_scales) for name, detector in detectors().items()}
    states = {name: state for name, (state, _) in fitted.items() if state is not None}
    return states, [each for _, statistics in fitted.values() for each in statistics]

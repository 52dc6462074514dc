"""Fits the detectors to the errors of a customer's models."""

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
from offkilter.anomaly.state import Fleet, state_of
from offkilter.series.batch import Row
from offkilter.series.forecasting.baseline import forecast


def evaluate_customer(history: CustomerHistory, fleet: Fleet, _current: object, trained: dict[str, Row]) -> list[Row]:
    timeline, forecasts = history.timeline, []
    states = {metric: state_of(trained[metric]) for metric in timeline.pipeline.metrics}
    first = next(iter(states))
    customer = states[first].customer
    assert customer is not None
    history = replace(history, outliers=customer.outliers)
    for metric, state in states.items():
        own = [with_scan(history, fleet, each) for each in state.channels]
        states[metric] = state.changed(channels=[each.channel for each in own])
        forecasts += own
    fitted, statistics = fit_detectors(CustomerForecasts(history, forecasts), fleet)
    maxima = np.full(min(timeline.today + 1, BREAKDOWN_DAYS), -np.inf)
    for nats in corrected(statistics, in_sample=True):
        maxima[-len(nats) :] = np.maximum(maxima[-len(nats) :], nats[-BREAKDOWN_DAYS:].max(axis=1))
    days = history.reference & (np.bincount(timeline.grid.day_row, timeline.delivered) > 0)
    customer = customer.changed(daily_maxima=maxima[days[-BREAKDOWN_DAYS:]].round(1).tolist(), **fitted)
    states[first] = states[first].changed(customer=customer)
    return [trained[metric] | {"state": state.to_json()} for metric, state in states.items()]


def with_scan(history: CustomerHistory, fleet: Fleet, channel: Channel) -> ChannelForecast:
    """LightGBM's errors on the days that it was fitted to would flatter it, so the baseline's stand in."""
    series, prior = channel.series(history), fleet.tail_scales.get(channel.key)
    past = series.without(history.hidden)
    fitted = forecast(past, history.days, channel.baseline)
    band = forecast_band(history, channel, past, fitted, fitted.expected, history.steady)
    scan, deviations = fit_scan(series, band, history.ordinary, history.reference, prior, channel.demand_size)
    return ChannelForecast(channel.changed(scan=scan), scan, series, band, deviations[-BREAKDOWN_DAYS:])


def fit_detectors(customer: CustomerForecasts, fleet: Fleet) -> tuple[dict[str, Any], list[Statistics]]:
    """The states to store, and what all the tests showed on past days."""
    fitted = {name: detector.fit(customer, fleet.tail_scales) for name, detector in detectors().items()}
    states = {name: state for name, (state, _) in fitted.items() if state is not None}
    return states, [each for _, statistics in fitted.values() for each in statistics]

"""Picks each metric's model on the held-out days, and learns what ordinary errors look like."""

import json
from dataclasses import dataclass

import numpy as np

from offkilter.anomaly import boosting
from offkilter.anomaly.baseline import VIEWS, Forecast, forecast
from offkilter.anomaly.batch import BREAKDOWN_DAYS
from offkilter.anomaly.calibration import Rarity, shared_out
from offkilter.anomaly.case import Case
from offkilter.anomaly.checks import fit_watch
from offkilter.anomaly.incidents.memory import Row
from offkilter.anomaly.mix import MIX_HANDICAPS, fit_mix, shares
from offkilter.anomaly.prices import PRICE_HANDICAPS, fit_prices, prices
from offkilter.anomaly.state import (
    LIGHTGBM,
    POOLED,
    SEASONAL,
    Channel,
    CustomerState,
    Fleet,
    MetricState,
    dimension_key,
    state_of,
)
from offkilter.anomaly.tails import Tails
from offkilter.anomaly.training import held_out_from, reference_days

_NAMES = {SEASONAL: "The seasonal baseline", POOLED: "The fleet's pooled model", LIGHTGBM: "Its own LightGBM"}


@dataclass(frozen=True)
class HoldoutRecord:
    """What a watch's checks showed on past days."""

    key: str
    tails: Tails
    rarity: Rarity


def evaluate_customer(case: Case, fleet: Fleet, trained: dict[str, Row], current: dict[str, Row]) -> list[Row]:
    metrics = list(case.timeline.pipeline.metrics)
    states = [state_of(trained[metric]) for metric in metrics]
    shared = states[0].customer
    assert shared is not None
    case.hide(shared.outliers)
    rows, records = [], []
    for metric, state in zip(metrics, states, strict=True):
        row, correction = _contest(case, fleet, state, trained[metric], current.get(metric))
        rows.append(row)
        for channel in state.channels:
            records.append(watch_channel(case, fleet, channel, correction if channel.aspect == "value" else 0.0))
        if row["type"] == SEASONAL:
            baseline = state.channels[0].baseline
            blend = {view: round(share, 3) for view, share in zip(VIEWS, baseline.blend, strict=True) if share >= 5e-4}
            row["params"] = json.dumps({"blend": blend, "carry": baseline.carry, "effects": baseline.effects})
            row["importance"] = json.dumps({f"mean of {view}": share for view, share in blend.items()})
    records += watch_dimensions(case, fleet, [each for state in states for each in state.channels], shared)
    every = np.hstack(shared_out([each.rarity for each in records]))
    known = np.bincount(case.grid.cell // case.grid.shape[1], case.timeline.delivered) > 0
    days = (reference_days(case) & known)[-BREAKDOWN_DAYS:]
    shared.evidence = every[days].max(axis=1).round(1).tolist()
    return [row | {"state": state.model_dump_json()} for row, state in zip(rows, states, strict=True)]


def _contest(case: Case, fleet: Fleet, state: MetricState, trained: Row, current: Row | None) -> tuple[Row, np.ndarray]:
    """The winner's row, and what it adds to the baseline on the held-out days."""
    channel = state.channels[0]
    series = case.series(channel).without(case.hidden)
    seasonal: Forecast = forecast(series, case.days, channel.baseline)
    held = np.arange(held_out_from(case), case.timeline.today + 1)
    # In order of preference: a tie goes to the simpler model, and a retrained one need only be no worse.
    entrants: list[tuple[str, str | None, str | None, float]] = [(SEASONAL, None, None, state.scale)]
    if channel.key in fleet.pooled:
        entrants.append((POOLED, fleet.pooled[channel.key], "{}", state.scale))
    if trained["booster"]:
        entrants.append((LIGHTGBM, trained["booster"], trained["params"], state.scale))
    fresh = len(entrants)
    if current and current["type"] == LIGHTGBM and (before := state_of(current)).channels[0].flow == channel.flow:
        entrants.append((LIGHTGBM, current["booster"], current["params"], before.scale))
    forecasts = [
        boosting.predict(text, series, case.days, seasonal, scale, held) if text else seasonal.expected[held]
        for _, text, _, scale in entrants
    ]
    weights = series.weights[held]
    losses = [
        float(np.sqrt(((series.values[held] - each) ** 2 * weights).sum() / (weights.sum() or 1))) for each in forecasts
    ]
    best = int(np.argmin(losses))
    kind, text, params, state.scale = entrants[best]
    name = "The current LightGBM was kept: it" if best == fresh else _NAMES[kind]
    correction = np.zeros_like(seasonal.expected)
    correction[held] = forecasts[best] - seasonal.expected[held]
    row = trained | {
        "type": kind,
        "params": params,
        "booster": text if kind == LIGHTGBM else None,
        "importance": json.dumps(boosting.importance(text)) if text else None,
        "holdout_loss": losses[best] if weights.any() else None,
        "baseline_loss": losses[0] if weights.any() else None,
        "reason": f"{name} did best on the last {len(held)} days."
        if weights.any()
        else f"The last {len(held)} days have no ordinary values to compare models on.",
    }
    return row, correction


def watch_channel(case: Case, fleet: Fleet, channel: Channel, correction: np.ndarray | float) -> HoldoutRecord:
    """Refits the channel's baseline on all days, and sets its watch.

    LightGBM's errors on the days that it was fitted to would flatter it, so there the baseline's stand in.
    """
    series, reference = case.series(channel), reference_days(case)
    fitted = channel.fit(series.without(case.hidden), case.days)
    outlook = case.outlook(channel, fitted, fitted.expected + correction, ~case.hidden)
    channel.watch, deviations = fit_watch(
        series, outlook, reference & case.calm, reference, fleet.tail_scales.get(channel.key), channel.lump
    )
    rarity = channel.rarity(deviations[-BREAKDOWN_DAYS:], fitted=True)
    return HoldoutRecord(channel.key, channel.watch.tails, rarity)


def watch_dimensions(case: Case, fleet: Fleet, channels: list[Channel], state: CustomerState) -> list[HoldoutRecord]:
    """Sets the watches on each dimension's mix, and on the prices of its values."""
    timeline, weights, records = case.timeline, case.mix_weights(), []
    first = max(timeline.today + 1 - BREAKDOWN_DAYS, 0)
    reference = reference_days(case)[first:]
    days = reference & case.calm[first:], reference
    priced = [
        each.metric
        for each in channels
        if each.aspect == "size" and timeline.pipeline.metrics[each.metric].shape == "sum"
    ]
    for dimension in timeline.pipeline.dimensions:
        split, key = timeline.split(dimension, BREAKDOWN_DAYS), dimension_key(dimension)
        mix, deviations = fit_mix(shares(timeline, split, case.days, weights, first), *days, fleet.tail_scales.get(key))
        state.mixes[dimension], state.prices[dimension] = mix, {}
        records.append(HoldoutRecord(key, mix.tails, Rarity(mix.tails.rarity(deviations, fitted=True), MIX_HANDICAPS)))
        for metric in priced:
            key = dimension_key(dimension, metric)
            watch, deviations = fit_prices(
                prices(timeline, split, metric, weights, first), *days, fleet.tail_scales.get(key)
            )
            state.prices[dimension][metric] = watch
            records.append(
                HoldoutRecord(key, watch.tails, Rarity(watch.tails.rarity(deviations, fitted=True), PRICE_HANDICAPS))
            )
    return records

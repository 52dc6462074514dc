"""Picks each metric's model on the held-out days, and learns what ordinary errors look like."""

import json

import numpy as np

from offkilter.anomaly import boosting
from offkilter.anomaly.baseline import VIEWS, Forecast, fit_baseline, forecast
from offkilter.anomaly.calibration import day_rarity
from offkilter.anomaly.case import Case
from offkilter.anomaly.checks import fit_watch
from offkilter.anomaly.memory import Row
from offkilter.anomaly.mix import MIX_DAYS, MixWatch, fit_mix, shares
from offkilter.anomaly.state import LIGHTGBM, POOLED, SEASONAL, Channel, Fleet, MetricState, mix_key, state_of
from offkilter.anomaly.training import held_out_from, reference_days

_EVIDENCE_DAYS = 2 * MIX_DAYS
_NAMES = {SEASONAL: "The seasonal baseline", POOLED: "The fleet's pooled model", LIGHTGBM: "Its own LightGBM"}


def evaluate_customer(case: Case, fleet: Fleet, trained: dict[str, Row], current: dict[str, Row]) -> list[Row]:
    metrics = list(case.timeline.pipeline.metrics)
    states = [state_of(trained[metric]) for metric in metrics]
    shared = states[0].customer
    assert shared is not None
    case.hide(shared.outliers)
    rows, rarities = [], []
    for metric, state in zip(metrics, states, strict=True):
        row, correction = _contest(case, fleet, state, trained[metric], current.get(metric))
        rows.append(row)
        for channel in state.channels:
            rarities.append(watch_channel(case, fleet, channel, correction if channel.aspect == "value" else 0.0))
        if row["type"] == SEASONAL:
            baseline = state.channels[0].baseline
            blend = {view: round(share, 3) for view, share in zip(VIEWS, baseline.blend, strict=True) if share >= 5e-4}
            row["params"] = json.dumps({"blend": blend, "carry": baseline.carry, "effects": baseline.effects})
            row["importance"] = json.dumps({f"mean of {view}": share for view, share in blend.items()})
    for dimension in case.timeline.pipeline.dimensions:
        shared.mixes[dimension], rarity = watch_mix(case, fleet, dimension)
        rarities.append(rarity)
    every = np.hstack(rarities)
    known = np.bincount(case.grid.cell // case.grid.shape[1], case.timeline.delivered) > 0
    days = np.flatnonzero(reference_days(case) & known)[-_EVIDENCE_DAYS:]
    shared.evidence = day_rarity(every[days].max(axis=1), every.shape[1]).round(1).tolist()
    return [row | {"state": state.model_dump_json()} for row, state in zip(rows, states, strict=True)]


def _contest(case: Case, fleet: Fleet, state: MetricState, trained: Row, current: Row | None) -> tuple[Row, np.ndarray]:
    """The winner's row, and what it adds to the baseline on the held-out days."""
    channel = state.channels[0]
    series = case.series(channel).without(case.hidden)
    seasonal: Forecast = forecast(series, case.days, channel.baseline)
    held = np.arange(held_out_from(case), case.timeline.today + 1)
    # In order of preference: a tie goes to the simpler model, and a retrained one need only be no worse.
    entrants = [(SEASONAL, None, None, state.scale)]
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
    if not np.isfinite(losses).all():
        raise ValueError(f'the values of "{channel.metric}" are too large to model')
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


def watch_channel(case: Case, fleet: Fleet, channel: Channel, correction: np.ndarray | float) -> np.ndarray:
    """Refits the channel's baseline on all days, sets its watch, and gives each day's rarity by check.

    LightGBM's errors on the days that it was fitted to would flatter it, so there the baseline's stand in.
    """
    series, reference = case.series(channel), reference_days(case)
    channel.baseline, fitted = fit_baseline(series.without(case.hidden), case.days, channel.baseline.effects)
    outlook = case.outlook(channel, fitted, fitted.expected + correction, ~case.hidden)
    channel.watch, rarity = fit_watch(
        series, outlook, reference & ~case.hidden, reference, fleet.tail_scales.get(channel.key)
    )
    return rarity


def watch_mix(case: Case, fleet: Fleet, dimension: str) -> tuple[MixWatch, np.ndarray]:
    timeline = case.timeline
    first = max(timeline.today + 1 - _EVIDENCE_DAYS, 0)
    seen = shares(timeline, timeline.split(dimension), case.days, case.mix_weights(), first)
    reference = reference_days(case)[first:]
    watch, rarity = fit_mix(
        seen, reference & ~case.hidden[first:], reference, fleet.tail_scales.get(mix_key(dimension))
    )
    return watch, np.pad(rarity, ((first, 0), (0, 0)))

"""Chooses a series' model on its earlier rows, judges it on the held-out ones, and fits it again to all."""

import json
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from offkilter import tuning
from offkilter.buckets import period_start
from offkilter.series.batch import Row
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.baseline import Forecast
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import weighted_mean
from offkilter.series.forecasting.model import BaselineFit, Model, Prior, fit_without_trees, predict, trees_of
from offkilter.series.forecasting.pool import Pool, all_candidates
from offkilter.series.forecasting.smoothing import COMPONENTS, RECENT
from offkilter.series.model_keys import ModelKeys

LIGHTGBM, POOLED, SEASONAL = "lightgbm", "pooled", "seasonal"
# A search's result stands for this long, or for a third of the history: a new one would see much the same days.
_SEARCH_EVERY, _SEARCH_PART = timedelta(weeks=12), 3
_REASONS = {
    LIGHTGBM: "Its own LightGBM did better than the simpler models, by more than noise would.",
    POOLED: "The fleet's pooled LightGBM corrects its baseline. One of its own added nothing beyond noise.",
    SEASONAL: "No LightGBM did better than its seasonal baseline by more than noise would.",
}


@dataclass(frozen=True)
class HeldOut:
    """A forecast of rows that neither chose nor fitted its model."""

    inputs: Inputs  # as they were at its start
    seasonal: Forecast
    whole: Forecast


@dataclass(frozen=True)
class Trained:
    latest: BaselineFit
    earlier: BaselineFit  # from before the held-out rows
    held_out: list[HeldOut]
    row: Row  # of `models`, but for the keys and the state


def train(
    inputs: Inputs, pool: Pool, keys: ModelKeys, previous: Model | None, screened: Model | None = None
) -> Trained:
    earlier = fit_without_trees(inputs.before(inputs.held_out), pool.earlier)
    earlier, left = _chosen(earlier, pool, keys, previous)
    earlier, old_booster = _with_own_trees(earlier, left)
    trees = trees_of(earlier.model, old_booster, pool.earlier)
    held_out = [HeldOut(then, *predict(then, earlier.model, trees, steps)) for then, steps in inputs.held_out_steps()]

    latest = fit_without_trees(inputs, pool.latest, screened)
    chosen = {name: getattr(earlier.model, name) for name in ("pooled", "params", "searched")}
    latest, booster = latest.with_model(**chosen), None
    if latest.model.params:
        latest, booster = _with_own_trees(latest, latest.left_by(pool.latest.trees if chosen["pooled"] else None))
    return Trained(latest, earlier, held_out, _row(latest.model, booster, pool.latest) | _losses(inputs, held_out))


def _chosen(
    fit: BaselineFit, pool: Pool, keys: ModelKeys, previous: Model | None
) -> tuple[BaselineFit, boosting.Examples]:
    """The pooled model serves unless it plainly harms, and the series' own only if it plainly helps."""
    examples, days = fit.examples, fit.inputs.days
    left = fit.left_by(pool.earlier.trees)
    pooled = bool(pool.earlier.trees and pool.latest.trees) and examples.compared(examples.target - left.target) >= 0
    fit, left = fit.with_model(pooled=pooled), left if pooled else examples
    if not left.are_enough:
        return fit, left
    first, today = (period_start(int(days.number[row]), days.period) for row in (0, fit.inputs.known - 1))
    if previous and previous.searched and _is_recent(previous.searched, first, today):
        return fit.with_model(params=previous.params, searched=previous.searched), left
    if pool.shortlist and not left.shows_promise(pool.shortlist[0], keys.folds):
        return fit.with_model(searched=today), left
    best = left.search(pool.shortlist or all_candidates(keys), keys.folds)[0]
    return fit.with_model(params=best.params if left.earns_its_keep(best, keys.folds) else None, searched=today), left


def _is_recent(searched: date, first: date, today: date) -> bool:
    return timedelta(0) < today - searched < min(_SEARCH_EVERY, (today - first) / _SEARCH_PART)


def _with_own_trees(fit: BaselineFit, left: boosting.Examples) -> tuple[BaselineFit, str | None]:
    params: tuning.Params | None = fit.model.params
    if not params or not left.are_enough:
        return fit, None
    return fit.with_model(features=left.names), left.fit(params).model_to_string()


def _row(model: Model, booster: str | None, prior: Prior) -> Row:
    kind = LIGHTGBM if booster else POOLED if model.pooled else SEASONAL
    row = {"type": kind, "booster": booster, "reason": _REASONS[kind]}
    if trees := trees_of(model, booster, prior):
        importance = boosting.importance(trees[-1].text, trees[-1].features)
        return row | {"params": json.dumps(model.params if booster else {}), "importance": json.dumps(importance)}
    return row | described(model)


def described(model: Model) -> Row:
    """The `params` and `importance` of a seasonal baseline."""
    baseline, carry = model.baseline, model.baseline.carries(1)[0]
    blend = {name: round(share, 3) for name, share in zip(COMPONENTS, baseline.blend, strict=True) if round(share, 3)}
    shares = {f"mean of {name}": share * (1 - carry.sum()) for name, share in blend.items()} | dict(
        zip(RECENT, carry, strict=True)
    )
    importance = {
        name: round(share, 3) for name, share in sorted(shares.items(), key=lambda pair: -pair[1]) if share >= 0.0005
    }
    return {"params": json.dumps(baseline.model_dump() | {"blend": blend}), "importance": json.dumps(importance)}


def _losses(inputs: Inputs, held_out: list[HeldOut]) -> Row:
    """Root mean squared errors per bucket."""
    rows = np.concatenate([np.arange(0), *(each.whole.steps.target for each in held_out)])
    actual = inputs.series.rows(rows)
    if not actual.weights.any():
        return {}
    whole, seasonal = (np.vstack([getattr(each, part).expected for each in held_out]) for part in ("whole", "seasonal"))
    loss, base = (
        float(np.sqrt(weighted_mean((actual.values - each) ** 2, actual.weights))) for each in (whole, seasonal)
    )
    return {"holdout_loss": loss, "baseline_loss": base}

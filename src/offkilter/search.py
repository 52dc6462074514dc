"""A cross-validated search over LightGBM's parameters that costs a few fits rather than hundreds.

The data is binned once, early stopping stands in for the `n_estimators` axis, and most candidates are dropped after
each fold.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import lightgbm

Params = dict[str, Any]
Fold = tuple[np.ndarray, np.ndarray]  # rows to fit on, and rows to judge on

# One thread: Spark gives a task one core, and LightGBM would take all of the node's.
_ALWAYS = {"num_threads": 1, "verbosity": -1, "seed": 0, "deterministic": True, "force_col_wise": True}
_DEFAULT_TREES = 100
_PATIENCE = 0.6  # trees without gain before a fit stops, times the learning rate


@dataclass
class Trial:
    candidate: Params
    losses: list[float] = field(default_factory=list)
    trees: list[int] = field(default_factory=list)

    @property
    def loss(self) -> float:
        return float(np.mean(self.losses))

    @property
    def params(self) -> Params:
        """The candidate, with the number of trees that served it best."""
        return self.candidate | {"n_estimators": math.ceil(np.mean(self.trees))}


def candidates(grid: Mapping[str, Sequence[Any]]) -> list[Params]:
    """Every combination. Of `n_estimators` only the largest is kept, as the limit for early stopping."""
    axes = {name: [max(values)] if name == "n_estimators" else values for name, values in sorted(grid.items())}
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def binned(
    features: np.ndarray, target: np.ndarray, *, max_bin: int = 255, bin_rows: int = 200_000, **more: Any
) -> lightgbm.Dataset:
    """`more` goes to `lightgbm.Dataset`: weight, init_score, categorical_feature."""
    import lightgbm  # slow to import, and most days train nothing

    # Without the filter, one binning serves every `min_child_samples`.
    params = _ALWAYS | {"max_bin": max_bin, "bin_construct_sample_cnt": bin_rows, "feature_pre_filter": False}
    return lightgbm.Dataset(features, target, params=params, free_raw_data=False, **more).construct()


def _booster(data: lightgbm.Dataset, params: Params) -> lightgbm.Booster:
    import lightgbm

    return lightgbm.Booster(_ALWAYS | {name: value for name, value in params.items() if name != "n_estimators"}, data)


def fit(data: lightgbm.Dataset, params: Params) -> lightgbm.Booster:
    booster = _booster(data, params)
    for _ in range(params.get("n_estimators", _DEFAULT_TREES)):
        if booster.update():
            break
    return booster


def race(data: lightgbm.Dataset, folds: Sequence[Fold], entrants: Sequence[Params], fixed: Params) -> list[Trial]:
    """All entrants, the best first. Give the most telling fold first. `fixed` has the objective, and one metric."""
    running, out = [Trial(candidate) for candidate in entrants], list[Trial]()
    for fit_rows, judge_rows in folds:
        fitted, judged = data.subset(fit_rows.tolist()), data.subset(judge_rows.tolist())
        for trial in running:
            loss, trees = _stopped_early(fitted, judged, fixed | trial.candidate)
            trial.losses.append(loss)
            trial.trees.append(trees)
        running.sort(key=lambda trial: trial.loss)
        kept = max(math.ceil(len(running) / 3), 2 if len(running) > 2 else 1)
        running, out = running[:kept], running[kept:] + out
        if kept == 1:
            break
    return running + out


def _stopped_early(fitted: lightgbm.Dataset, judged: lightgbm.Dataset, params: Params) -> tuple[float, int]:
    booster = _booster(fitted, params)
    booster.add_valid(judged, "judged")
    patience = max(_PATIENCE / params.get("learning_rate", 0.1), 3)
    best, best_trees = math.inf, 1
    for trees in range(1, params.get("n_estimators", _DEFAULT_TREES) + 1):
        finished = booster.update()
        _, _, value, higher_is_better = booster.eval_valid()[0][:4]
        if (loss := -value if higher_is_better else value) < best:
            best, best_trees = loss, trees
        if finished or trees - best_trees >= patience:
            break
    return best, best_trees

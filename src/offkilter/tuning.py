"""The one parameter search: successive halving over folds, for any library.

For LightGBM on one core it costs a few fits rather than hundreds: the data is binned once, and early stopping stands
in for the `n_estimators` axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    import lightgbm

Params = dict[str, Any]
Fold = tuple[np.ndarray, np.ndarray]  # rows to fit on, and rows to judge on
AnyFold = TypeVar("AnyFold")

# One thread: Spark gives a task one core, and LightGBM would take all of the node's.
BASE_PARAMS = {"num_threads": 1, "verbosity": -1, "seed": 0, "deterministic": True, "force_col_wise": True}
_DEFAULT_TREES = 100
_PATIENCE = 0.6  # trees without gain before a fit stops, times the learning rate
_MIN_PATIENCE = 3
_THINNING = 3  # one in this many candidates goes on to the next fold, as is usual in successive halving


@dataclass(frozen=True)
class FoldScore:
    loss: float
    trees: int | None  # that early stopping chose
    merit: float = 0  # higher is better, and counts before the loss
    conclusive: bool = False  # the fold is so large that no other is needed


@dataclass(frozen=True)
class Trial:
    candidate: Params
    scores: tuple[FoldScore, ...] = ()

    @property
    def loss(self) -> float:
        return _mean([score.loss for score in self.scores])

    @property
    def merit(self) -> float:
        return _mean([score.merit for score in self.scores])

    @property
    def trees(self) -> int | None:
        counts = [score.trees for score in self.scores if score.trees]
        return math.ceil(_mean(counts)) if counts else None

    @property
    def params(self) -> Params:
        """A LightGBM candidate, with the number of trees that served it best."""
        return self.candidate | {"n_estimators": self.trees}


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else math.nan


def search(
    candidates: Sequence[Params],
    folds: Iterable[AnyFold],
    judge: Callable[[Params, AnyFold], FoldScore | None],
    *,
    halving: bool = True,
) -> list[Trial]:
    """All candidates, the best first. Give the most telling fold first. Without `halving`, none is dropped early."""
    running, dropped = [Trial(candidate) for candidate in candidates], list[Trial]()
    for fold in folds:
        for place, trial in enumerate(running):
            if not any(score.conclusive for score in trial.scores) and (score := judge(trial.candidate, fold)):
                running[place] = Trial(trial.candidate, (*trial.scores, score))
        if halving:
            kept = max(math.ceil(len(running) / _THINNING), 2 if len(running) > 2 else 1)
            running.sort(key=_rank)
            running, dropped = running[:kept], running[kept:] + dropped
            if kept == 1:
                break
    return sorted(running, key=_rank) + dropped


def _rank(trial: Trial) -> tuple[float, float]:
    return -trial.merit if trial.scores else math.inf, trial.loss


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
    params = {"max_bin": max_bin, "bin_construct_sample_cnt": bin_rows, "feature_pre_filter": False}
    # With rare flags bundled, a fit to some of the rows can die of "Check failed: (best_split_info.left_count) > (0)".
    params["enable_bundle"] = False
    return lightgbm.Dataset(features, target, params=BASE_PARAMS | params, free_raw_data=False, **more).construct()


def _booster(data: lightgbm.Dataset, params: Params) -> lightgbm.Booster:
    import lightgbm

    settings = {name: value for name, value in params.items() if name != "n_estimators"}
    return lightgbm.Booster(BASE_PARAMS | settings, data)


def fit(data: lightgbm.Dataset, params: Params) -> lightgbm.Booster:
    booster = _booster(data, params)
    for _ in range(params.get("n_estimators", _DEFAULT_TREES)):
        if booster.update():
            break
    return booster


def search_lightgbm(
    data: lightgbm.Dataset, folds: Sequence[Fold], candidates: Sequence[Params], fixed: Params
) -> list[Trial]:
    """`fixed` has the objective, and one metric."""
    subsets = ([data.subset(rows.tolist()) for rows in fold] for fold in folds)
    return search(candidates, subsets, lambda candidate, sides: _stopped_early(fixed | candidate, *sides))


def _stopped_early(params: Params, fitted: lightgbm.Dataset, judged: lightgbm.Dataset) -> FoldScore:
    booster = _booster(fitted, params)
    booster.add_valid(judged, "judged")
    patience = max(_PATIENCE / params.get("learning_rate", 0.1), _MIN_PATIENCE)
    best, best_trees = math.inf, 1
    for trees in range(1, params.get("n_estimators", _DEFAULT_TREES) + 1):
        finished = booster.update()
        _, _, value, higher_is_better = booster.eval_valid()[0][:4]
        if (loss := -value if higher_is_better else value) < best:
            best, best_trees = loss, trees
        if finished or trees - best_trees >= patience:
            break
    return FoldScore(best, best_trees)

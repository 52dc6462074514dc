"""Grid search on folds inside the training rows, for any library, on one node or many."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from offkilter.supervised.fitted import Fitted
from offkilter.supervised.metrics import Tally
from offkilter.supervised.params import TREES, UNTUNED_TREES, Params
from offkilter.supervised.split import Selection

ONE_FOLD_ROWS = 50_000  # a fold this large ranks candidates reliably by itself
MIN_TREES = 30  # on a few dozen rows, early stopping can stop before the model has left its starting guess


class Learner(Protocol):
    @property
    def library(self) -> str: ...

    @property
    def stops_early(self) -> bool: ...

    def fit(self, params: Params, rows: Selection) -> Fitted: ...

    def trial(self, params: Params, train: Selection, test: Selection) -> tuple[Tally, int | None] | None:
        """The result on `test`, and how many trees early stopping chose. None if either side has no rows."""


@dataclass(frozen=True)
class Trial:
    params: Params
    merit: float
    loss: float


def is_settled(candidates: list[Params], library: str) -> bool:
    """Whether there is nothing to choose, not even the number of trees."""
    return len(candidates) == 1 and TREES.get(library) in candidates[0]


def search(learner: Learner, candidates: list[Params], round: int, folds: int) -> list[Trial]:
    """The candidates, best first, each with its number of trees settled. It never sees what `round` holds out."""
    trees = TREES.get(learner.library)
    if is_settled(candidates, learner.library) or (len(candidates) == 1 and not learner.stops_early):
        return [Trial(({trees: UNTUNED_TREES} if trees else {}) | candidates[0], math.nan, math.nan)]
    trials = [_try(learner, params, round, folds) for params in candidates]
    return sorted(trials, key=lambda each: (math.inf if math.isnan(each.merit) else -each.merit, each.loss))


def _try(learner: Learner, params: Params, round: int, folds: int) -> Trial:
    trees = TREES.get(learner.library)
    untuned = ({trees: UNTUNED_TREES} if trees else {}) | params
    results = []
    for fold in reversed(range(folds)):  # by time, the last fold has the most to train on
        sides = Selection("train", round, fold), Selection("test", round, fold)
        if result := learner.trial(params if learner.stops_early else untuned, *sides):
            results.append(result)
            if result[0].rows >= ONE_FOLD_ROWS and not math.isnan(result[0].merit):
                break
    # A fold that lacks a class has no AUC, and its early stopping only ever learns to say no.
    results = [(tally, chosen) for tally, chosen in results if not math.isnan(tally.merit)]
    if not results:
        return Trial(untuned, math.nan, math.nan)
    if trees and (counts := [chosen for _, chosen in results if chosen]):
        untuned[trees] = max(math.ceil(fmean(counts)), MIN_TREES)
    return Trial(untuned, fmean(tally.merit for tally, _ in results), fmean(tally.loss for tally, _ in results))

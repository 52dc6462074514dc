"""What the search needs of a library, on one node or many, and its folds inside the training rows."""

import math
from typing import Protocol

from offkilter.supervised.evaluation.metrics import MetricTotals
from offkilter.supervised.evaluation.split import SplitSide
from offkilter.supervised.models.fitted import FittedModel
from offkilter.supervised.models.params import TREES, UNTUNED_TREES
from offkilter.tuning import FoldScore, Params, Trial, search

ONE_FOLD_ROWS = 50_000  # a fold this large ranks candidates reliably by itself
MIN_TREES = 30  # on a few dozen rows, early stopping can stop before the model has left its starting guess


class Learner(Protocol):
    @property
    def library(self) -> str: ...

    @property
    def stops_early(self) -> bool: ...

    def fit(self, params: Params, rows: SplitSide) -> FittedModel: ...

    def trial(self, params: Params, train: SplitSide, test: SplitSide) -> tuple[MetricTotals, int | None] | None:
        """The result on `test`, and how many trees early stopping chose. None if either side has no rows."""


def is_fixed(candidates: list[Params], library: str) -> bool:
    """Whether there is nothing to choose, not even the number of trees."""
    return len(candidates) == 1 and TREES.get(library) in candidates[0]


def search_round(learner: Learner, candidates: list[Params], round: int, folds: int) -> list[Trial]:
    """The candidates, best first, each with its number of trees settled. It never sees what `round` holds out."""
    trees = TREES.get(learner.library)
    untuned = {trees: UNTUNED_TREES} if trees else {}

    def validate(params: Params, fold: int) -> FoldScore | None:
        sides = SplitSide("train", round, fold), SplitSide("test", round, fold)
        result = learner.trial(params if learner.stops_early else untuned | params, *sides)
        # A fold that lacks a class has no AUC, and its early stopping only ever learns to say no.
        if result is None or math.isnan(result[0].merit):
            return None
        totals, chosen = result
        return FoldScore(totals.loss, chosen, totals.merit, conclusive=totals.rows >= ONE_FOLD_ROWS)

    def with_trees(trial: Trial) -> Trial:
        chosen = {trees: max(trial.trees, MIN_TREES)} if trees and trial.trees else {}
        return Trial(untuned | trial.candidate | chosen, trial.scores)

    has_choice = not is_fixed(candidates, learner.library) and (len(candidates) > 1 or learner.stops_early)
    # By time, the last fold has the most to train on. Users compare all of a grid's candidates, so none is dropped.
    return list(map(with_trees, search(candidates, reversed(range(folds * has_choice)), validate, halving=False)))

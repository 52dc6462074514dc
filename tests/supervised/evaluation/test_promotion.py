import numpy as np
import pytest

from offkilter.supervised.evaluation.metrics import MetricTotals
from offkilter.supervised.evaluation.promotion import Performance, compare, target_difference
from offkilter.supervised.features.target import Target

AMOUNT = Target(name="y", task="regression")


def classes(*each, name="y"):
    return Target(name=name, task="binary" if len(each) == 2 else "multiclass", classes=each)


def candidate(recorded, today):
    """By its RMSE."""
    shared = MetricTotals(AMOUNT) if today is None else MetricTotals.of(AMOUNT, np.zeros(9), np.full((9, 1), today))
    return Performance({} if recorded is None else {"rmse": recorded}, shared)


@pytest.mark.parametrize(
    ("current", "caveat", "is_no_worse"),
    [
        (candidate(1, 3), None, True),
        (candidate(3, 1), None, False),
        (candidate(1, 3), "a feature is blank.", False),
        (candidate(2, 3), "a feature is blank.", True),
        (candidate(1, None), "a feature is gone.", False),
        (candidate(3, None), "a feature is gone.", True),
        (candidate(1, None), None, False),
        (candidate(None, None), None, False),
    ],
)
def test_beating_a_handicapped_model_is_not_enough(current, caveat, is_no_worse):
    assert compare(candidate(2, 2), current, caveat, 0, "rows").is_no_worse == is_no_worse


@pytest.mark.parametrize(
    ("new", "problem"),
    [
        (classes(False, True), None),
        (classes("0", "1"), None),
        (classes(0, 1, 11), 'it has the class "11".'),
        (classes(1, 0), "it gives the probability of the other class."),
        (classes(0, 1, name="z"), 'it predicts "z", and not "y".'),
        (AMOUNT, 'only one of them takes "y" for an amount.'),
    ],
)
def test_models_are_compared_only_on_the_same_question(new, problem):
    assert target_difference(classes(0, 1), new) == problem

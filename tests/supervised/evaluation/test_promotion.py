import numpy as np
import pytest

from offkilter.errors import OffkilterError
from offkilter.supervised.evaluation.metrics import MetricTotals
from offkilter.supervised.evaluation.promotion import ModelPerformance, compare, other_problem
from offkilter.supervised.failures import FailureCount, check_failures
from offkilter.supervised.features.target import Target

AMOUNT = Target(name="y", task="regression")


def classes(*each, name="y"):
    return Target(name=name, task="binary" if len(each) == 2 else "multiclass", classes=each)


def candidate(recorded, today):
    """By its RMSE."""
    shared = MetricTotals(AMOUNT) if today is None else MetricTotals.of(AMOUNT, np.zeros(9), np.full((9, 1), today))
    return ModelPerformance({} if recorded is None else {"rmse": recorded}, shared)


@pytest.mark.parametrize(
    ("current", "doubt", "is_no_worse"),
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
def test_beating_a_handicapped_model_is_not_enough(current, doubt, is_no_worse):
    assert compare(candidate(2, 2), current, doubt, 0, "rows").is_no_worse == is_no_worse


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
    assert other_problem(classes(0, 1), new) == problem


@pytest.mark.parametrize(
    ("failed", "tried", "limit", "ends"),
    [(1, 3, 0.05, False), (5, 100, 0.05, False), (2, 8, 0.05, True), (1, 99, 0, True)],
)
def test_one_failure_ends_no_run_unless_none_is_allowed(failed, tried, limit, ends):
    counts = [FailureCount(step="step", outcome="Skipped.", tried=tried, failed=failed, example="It broke.")]
    if ends:
        with pytest.raises(OffkilterError, match=r"It broke.*max_failed"):
            check_failures(counts, limit)
    else:
        assert check_failures(counts, limit) == [f"step: It broke. It affects {failed} of {tried} customers. Skipped."]

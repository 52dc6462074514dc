from collections import Counter

import pytest

from offkilter.errors import OffkilterError
from offkilter.supervised.features.target import choose_target
from tests.supervised.cases import pipeline_with


def target_of(counts, earlier=None, model=None, **label):
    return choose_target(pipeline_with(label={"column": "y"} | label, model=model or {}), Counter(counts), earlier)


@pytest.mark.parametrize(
    ("counts", "options", "task", "classes"),
    [
        ({0.0: 1, 1.0: 9}, {}, "binary", (0, 1)),
        ({-1: 9, 1: 9}, {}, "binary", (-1, 1)),
        ({"No": 1, "Yes": 9}, {}, "binary", ("No", "Yes")),
        ({"No": 1, "Yes": 9}, {"positive": False}, "binary", ("Yes", "No")),
        ({"business": 1, "home": 9}, {}, "binary", ("home", "business")),
        ({0: 5, 1: 5}, {"positive": 0}, "binary", (1, 0)),
        ({3: 1, 1: 1, 2: 1}, {}, "multiclass", (1, 2, 3)),
        ({3: 1, 1: 1, 2: 1}, {"model": {"task": "regression"}}, "regression", ()),
        ({3: 1, 1: 1, 2: 1}, {"model": {"params": {"objective": "poisson"}}}, "regression", ()),
        ({0.5: 1, 1.0: 1, 2.0: 1}, {}, "regression", ()),
        (dict.fromkeys(range(21), 1), {}, "regression", ()),
    ],
)
def test_the_labels_decide_the_task(counts, options, task, classes):
    target = target_of(counts, **options)
    assert (target.task, target.classes) == (task, classes)


def test_probability_keeps_its_meaning_when_the_rarer_class_becomes_the_commoner():
    earlier = target_of({"business": 4, "home": 5})
    assert target_of({"business": 6, "home": 5}, earlier).classes[1] == "business"


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"home": 9}, {}, 'only one class: every "y" is "home"'),
        ({"Home": 1, "home": 5, "shop": 5}, {}, 'both "Home" and "home"'),
        ({"home": 1, "shop": 5}, {"positive": "shops"}, 'Did you mean "shop"'),
        ({"a": 1, "b": 1}, {"model": {"task": "regression"}}, "regression needs numbers"),
        ({str(each): 1 for each in range(101)}, {}, "more than 100 classes"),
    ],
)
def test_labels_that_pose_no_problem_are_refused(counts, options, message):
    with pytest.raises(OffkilterError, match=message):
        target_of(counts, **options)

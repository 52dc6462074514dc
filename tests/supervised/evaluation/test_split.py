from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from offkilter.supervised.evaluation.split import SplitSide, plan_split
from offkilter.supervised.features.layout import DRAW, LABEL, with_distinct_draws
from tests.supervised.cases import pipeline_with


def table(labels, **keys):
    if "time" in keys:
        keys["time"] = pa.array(keys["time"], pa.timestamp("us", "UTC"))
    return pa.table(keys | {LABEL: labels, DRAW: np.arange(len(labels))})


def planned(rows, **validation):
    split = plan_split(pipeline_with(validation=validation), rows, np.ones(len(rows), bool), stratify=True)
    return split, split.places(rows)


def test_the_latest_rows_are_held_out_and_an_instant_stays_whole():
    times = np.random.default_rng(0).permutation(100) // 4
    _, places = planned(table(np.arange(100) % 2, time=times))
    assert ((places.round == 0) == (times >= 17)).all()


def test_a_label_that_is_the_customers_holds_out_whole_customers_even_with_a_time():
    customer = np.arange(1000) % 50
    split, places = planned(table(customer < 10, customer=customer.astype(str), time=np.arange(1000)))
    held_out = set(customer[places.round == 0])
    assert split.by == "customer" and held_out.isdisjoint(customer[places.round != 0])
    assert (len(held_out), len(held_out & set(range(10)))) == (15, 3)


def test_each_fold_gets_its_share_of_a_rare_class():
    labels = np.arange(216) < 8
    _, places = planned(table(labels, customer=np.arange(216).astype(str)), folds=4)
    assert np.bincount(places.round[labels]).tolist() == [2, 2, 2, 2]
    assert np.bincount(places.round).tolist() == [54] * 4


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("validation", [{}, {"folds": 3}])
def test_tuning_never_sees_what_its_round_holds_out(timed, validation):
    rows = table(np.arange(400) % 2, **({"time": np.arange(400)} if timed else {}))
    split, places = planned(rows, **validation)
    for round, fold in product(range(split.rounds), range(split.folds)):
        held_out = split.select(places, SplitSide("test", round))
        learn, valid = (split.select(places, SplitSide(side, round, fold)) for side in ("train", "test"))
        assert learn.any() and valid.any() and (learn.astype(int) + valid + held_out).max() == 1
        if timed:
            assert np.flatnonzero(learn).max() < np.flatnonzero(valid).min()
            assert np.flatnonzero(valid).max() < np.flatnonzero(held_out).min()


def test_an_old_split_knows_its_training_rows_among_more_data():
    labels = np.arange(2000) % 3 == 0
    old, before = planned(table(labels[:500]))
    assert (old.places(table(labels)).round[:500] == before.round).all()


def test_equal_rows_are_still_split_in_proportion():
    rows = with_distinct_draws(pa.table({LABEL: np.arange(200) % 2, DRAW: np.arange(200) % 2}))
    assert (planned(rows)[1].round == 0).sum() == 60

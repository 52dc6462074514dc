"""Which model a customer gets, and when it is retrained."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from offkilter import tuning
from offkilter.anomaly import engine
from offkilter.anomaly.state import state_of
from offkilter.series.forecasting.smoothing import RECENT
from tests.anomaly.engine_days import pipeline_of
from tests.anomaly.fleets import BOTH, COUNT, DAY, day, during, incidents, orders, replay, statuses


def echo(at):
    """An hour that ran high the day before runs low, which no blend of means can learn."""
    steps = np.random.default_rng(0).normal(0, 0.15, (len(at) // 24, 24))
    for row in range(1, len(steps)):
        steps[row] -= 0.9 * steps[row - 1]
    return np.exp(steps).ravel()


@pytest.fixture(scope="module")
def learnt():
    run = replay(orders(first=-140, last=7, factor=echo, busy=100))
    run.train(DAY)
    return run


def test_lightgbm_wins_where_there_is_more_to_learn_than_the_week(learnt):
    [model] = learnt.everything.models.to_pylist()
    assert (model["type"], model["trained_through"]) == ("lightgbm", day(-1))
    assert model["holdout_loss"] < 0.9 * model["baseline_loss"]
    assert next(iter(json.loads(model["importance"]))) in RECENT
    assert "[num_threads: 1]" in model["booster"]


def test_a_runaway_booster_stays_near_the_baseline(learnt):
    def expected(booster):
        [model] = learnt.everything.models.to_pylist()
        models = pa.Table.from_pylist([model | {"booster": booster}], learnt.everything.models.schema)
        return (
            engine.score(replace(learnt.batch(DAY), models=models), learnt.fleet, DAY)
            .scores["expected"]
            .to_numpy()
            .sum()
        )

    [model] = learnt.everything.models.to_pylist()
    data = tuning.binned(np.zeros((50, len(state_of(model).channels[0].features))), np.full(50, 1e6))
    assert expected(None) < expected(tuning.fit(data, {"n_estimators": 1}).model_to_string()) < 3 * expected(None)


def test_due_after_retrain_every_or_when_forced(learnt):
    assert [engine.due(learnt.batch(day(offset)), force=False) for offset in (-1, 5, 6)] == [[], [], ["acme"]]
    assert engine.due(learnt.batch(DAY), force=True) == ["acme"]


def test_new_customers_borrow_the_fleets_model_and_the_rest_are_carried_over():
    old = [orders(f"elder {number}", first=-84, last=1, factor=echo, busy=100) for number in range(3)]
    run = replay(*old, orders("new", first=-20, last=1, factor=echo, busy=100), model={"min_history": "21d"}).run(DAY)
    before = run.everything.models
    assert statuses(run)["new"]["status"] == "learning"
    assert run.train(day(1)) == ["new"]
    assert run.everything.models["type"][-1].as_py() == "pooled"
    assert run.everything.models[:-1].equals(before)
    assert run.evaluation["calibration_days"] > 3 * 60
    assert statuses(run.run(day(1)))["new"]["status"] == "scored"
    assert "elder" not in run.fleet.to_json()


def test_a_sparse_customers_usual_order_is_no_incident_and_a_huge_one_is():
    def now_and_then(at):
        return (at.dayofyear % 13 == DAY.timetuple().tm_yday % 13) * (at.hour == 8 + at.dayofyear % 9)

    rows = orders(first=-130, factor=now_and_then, busy=30)
    rows.loc[during(rows["time"], 0), "amount"] *= 30
    run = replay(rows, metrics=BOTH, dimensions=["product"]).run(day(-13), DAY)
    assert set(run.table("customers")["status"]) == {"scored"}
    [incident] = incidents(run)
    assert (incident["day"], incident["kind"]) == (DAY, "amount")
    assert incident["expected"] == pytest.approx(30 * 59, rel=0.25)


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"num_leafs": [4]}, 'Did you mean "num_leaves"'), ({"learning_rate": [0.1, -1]}, "learning_rate is -1")],
)
def test_a_grid_that_lightgbm_would_refuse_is_refused_up_front(grid, message):
    with pytest.raises(ValidationError, match=message):
        pipeline_of(COUNT, model={"grid": grid})


def test_a_lightgbm_of_format_1_scores_by_its_baseline_and_is_due(learnt):
    [model] = learnt.everything.models.to_pylist()
    state = json.loads(model["state"])
    for key in ("effects", "spread", "pooled", "features", "params", "searched"):
        del state["channels"][0][key]

    def batch(last, **changes):
        return replace(
            learnt.batch(last), models=pa.Table.from_pylist([model | changes], learnt.everything.models.schema)
        )

    old, plain = batch(DAY, state=json.dumps(state)), batch(DAY, booster=None)
    assert engine.score(old, learnt.fleet, DAY).scores.equals(engine.score(plain, learnt.fleet, DAY).scores)
    assert engine.due(batch(day(-1), state=json.dumps(state)), force=False) == ["acme"]

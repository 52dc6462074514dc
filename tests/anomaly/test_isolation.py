"""Whatever one customer's values are, the others are trained and scored."""

import numpy as np
import pyarrow as pa
import pytest

from offkilter.anomaly.state import Fleet
from offkilter.series.forecasting.boosting import Examples
from offkilter.store.tables import MODELS
from tests.anomaly.fleets import DAY, change, day, during, incidents, readings, replay, statuses, times

AT = times()
SOUND = ["m1", "m2", "m3"]
METRICS = {"use": "sum(value)", "level": "avg(value)"}


def usual(seed=0):
    return np.random.default_rng(seed).poisson(30 + 20 * np.sin(AT.hour.to_numpy() / 4)).astype(float)


def fleet(*others, spike=1):
    last = np.where(during(AT, 0), spike, 1)
    sound = [readings(usual(seed) * last, AT, name) for seed, name in enumerate(SOUND, 1)]
    return replay(*sound, *others, metrics=METRICS)


def once(value, offset):
    return np.where(during(AT, offset, hours=(12, 13)), value, usual())


HOSTILE = {
    "zeros": 0 * usual(),
    "constant": 0 * usual() + 7,
    "negative": -usual(),
    "denormal": usual() * 5e-324,
    "tiny": usual() * 1e-160,
    "huge": usual() * 1e150,
    "one denormal among zeros": np.where(during(AT, -20, hours=(12, 13)), 5e-324, 0),
    "tiny, then ordinary": np.where(during(AT, -56, -25), 1e-60, 1) * usual(),
    "ordinary, then tiny": np.where(during(AT, -25, 0), 1e-200, 1) * usual(),
    "1e30 once": once(1e30, -20),
    "1e100 lately": once(1e100, -2),
    "the largest once": once(1.7e308, -20),
    "the largest today": once(1.7e308, 0),
    "infinite once": once(np.inf, -20),
    "one row": np.where(during(AT, -30, hours=(12, 13)), 1, np.nan),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", HOSTILE)
def test_one_customers_values_do_not_keep_the_fleet_from_its_models_or_its_incident(name):
    run = fleet(readings(HOSTILE[name], AT, "a hostile one"), spike=3).run(DAY)
    assert [statuses(run)[each]["status"] for each in SOUND] == ["scored"] * 3
    assert statuses(run)["a hostile one"]["reason"]
    assert {row["customer"] for row in incidents(run)} >= {None, *SOUND}
    assert Fleet.model_validate_json(run.fleet.to_json()) == run.fleet
    assert len(run.fleet.pools) >= len(METRICS)
    assert np.isfinite(list(run.evaluation.values())).all()


@pytest.mark.parametrize("woke", [-36, -22])
def test_a_sensor_that_read_zero_for_most_of_its_history_gets_a_model(woke):
    run = fleet(readings(usual() * during(AT, woke, 0), AT, "late")).run(DAY)
    assert [row["status"] for row in statuses(run).values()] == ["scored"] * 4


def test_a_search_that_fails_for_one_customer_fails_that_customer_alone(monkeypatch):
    search = Examples.search

    def fails_on_mornings(examples, *arguments):
        if np.mean(examples.features[:, examples.names.index("mean of flat")] > 100) > 0.1:
            raise RuntimeError("no luck")
        return search(examples, *arguments)

    monkeypatch.setattr(Examples, "search", fails_on_mornings)
    run = fleet(readings(usual() * (AT.hour < 12), AT, "a")).run(DAY)
    assert [row["status"] for row in statuses(run).values()] == ["failed", "scored", "scored", "scored"]
    assert "no luck" in statuses(run)["a"]["reason"]
    assert any(pool.shortlist for pool in run.fleet.pools.values())


@pytest.mark.parametrize("damage", [("{", ""), ('"mixes":{}', '"mixes":{"a":null}')], ids=["JSON", "a detector's part"])
def test_a_state_that_can_not_be_read_is_trained_again(damage):
    run = fleet(readings(usual(), AT, "a"))
    run.train(day(-1))
    rows = run.everything.models.to_pylist()
    rows = [row | {"state": row["state"].replace(*damage)} if row["customer"] == "m1" else row for row in rows]
    assert change(run, models=pa.Table.from_pylist(rows, MODELS)).train(DAY) == ["m1"]
    run.run(DAY)
    assert [row["status"] for row in statuses(run).values()] == ["scored"] * 4

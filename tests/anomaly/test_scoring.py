"""What a day's results may and may not depend on."""

from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from offkilter.anomaly import engine
from offkilter.series.batch import Customer
from tests.anomaly.engine_days import Replay, fleet_of
from tests.anomaly.fleets import (
    BOTH,
    DAY,
    change,
    day,
    during,
    incidents,
    orders,
    readings,
    replay,
    scaled,
    statuses,
    times,
)

KEYS = {"metrics": BOTH, "dimensions": ["product"]}


@pytest.fixture(scope="module")
def rows():
    burst = orders("burst", last=3, factor=scaled(3, 0, 1))
    return pd.concat([burst, orders("long", first=-200, last=3), orders("short", first=-30, last=3, busy=2)])


@pytest.fixture(scope="module")
def trained(rows):
    run = replay(rows, **KEYS)
    run.train(DAY)
    return run


def fork(run):
    return Replay(run.everything, run.fleet)


def ordered(table):
    return table.sort_by(
        [(name, "ascending") for name in ("customer", "day", "metric", "time") if name in table.column_names]
    )


def assert_same(parts, whole):
    for name in ("scores", "customers", "incidents"):
        assert ordered(pa.concat_tables(getattr(part, name) for part in parts)).equals(ordered(getattr(whole, name))), (
            name
        )
    assert whole.incidents.num_rows


def test_later_data_never_changes_a_day(rows, trained):
    later = during(rows["time"], 1, 3)
    other = replay(rows[~later], rows[later].assign(amount=1e6, product="new")[::3], **KEYS).run(DAY)
    assert_same(other.results, fork(trained).run(DAY).results[0])
    assert_same(other.results, engine.score(other.batch(day(3)), other.fleet, DAY))


def test_neither_row_order_nor_batching_matters(trained):
    def shuffled(table):
        return table.take(np.random.default_rng(0).permutation(table.num_rows))

    def alone(batch, customer):
        tables = {
            name: shuffled(getattr(batch, name)).filter(pc.field("customer") == customer.id)
            for name in ("history", "breakdown")
        }
        return replace(batch, customers=(customer,), **tables)

    whole, before = trained.batch(DAY), replace(trained.batch(day(-1)), models=trained.everything.models[:0])
    parts = []
    for customer in whole.customers:
        batch = alone(before, customer)
        models, _ = engine.evaluate(batch, trained.fleet, engine.train(batch, trained.fleet, [customer.id]))
        parts.append(engine.score(replace(alone(whole, customer), models=models), trained.fleet, DAY))
    assert_same(parts, engine.score(whole, trained.fleet, DAY))


def test_a_partial_day_is_not_a_silence_and_keeps_its_incidents_id(trained):
    def until(hour):
        return change(fork(trained), gaps={DAY: datetime(2025, 6, 10, hour, tzinfo=UTC)}).run(DAY)

    assert not incidents(until(0))
    noon, whole = until(12), fork(trained).run(DAY)
    assert [row["id"] for row in incidents(noon)] == [row["id"] for row in incidents(whole)] != []
    assert incidents(noon)[0]["end"].hour == 12
    assert noon.table("scores")["time"].max().hour == 11


def test_an_undelivered_day_is_unknown_and_shifts_nothing():
    run = change(replay(orders(last=1, factor=scaled(0, -6, -5))), gaps={day(-6): None, day(-5): None}).run(DAY, day(1))
    scores = run.table("scores")
    assert not incidents(run)
    assert scores["expected"][scores["time"].dt.hour.between(8, 17)].to_numpy() == pytest.approx(20, rel=0.25)


def test_no_rows_is_zero_for_a_count_and_unknown_for_an_average():
    run = replay(orders(factor=scaled(0, 0, hours=(2, 3))), metrics={"orders": "count(*)", "mean": "avg(amount)"}).run(
        DAY
    )
    empty = {row["metric"]: row for row in run.results[0].scores.to_pylist() if row["time"].hour == 2}
    assert (empty["orders"]["actual"], empty["mean"]["actual"], empty["mean"]["surprise"]) == (0, None, None)


def test_the_reason_says_where_there_was_little_to_check():
    at = times()
    values = np.random.default_rng(0).gamma(20, 1, len(at))
    frames = [
        readings(np.where(during(at, 0, hours=(6, 24)), np.nan, values), at, "late"),
        readings(0 * values, at, "dead"),
    ]
    found = statuses(
        replay(*frames, readings(values, at), metrics={"use": {"sql": "sum(value)", "missing": "unknown"}}).run(DAY)
    )
    assert {name: row["reason"] for name, row in found.items()} == {
        "late": "Many of its usual values are missing, so only the rest were checked.",
        "dead": "It has read only 0 for the last 57 days.",
        "meter": "Checked against its model.",
    }


def test_a_meters_missing_readings_raise_nothing():
    at = times()
    values = np.where(during(at, 0, hours=(4, 20)), np.nan, np.random.default_rng(0).gamma(20, 1, len(at)))
    found = {
        missing: incidents(
            replay(readings(values, at), metrics={"use": {"sql": "sum(value)", "missing": missing}}).run(DAY)
        )
        for missing in ("zero", "unknown")
    }
    assert ([row["kind"] for row in found["zero"]], found["unknown"]) == (["silence"], [])


@pytest.mark.parametrize(
    ("zone", "when", "hours"),
    [
        ("America/New_York", date(2025, 3, 9), 23),
        ("America/New_York", date(2025, 11, 2), 25),
        ("Asia/Kolkata", DAY, 24),
    ],
)
def test_clock_changes_and_half_hour_zones(zone, when, hours):
    offset = (when - DAY).days
    rows = orders(first=offset - 42, last=offset + 1, zone=zone, busy=400)
    run = replay(rows, metrics=BOTH, timezone=zone).run(when, day(offset + 1))
    scores = run.table("scores").query("metric == 'orders'")
    local = scores["time"].dt.tz_convert(zone)
    assert not incidents(run)
    assert ((scores["day"] == when).sum(), set(local.dt.minute)) == (hours, {0})
    assert scores["actual"].sum() == during(rows["time"], offset, offset + 1).sum()
    assert ((scores["expected"] > 200) == local.dt.hour.between(8, 17)).all()


def test_the_range_holds_99_percent_and_quiet_customers_stay_within_the_budget():
    def rough(at):
        return np.random.default_rng(len(at)).gamma(10, 0.1, len(at))

    fleet = [orders(f"c{number}", first=-70 - number, last=20, factor=rough) for number in range(10)]
    run = replay(*fleet, model={"retrain_every": "28d"}).run(DAY, day(20))
    scores = run.table("scores")
    assert 0.98 < scores["actual"].between(scores["low"], scores["high"]).mean() < 0.998
    assert len(incidents(run)) <= 2  # 0.7 are budgeted
    loose = replay(*fleet, model={"retrain_every": "28d"}, alerts={"per_customer_month": 3}).run(DAY, day(20))
    assert 8 <= sum(not row["parent"] for row in incidents(loose)) <= 36  # 21 are


def with_trees(row, booster):
    return {"booster": booster, "state": row["state"].replace('"features":[]', '"features":["weekday"]')}


def test_every_customer_has_a_status_and_a_reason():
    frames = [orders(name) for name in ("fine", "ended", "broken")]
    frames += [orders("young", first=-3), orders("once").head(1), orders("unborn", first=1, last=1)]
    run = replay(*frames, orders("huge").assign(amount=1e200), metrics=BOTH)
    change(
        run,
        customers=tuple(
            replace(each, end_date=day(-1)) if each.id == "ended" else each for each in run.everything.customers
        ),
    )
    run.train(DAY)
    models = run.everything.models.to_pylist()
    spoilt = [row | with_trees(row, "not a model") if row["customer"] == "broken" else row for row in models]
    found = statuses(change(run, models=pa.Table.from_pylist(spoilt, run.everything.models.schema)).run(DAY))
    assert {name: row["status"] for name, row in found.items()} == {
        "fine": "scored",
        "ended": "inactive",
        "broken": "failed",
        "huge": "failed",
        "young": "learning",
        "once": "learning",
    }
    assert found["young"]["reason"] == "It has 3 days of history, and needs 28."
    assert "LightGBMError" in found["broken"]["reason"] and found["huge"]["reason"].startswith("Training failed.")
    assert [name for name, row in found.items() if row["surprise"] is not None] == ["fine"]
    assert set(run.table("scores")["customer"]) == {"fine"}


def test_the_fleet_is_the_same_on_any_number_of_tasks(trained):
    alone, shared = (fleet_of(trained.batch(DAY), slots=slots) for slots in (1, 3))
    assert alone.customers > 1 and alone.pools and alone.to_json() == shared.to_json()


def test_a_batch_with_no_customers(trained):
    empty = replace(trained.batch(DAY), customers=())
    fleet = fleet_of(empty)
    models, histograms = engine.evaluate(empty, fleet, engine.train(empty, fleet, engine.due(empty, force=True)))
    fleet, _ = engine.calibrate(empty.pipeline, fleet, histograms)
    assert (models.num_rows, engine.score(empty, fleet, DAY).customers.num_rows) == (0, 0)


def test_holidays_are_the_calendars_or_the_customers_own():
    july_4 = (date(2025, 7, 4) - DAY).days
    run = replay(
        *(orders(name, last=july_4, factor=scaled(0, july_4)) for name in ("us", "german")), calendar={"holidays": "US"}
    )
    change(run, customers=(Customer("us", day(-56), "UTC"), Customer("german", day(-56), "UTC", holidays="DE")))
    assert [row["customer"] for row in incidents(run.run(day(july_4)))] == ["german"]


def test_month_ends_are_learnt():
    june_30 = (date(2025, 6, 30) - DAY).days
    rows = orders(first=-100, last=june_30 + 1, factor=lambda at: np.where(at.is_month_end, 2.5, 1))
    run = replay(rows).run(day(june_30 - 1), day(june_30 + 1))
    assert not incidents(run)
    assert run.table("scores").groupby("day")["expected"].sum().tolist() == pytest.approx([206, 514, 206], rel=0.12)

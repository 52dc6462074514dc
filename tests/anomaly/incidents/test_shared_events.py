"""What a fleet or an owner's customers share is one incident, although none of them stands out."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from offkilter.anomaly import engine
from offkilter.anomaly.incidents.linking import link, score_together
from tests.anomaly.fleets import DAY, change, day, during, incidents, judge, orders, readings, replay, scaled, times

AT, NAMES = times(-84, 8, every="1D"), [f"shop {number:02}" for number in range(24)]


@pytest.fixture(scope="module")
def shops():
    """Gives a run of them, trained on ordinary days, whose later days are multiplied by `factor(number, at)`."""

    def fleet(factor):
        noise = np.random.default_rng(0).lognormal(0, 0.17, (len(NAMES), len(AT)))
        frames = [readings(100 * (n + 1) * noise[n] * factor(n, AT), AT, name) for n, name in enumerate(NAMES)]
        run = replay(*frames, metrics={"sales": "sum(value)"}, every="1d", model={"retrain_every": "28d"})
        owners = [replace(each, owner=f"team {n // 8}") for n, each in enumerate(run.everything.customers)]
        return change(run, customers=tuple(owners))

    trained = fleet(lambda _, at: 1)
    trained.train(DAY)
    return lambda factor: replace(change(fleet(factor), models=trained.everything.models), fleet=trained.fleet)


def parents(run):
    return [row for row in incidents(run) if row["customer"] is None]


def test_a_storm_that_takes_a_third_from_everyone(shops):
    run = shops(lambda _, at: scaled(0.7, 0)(at)).run(DAY)
    [parent, *members] = incidents(run)
    scores = run.table("scores").set_index("customer").loc[[row["customer"] for row in members]]
    assert np.median([row["surprise"] for row in members]) < 2 < 4 < parent["surprise"]
    assert len(members) >= 20 and {(row["parent"], row["kind"]) for row in members} == {(parent["id"], "drop")}
    assert (parent["actual"], parent["expected"]) == pytest.approx((scores["actual"].sum(), scores["expected"].sum()))
    assert parent["description"].startswith(f"Tue, all day: {len(members)} of 24 customers fell below normal together.")


def test_ordinary_days_and_one_large_incident_are_not_shared(shops):
    run = shops(lambda number, at: scaled(1 if number else 1000, 2)(at)).run(DAY, day(8))
    assert not parents(run) and (NAMES[0], day(2)) in [(row["customer"], row["day"]) for row in incidents(run)]


@pytest.mark.parametrize("level", [0.65, 0.05])
def test_one_owners_customers_are_that_owners_incident(shops, level):
    run = shops(lambda number, at: scaled(level if number >= 16 else 1, 0)(at)).run(DAY)
    [parent] = parents(run)
    assert "of 8 customers of team 2 fell below normal" in parent["description"]
    assert [each["value"] for each in json.loads(parent["drivers"])] == ["team 2"]
    assert {row["customer"] for row in incidents(run) if row["parent"]} <= set(NAMES[16:])


@pytest.mark.parametrize("level", [0.8, 0.6])
def test_an_owner_is_compared_with_the_rest_where_all_go_up_and_down_together(level):
    random = np.random.default_rng(0)
    common = np.append(random.lognormal(0, 0.12, len(AT) - 9), np.ones(9))
    sales = 1000 * common * random.lognormal(0, 0.07, (len(NAMES), len(AT)))
    sales[16:] *= scaled(level, 0)(AT)
    frames = [readings(values, AT, name) for name, values in zip(NAMES, sales, strict=True)]
    run = replay(*frames, metrics={"sales": "sum(value)"}, every="1d")
    owners = [replace(each, owner=f"team {n // 8}") for n, each in enumerate(run.everything.customers)]
    [parent, *members] = incidents(change(run, customers=tuple(owners)).run(DAY))
    assert "8 of 8 customers of team 2 fell" in parent["description"]
    assert [(row["customer"], row["parent"]) for row in members] == [(name, parent["id"]) for name in NAMES[16:]]


def test_it_keeps_its_id_and_a_dead_customer_has_an_incident_of_its_own(shops):
    run = shops(lambda number, at: scaled(0.6, 0, 2)(at) * scaled(number > 0, 2)(at)).run(DAY, day(3))
    assert [(row["day"], row["id"]) for row in parents(run)] == [(day(n), parents(run)[0]["id"]) for n in range(3)]
    [dead] = [row for row in incidents(run) if row["kind"] == "silence"]
    assert dead["parent"] is None and [row["id"] for row in incidents(run)].count(dead["id"]) == 1


@pytest.mark.parametrize("failed", [0, 1], ids=["during it", "the day after"])
def test_a_customers_own_failure_is_no_part_of_a_storm_and_outlives_its_verdict(shops, failed):
    run = shops(lambda number, at: scaled(0.6, 0)(at) * scaled(1 if number else 0.02, failed, 2)(at)).run(DAY, day(1))
    judge(run, parents(run)[0], "false_alarm").run(day(2))
    own = [row for row in incidents(run) if row["customer"] == NAMES[0] and not row["parent"]]
    assert [(row["day"], row["id"]) for row in own] == [(day(n), own[0]["id"]) for n in range(failed, 3)]


@pytest.mark.parametrize(
    ("first", "then", "shops_hit", "raised"),
    [(0.65, 0.75, 24, 0), (0.2, 0.2, 24, 0), (0.45, 0.2, 24, 25), (0.2, 0.15, 1, 1), (0.2, 0.15, 5, 6)],
    ids=["a mild one again", "a plain one again", "a far deeper one", "one shop alone", "a few shops"],
)
def test_a_fleets_false_alarm_holds_back_only_its_like(shops, first, then, shops_hit, raised):
    run = shops(lambda n, at: scaled(first, 0)(at) * scaled(then if n < shops_hit else 1, 7)(at)).run(DAY)
    judge(run, parents(run)[0], "false_alarm").run(day(7))
    assert sum(row["day"] == day(7) for row in incidents(run)) == raised


def test_a_shop_that_does_not_recover_with_the_rest_is_a_new_incident(shops):
    def factor(number, at):
        return scaled(0.5, 0)(at) * scaled({0: 0.3, 1: 0.75, 2: 0.75}.get(number, 1), 1, 3)(at)

    found = shops(factor).run(DAY, day(3)).table("incidents")
    alone = found[found["day"] > DAY]
    assert alone["parent"].isna().all() and not alone["id"].isin(found.loc[found["day"] == DAY, "id"]).any()
    assert alone.loc[alone["customer"] == NAMES[0], "id"].value_counts().tolist() == [3]
    assert alone.groupby("id")["surprise"].first().min() > 2.47


def test_an_incident_that_runs_into_a_storm_outlives_its_verdict(shops):
    run = shops(lambda number, at: scaled(0.5, 2)(at) * scaled(1 if number else 0.3, 0, 3)(at)).run(DAY, day(2))
    judge(run, parents(run)[0], "false_alarm").run(day(3))
    own = [row for row in incidents(run) if row["customer"] == NAMES[0]]
    assert [(row["id"], bool(row["parent"])) for row in own] == [(own[0]["id"], n == 2) for n in range(4)]


def test_a_day_scored_in_batches_equals_one_scored_whole(shops):
    def storm():
        return shops(lambda _, at: scaled(0.7, 0, 1)(at))

    def score(events):
        halves = [replace(batch, customers=batch.customers[half::2]) for half in (0, 1)]
        one, other = (engine.score(half, run.fleet, DAY, events) for half in halves)
        tables = [pa.concat_tables([getattr(one, name), getattr(other, name)]) for name in ("incidents", "customers")]
        return tables, tables[0], {key: one.sums[key] + other.sums[key] for key in one.sums}

    run = storm()
    batch = run.batch(DAY)
    (found, customers), events = score_together(batch.pipeline, score)
    linked = link(batch.pipeline, found, customers, found[:0], events, {}, batch.verdicts)[0].to_pylist()
    assert linked == incidents(storm().run(DAY)) != []


def test_a_few_slow_hours_for_everyone_are_found_with_their_hours():
    fleet = [orders(f"c{number}", first=-42, factor=scaled(0.65, 0, hours=(10, 13))) for number in range(12)]
    [parent] = parents(replay(*fleet).run(DAY))
    assert (parent["start"].hour, parent["end"].hour) == (10, 13)


def test_a_collapse_is_a_drop_for_each_and_the_totals_agree():
    fleet = [orders(f"c{number}", first=-70, factor=scaled(0.4, 0), busy=5 + 3 * number) for number in range(20)]
    rows, [parent, *members] = pd.concat(fleet), incidents(replay(*fleet).run(DAY))
    assert [(row["kind"], row["parent"]) for row in members] == [("drop", parent["id"])] * 20
    theirs = [(rows["customer"] == row["customer"]) & rows["time"].between(row["start"], row["end"]) for row in members]
    assert parent["actual"] == sum(each.sum() for each in theirs) <= during(rows["time"], 0).sum()
    assert f"they had {parent['actual']:,.0f} orders" in parent["description"]

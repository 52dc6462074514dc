import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from offkilter import OffkilterError, files
from offkilter.config import load_pipeline
from offkilter.maintenance.rollback import roll_back
from offkilter.run.planner import make_plan
from offkilter.run.publish import Overtaken, publish
from offkilter_spark.job import run_stage
from tests.shop import day, orders


def test_nothing_shows_until_publish_and_twice_is_once(shop):
    before = shop.results()
    shop.deliver(1)
    plan = shop.prepare(1)
    assert shop.results() == before
    first = publish(plan)
    assert publish(plan) == first
    assert shop.scored_days() == [0, 1]


def test_a_stage_that_ran_again_needs_the_later_ones_again(shop):
    shop.deliver(1)
    plan = shop.prepare(1)
    assert make_plan(plan.pipeline, plan.request).id == plan.id
    run_stage(plan, "train", shop.spark)
    with pytest.raises(OffkilterError, match="evaluate has not run since"):
        publish(plan)
    run_stage(plan, "score", shop.spark)
    publish(plan)
    assert shop.scored_days() == [0, 1]


def test_two_runs_that_publish_at_once_lose_nothing_and_their_incident_becomes_one(shop):
    shop.deliver(1, orders(1, silent="cog"))
    first = shop.prepare(1)
    shop.deliver(2, orders(2).query("account != 'cog'"))
    second = shop.prepare(2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(publish, [first, second]))
    assert shop.scored_days() == [0, 1, 2]
    assert sum(row["actual"] for row in shop.rows("history") if row["time"].date() == day(2)) > 0

    # Day 2 was scored without knowing of day 1's incident, which any later run puts right.
    assert shop.run(0).repaired == [day(2)]
    assert len({row["id"] for row in shop.rows("incidents", customer="cog")}) == 1


def test_a_run_whose_data_was_corrected_meanwhile_is_not_published(shop):
    shop.deliver(1, orders(1, silent="cog"))
    stale = shop.prepare(1)
    shop.deliver(1)
    shop.run(1)
    with pytest.raises(Overtaken, match="newer data"):
        publish(stale)
    assert shop.rows("incidents") == []


def test_rollback_holds_the_previous_models_until_a_forced_retrain(shop):
    pipeline, first = load_pipeline(shop.file), shop.store.latest().current
    with pytest.raises(OffkilterError, match="no earlier models"):
        roll_back(pipeline)
    models = shop.rows("models")
    for number in range(1, 9):
        shop.deliver(number)
    shop.run(1, force=True)
    assert roll_back(pipeline) == first
    assert shop.scored_days() == [0, 1]

    assert "held after a rollback" in " ".join(shop.run(8).summary)
    assert shop.rows("models") == models
    shop.run(8, force=True)
    latest = shop.store.latest()
    assert (latest.held, latest.current.as_of) == (False, day(8))


def test_a_store_of_a_newer_format_is_refused(shop):
    latest = shop.store.latest()
    files.write(shop.store.manifest_uri(latest.number + 1), json.dumps({"format": latest.format + 1}).encode())
    for use in (lambda: shop.run(0), lambda: shop.rows("scores")):
        with pytest.raises(OffkilterError, match="a newer offkilter wrote this store"):
            use()

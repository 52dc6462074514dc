"""Runs on later days: what they read, train, score and repair."""

from datetime import timedelta

import pandas as pd
import pytest

from offkilter import OffkilterError
from offkilter.errors import NothingToDo, NotReady
from offkilter.run.report import run_report
from tests.pipelines import run_day
from tests.shop import Shop, at, day, orders


def test_a_daily_run_reads_the_new_file_and_trains_when_due(shop):
    shop.deliver(1)
    report = shop.run(1)
    assert report.summary[:2] == [f"Read {len(orders(1))} rows from 1 file.", "No model was due for training."]
    assert shop.scored_days() == [0, 1]

    shop.deliver(7, pd.concat(map(orders, range(2, 8))))
    assert f"Trained 6 customers on days through {day(6)}." in shop.run(7).summary
    assert shop.scored_days() == [0, 1, 7]


def test_late_and_corrected_files_repair_their_days(shop):
    shop.deliver(1, orders(1, silent="cog"))
    shop.run(1)
    [silence] = shop.rows("incidents")
    assert (silence["customer"], silence["day"]) == ("cog", day(1))

    shop.deliver(1, orders(1).drop(orders(1, silent="cog").index), name="late")
    shop.deliver(2)
    report = shop.run(2)
    assert (report.days, report.repaired) == ([day(2)], [day(1)])
    assert shop.rows("incidents") == []
    assert sum(row["actual"] for row in shop.rows("scores") if row["time"].date() == day(1)) == len(orders(1))

    shop.deliver(2, orders(2).iloc[::2])
    shop.run(2)
    assert sum(row["actual"] for row in shop.rows("scores") if row["time"].date() == day(2)) == len(orders(2)[::2])


def test_a_file_saved_again_unchanged_repairs_nothing_and_a_rerun_changes_nothing(shop):
    shop.deliver(1, orders(1, silent="cog"))
    shop.run(1)
    before = shop.results()
    shop.deliver(1, orders(1, silent="cog").sample(frac=1, random_state=0))
    assert shop.run(0).repaired == []
    shop.run(1)
    assert shop.results() == before


def test_the_same_runs_give_the_same_results(shop, tmp_path):
    twin = Shop(tmp_path, shop.spark)
    twin.deliver_history()
    twin.run(0)
    for each in (shop, twin):
        each.deliver(1, orders(1, silent="cog"))
        each.run(1)
    assert twin.results() == shop.results()


def test_a_new_metric_rebuilds_history_and_results(shop):
    shop.configure(metrics={"spend": "sum(amount)"})
    shop.deliver(1)
    shop.run(1)
    for table in ("history", "scores", "models"):
        assert {row["metric"] for row in shop.rows(table)} == {"spend"}
    assert shop.scored_days() == [0, 1]


def test_after_a_pause_every_ready_day_is_scored_and_a_missing_one_waits_for_its_file(shop):
    for number in (1, 3, 4):
        shop.deliver(number)
    report = shop.run_on_schedule(at(5, 6))
    assert (report.days, report.notices) == ([day(1), day(3), day(4)], [f"No data has arrived for {day(2)}."])
    assert shop.rows("incidents") == []

    shop.deliver(2)
    shop.deliver(5)
    assert shop.run_on_schedule(at(6, 6)).days == [day(2), day(5)]
    assert shop.scored_days() == [0, 1, 2, 3, 4, 5]


def test_a_day_without_data_is_refused_before_spark_and_publishes_nothing(shop):
    before = shop.store.latest()
    shop.spark, spark = None, shop.spark
    try:
        with pytest.raises(NotReady, match=f"No data has arrived for {day(1)}"):
            shop.run_on_schedule(at(2, 6))
        with pytest.raises(OffkilterError, match=f"The source has rows from {day(-42)} to {day(0)}"):
            shop.run(400)
        shop.configure(calendar={"closed": ["tue"]})
        with pytest.raises(NothingToDo, match="closed day"):
            shop.run_on_schedule(at(2, 6))
        shop.deliver(-3, name="late")
        with pytest.raises(NotReady, match=f"No data has arrived for {day(2)}"):
            shop.run_on_schedule(at(3, 6))
    finally:
        shop.spark = spark
    assert shop.store.latest() == before


def test_a_marker_holds_the_day_back(shop):
    shop.configure(source={"ready": {"marker": "data/{day}.ok"}})
    shop.deliver(1)
    with pytest.raises(NotReady, match=f"there is no .*{day(1)}.ok"):
        shop.run_on_schedule(at(2, 6))
    (shop.folder / "data" / f"{day(1)}.ok").write_text("done")
    assert shop.run_on_schedule(at(2, 6)).days == [day(1)]


def test_hourly_runs_find_an_outage_that_morning_and_continue_it(shop):
    rows, seen = orders(1, silent="cog"), []
    for hour in (13, 16):
        shop.deliver(1, rows[rows["at"] < at(1, hour, 5)])
        shop.run_on_schedule(at(1, hour, 5), intraday=True)
        assert max(row["time"] for row in shop.rows("scores")) == at(1, hour) - timedelta(hours=1)
        [incident] = shop.rows("incidents")
        assert (incident["customer"], incident["end"]) == ("cog", at(1, hour))
        seen.append(incident["id"])

    shop.deliver(1, rows)
    shop.run_on_schedule(at(2, 0, 5), intraday=True)
    shop.run_on_schedule(at(2, 2, 5), intraday=True)
    assert {*seen, *(row["id"] for row in shop.rows("incidents"))} == {seen[0]}
    assert len(shop.rows("scores", customer="cog")) == 2 * 24


def test_a_backfill_trains_models_of_its_own_and_leaves_the_current_ones(shop):
    models = shop.rows("models")
    assert f"Trained 6 customers on days through {day(-6)}." in shop.run(-5, backfill=True).summary
    assert shop.scored_days() == [-5, 0]
    assert shop.rows("models") == models
    assert shop.store.latest().model_version_for(day(-5), shop.store.latest().current.fingerprint).as_of == day(-5)


def test_scoring_one_day_by_hand_does_not_hide_the_day_before_it(shop):
    shop.run_on_schedule(at(1, 6))
    for number in (1, 2, 3):
        shop.deliver(number)
    shop.run(2)
    assert shop.run_on_schedule(at(4, 6)).days == [day(1), day(3)]


def test_mistyped_dates_neither_age_a_customer_nor_become_the_day_to_score(shop):
    shop.deliver(0, {"account": ["new", "new", "bolt"], "at": [at(-20000, 9), at(0, 9), at(90, 9)]}, name="typos")
    report = run_report(run_day(shop.file, shop.spark))
    assert report.days == [day(0)] and f"the last on {day(90)}" in report.notices[0]
    assert shop.rows("customers", customer="new")[0]["status"] == "learning"


def test_a_filter_that_keeps_nothing_is_named(shop):
    shop.configure(source={"where": "account = 'nobody'"})
    with pytest.raises(OffkilterError, match=r"source\.where keeps no row"):
        shop.run(0)

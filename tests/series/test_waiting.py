"""A day that is thin or cut short is waited for, and then judged as it stands."""

import pandas as pd
import pytest

from offkilter import OffkilterError
from offkilter.errors import Incomplete
from offkilter.run.report import run_report
from tests.pipelines import day_of_orders, run_day
from tests.shop import CUSTOMERS, at, day, orders

SILENCES = {("anvil", 1, "silence"), ("bolt", 1, "silence")}


def two_down_and_a_spike(number):
    return pd.concat(
        [orders(number).query("account not in ['anvil', 'bolt']"), day_of_orders(day(number), ["cog"], 7, 60)]
    )


def until_noon(number):
    return orders(number)[orders(number)["at"] < at(number, 12, 30)]


def own(incidents):
    return {each for each in incidents if each[0]}


def test_once_the_wait_is_over_absent_customers_are_silent_and_the_others_are_scored(shop):
    shop.deliver(1, two_down_and_a_spike(1))
    assert shop.run_on_schedule(at(2, 6)).notices == []
    assert own(shop.incidents()) == SILENCES | {("cog", 1, "spike")}

    shop.deliver(1, orders(1).query("account in ['anvil', 'bolt']"), name="late")
    shop.deliver(2)
    assert shop.run_on_schedule(at(3, 6)).repaired == [day(1)]
    assert shop.incidents() == {("cog", 1, "spike")}


def test_until_then_absent_customers_are_awaited_and_a_later_day_ends_the_wait(shop):
    shop.keep_waiting()
    shop.deliver(1, two_down_and_a_spike(1))
    with pytest.raises(Incomplete, match="half-delivered: it has rows for 4 of the 6 customers"):
        shop.run_on_schedule(at(2, 6))
    [notice] = shop.run(1).notices
    assert "half-delivered" in notice
    assert shop.incidents() == {("cog", 1, "spike")}
    assert shop.statuses(1) == dict.fromkeys(CUSTOMERS, "scored") | {"anvil": "unknown", "bolt": "unknown"}

    shop.deliver(2)
    assert shop.run_on_schedule(at(3, 6)).days == [day(1), day(2)]
    assert own(shop.incidents()) == SILENCES | {("cog", 1, "spike")}


def test_a_day_that_stops_for_everyone_is_scored_up_to_there_and_in_the_end_is_one_fleet_incident(shop):
    shop.keep_waiting()
    shop.deliver(1, until_noon(1))
    [notice] = shop.run(1).notices
    assert f"The data for {day(1)} stops at 12:" in notice
    assert max(row["time"] for row in shop.rows("scores")) == at(1, 11)
    assert shop.incidents() == set()

    shop.configure()
    assert shop.run(0).days == [day(0), day(1)]
    [fleet] = shop.rows("incidents", parent=None)
    assert fleet["customer"] is None and len(shop.rows("incidents", parent=fleet["id"])) == 6

    shop.deliver(1)
    shop.run(1)
    assert shop.incidents() == set()


def test_with_daily_buckets_a_day_that_stops_early_waits_whole(shop):
    shop.keep_waiting(every="1d")
    shop.deliver(1, until_noon(1))
    with pytest.raises(OffkilterError, match="stops at 12:"):
        shop.run(1)


def test_a_row_just_after_midnight_makes_no_day(shop):
    stray = pd.DataFrame({"account": ["cog"], "at": [at(2, 0) + pd.Timedelta(seconds=2)], "amount": [1.0]})
    shop.deliver(1, pd.concat([orders(1), stray]))
    report = run_report(run_day(shop.file, shop.spark))
    assert (report.days, report.notices, shop.incidents()) == ([day(1)], [], set())


def test_a_customer_whose_zone_is_ahead_of_the_files_makes_no_day(shop):
    (shop.folder / "customers.csv").write_text("customer,timezone\ncog,Pacific/Auckland\n")
    shop.configure(customers="customers.csv")
    shop.deliver(1)
    report = run_report(run_day(shop.file, shop.spark))
    assert (max(report.days), report.notices, shop.incidents()) == (day(1), [], set())

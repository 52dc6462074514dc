"""The store is the record: results outlive their files, and only `withdraw` takes a day out."""

import pandas as pd
import pytest

from offkilter import OffkilterError
from offkilter.anomaly.incidents.verdicts import current_verdicts, record_verdict
from offkilter.maintenance.rollback import roll_back
from offkilter.run.publish import Overtaken, publish
from offkilter.series.withdraw import withdraw_range
from tests.pipelines import day_of_orders
from tests.shop import CUSTOMERS, Shop, day, orders


def remove(shop, name):
    (shop.folder / "data" / f"{name}.parquet").unlink()


def rows_on(shop, table, number):
    return sum(row["actual"] for row in shop.rows(table) if row["time"].date() == day(number))


@pytest.fixture
def judged(shop):
    """Days 1 and 2 are scored, and a silence on day 1 is confirmed."""
    shop.deliver(1, orders(1, silent="cog"))
    shop.run(1)
    shop.deliver(2)
    shop.run(2)
    record_verdict(shop.store, shop.rows("incidents")[0]["id"], "real", "analyst")
    return shop


def test_results_and_verdicts_outlive_their_files_until_they_are_withdrawn(judged, command):
    judged.run(2)  # the verdict changes what is expected
    shop, before = judged, judged.results()
    remove(shop, day(1))
    shop.run(2)
    assert shop.results() == before

    kept = command("withdraw", shop.file, "--from", day(1), "--to", day(2))
    assert kept.exit_code == 1 and f"1 day again in full: {day(1)}" in " ".join(kept.output.split())
    assert shop.results() == before

    assert command("withdraw", shop.file, "--from", day(1), "--to", day(1), "--yes").exit_code == 0
    assert (shop.scored_days(), shop.incidents(), rows_on(shop, "history", 1)) == ([0, 2], set(), 0)
    assert current_verdicts(shop.store)["verdict"].to_pylist() == ["real"]

    shop.deliver(1, orders(1, silent="cog"))
    shop.run(2)
    assert shop.results() == before


def test_withdraw_settles_a_day_that_could_not_be_decided(judged, command):
    shop, other = judged, day_of_orders(day(1), CUSTOMERS, seed=3, per_hour=7)
    remove(shop, day(1))
    shop.deliver(1, other, name="other")
    assert any("can not be told" in notice for notice in shop.run(2).notices)
    assert rows_on(shop, "history", 1) == len(orders(1, silent="cog"))

    running = shop.prepare(2)
    assert command("withdraw", shop.file, "--from", day(1), "--to", day(1)).exit_code == 0
    assert rows_on(shop, "history", 1) == rows_on(shop, "scores", 1) == len(other)
    with pytest.raises(Overtaken, match="withdrawn"):
        publish(running)


@pytest.mark.parametrize(("first", "last", "message"), [(1, 0, "is after"), (5, 9, "holds no day")])
def test_a_range_without_days_is_refused(shop, first, last, message):
    with pytest.raises(OffkilterError, match=message):
        withdraw_range(shop.pipeline, day(first), day(last))


def test_a_source_that_only_ever_holds_a_week_gets_models(tmp_path, spark):
    shop = Shop(tmp_path, spark)
    shop.configure()
    for last in range(-28, 1, 7):
        week = pd.concat(orders(number, silent=None if number else "cog") for number in range(last - 7, last + 1))
        shop.deliver(last, week.iloc[100 * bool(last + 28) :], name="latest")
        assert shop.run(last).notices == []
    assert set(shop.statuses(0).values()) == {"scored"}
    assert shop.incidents() == {("cog", 0, "silence")}
    assert [rows_on(shop, "history", number) for number in range(-35, 0)] == [len(orders(n)) for n in range(-35, 0)]


def test_a_wrong_customer_column_for_one_run_leaves_no_mark(judged):
    shop = judged
    shop.run(2, force=True)
    remove(shop, day(1))
    before, generations = shop.results(), shop.store.latest().generations
    shop.configure(source={"customer": "band", "columns": {"band": "if(amount > 20, 'large', 'small')"}})
    shop.run(2)
    assert {row["customer"] for row in shop.rows("models")} == {"large", "small"}

    shop.configure()
    shop.run(2)
    assert shop.results() == before
    roll_back(shop.pipeline)
    assert shop.store.latest().current == generations[-2]

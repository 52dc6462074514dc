"""Whole runs on real Spark. Each test starts from a copy of the same published first origin."""

import re
import shutil
from datetime import UTC, datetime, time

import pandas as pd
import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app
from offkilter.cli.commands import runs
from offkilter.errors import NothingToDo, OffkilterError
from offkilter.maintenance.forget import forget_customer
from offkilter.maintenance.repair import repair_store
from offkilter.maintenance.rollback import roll_back
from offkilter.series.withdraw import withdraw_range
from offkilter.store.query import query_tables
from tests.forecast.demand import SHOPS, Demand, day, sales, sold

HISTORY = sales(-69, 0), sales(0, 0, {"new": 50}), sales(-69, -40, {"gone": 70})


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, spark):
    demand = Demand(tmp_path_factory.mktemp("demand") / "live", spark)
    demand.folder.mkdir()
    demand.configure()
    demand.deliver("history", *HISTORY)
    demand.run()
    shutil.copytree(demand.folder, demand.folder.with_name("saved"))
    return demand


@pytest.fixture
def demand(first_run):
    shutil.rmtree(first_run.folder)
    shutil.copytree(first_run.folder.with_name("saved"), first_run.folder)
    return first_run


def without_actuals(rows):
    return rows.drop(columns="actual")


def test_the_first_run_forecasts_the_horizon_for_old_and_new_customers(demand):
    rows, customers = demand.forecast(0), demand.read("customers").set_index("customer")
    public = "customer metric origin time expected low_80 high_80 low_95 high_95 actual ahead naive scale"
    assert list(rows) == public.split()
    assert set(rows["customer"]) == {*SHOPS, "new"} and rows["actual"].isna().all()
    for shop, usual in SHOPS.items():
        own = rows[rows["customer"] == shop]
        assert list(own["time"].dt.date) == [day(number) for number in range(1, 8)]
        assert list(own["expected"] / usual) == pytest.approx([1, 1, 0, 1, 1, 1, 1], abs=0.2)
    assert dict(customers["status"]) == dict.fromkeys(SHOPS, "scored") | {"new": "learning", "gone": "inactive"}
    assert "pooled model" in customers["reason"]["new"] and "1 day of history" in customers["reason"]["new"]
    assert set(demand.read("models")["trained_through"]) == {day(0)}
    assert {"mase", "wape", "bias", "coverage_80", "coverage_95", "naive_mase"} < set(
        demand.read("evaluation")["metric"]
    )


def test_a_day_that_lacks_most_shops_brings_a_notice_although_the_wait_is_over(tmp_path, spark):
    demand, shops = Demand(tmp_path, spark), {f"shop {number}": 100 + number for number in range(6)}
    demand.configure()
    demand.deliver("history", sales(-35, -1, shops), sales(0, 0, shops)[:2])
    [notice] = demand.run().notices
    assert "rows for 2 of the 6 customers who always have some on a Thursday. The others count as" in notice
    demand.deliver("rest", sales(0, 0, shops)[2:])
    assert not demand.run().notices


def test_rows_after_the_origin_change_nothing(demand, tmp_path):
    wiser = Demand(tmp_path, demand.spark)
    wiser.configure()
    wiser.deliver("all", *HISTORY, sales(1, 20, {"ash": 9000, "birch": 1, "gone": 70, "unborn": 5}))
    wiser.run(0)
    for table in ("forecasts", "customers", "models", "evaluation", "contributions"):
        pd.testing.assert_frame_equal(wiser.read(table), demand.read(table))


def test_actuals_arrive_and_are_corrected_while_old_forecasts_stand(demand):
    first = demand.forecast(0)
    demand.deliver("next", sales(1, 4))
    report = demand.run()
    assert (report.days, demand.origins()) == ([day(4)], [0, 4])  # the days between get no forecast after the fact
    assert "No model was due for training." in report.summary
    assert demand.actuals(0) == [*sold(1, 4), None, None, None] and demand.actuals(0, "new")[:4] == [0] * 4

    second, corrected = demand.forecast(4), sales(1, 4)
    corrected.loc[corrected["store"] == "ash", "amount"] *= 2
    demand.deliver("next", corrected)
    demand.run()
    assert demand.actuals(0)[:4] == [2 * each for each in sold(1, 4)]
    assert without_actuals(demand.forecast(0)).equals(without_actuals(first))
    assert demand.forecast(4)["scale"][0] > second["scale"][0]

    demand.deliver("later", sales(5, 5), sales(7, 12))
    assert f"No data has arrived for {day(6)}." in demand.run().notices
    assert demand.actuals(0)[4:] == [*sold(5, 5), None, *sold(7, 7)]
    assert set(demand.read("models").query("customer in @SHOPS")["trained_through"]) == {day(12)}

    demand.deliver("last", sales(13, 13))
    assert "Updated the actuals of 1 origin." in demand.run().summary  # closed ones are not written again


def test_a_closed_sunday_is_an_origin_but_an_overdue_day_is_not(demand):
    demand.deliver("next", sales(1, 2))
    demand.run(3)
    assert demand.actuals(0)[:4] == [*sold(1, 2), 0, None] and len(demand.actuals(3)) == 7
    for number in (4, 10, 100):
        with pytest.raises(OffkilterError, match=f"The source has rows from {day(-69)} to {day(2)}"):
            demand.run(number)
    with pytest.raises(NothingToDo, match="is published"):
        demand.run(scheduled=True, intraday=True, now=datetime.combine(day(1), time(15), UTC))


def test_other_levels_and_another_meaning_leave_old_origins_as_they_were(demand):
    first = demand.forecast(0)
    demand.configure(levels=[50, 95], metrics={"sales": "sum(amount)", "days": "count(*)"}, horizon="2d")
    demand.deliver("next", sales(1, 4))
    demand.run()
    old, new = demand.forecast(0), demand.forecast(4)
    assert old["high_80"].equals(first["high_80"]) and old["high_50"].isna().all()
    assert new["high_80"].isna().all() and new["high_50"].notna().all()
    assert demand.actuals(0)[:5] == [*sold(1, 4), None]
    counts = query_tables(demand.store, "SELECT count(low_50) a, count(low_80) b, count(actual) c FROM forecasts")
    assert counts.to_pylist() == [{"a": len(new), "b": len(old), "c": 4 * 4}]
    assert {"mase", "sales.mase", "days.wape", "coverage_50"} < set(demand.read("evaluation")["metric"])

    demand.configure(metrics={"sales": "sum(amount) / 1000"})
    demand.deliver("later", sales(5, 5))
    demand.run()
    assert demand.actuals(0)[:5] == [*sold(1, 4), None]


@pytest.mark.slow
def test_withdrawn_origins_are_forecast_again_though_one_has_no_rows(demand):
    demand.deliver("next", sales(1, 4))
    demand.run(3)
    demand.run(4)
    whole = demand.read("forecasts")
    withdraw_range(demand.pipeline, day(2), day(4))
    assert demand.origins() == [0]
    assert demand.run(4).repaired == [day(3)]
    pd.testing.assert_frame_equal(demand.read("forecasts"), whole)


def test_a_listed_closed_day_is_a_zero(demand):
    demand.configure(calendar={"dates": [str(day(1))]})
    demand.deliver("next", sales(2, 2))
    assert not demand.run().notices and demand.actuals(0)[:2] == [0, *sold(2, 2)]


@pytest.mark.slow
def test_force_rollback_and_score_only(demand):
    first = demand.store.latest().current
    demand.run(0, force=True)
    assert demand.store.latest().current.tables["pools"] != first.tables["pools"]
    assert roll_back(demand.pipeline) == first
    demand.deliver("next", sales(1, 8))
    assert "The models are held after a rollback, until a forced retrain." in demand.run().summary
    with pytest.raises(OffkilterError, match="No models were trained"):
        demand.run(-1, score_only=True)
    assert (demand.store.latest().current, demand.origins()) == (first, [0, 8])


def test_repair_withdraw_and_forget(demand):
    demand.deliver("1", sales(1, 1))
    demand.deliver("2", sales(2, 2))
    demand.run()
    whole = demand.read("forecasts")
    part = next(part for part in demand.store.latest().parts("forecasts") if day(0) in part.days)
    (demand.folder / "store" / "demand" / part.path).write_bytes(b"damaged")
    assert repair_store(demand.pipeline).day == day(2)
    demand.run(2)
    pd.testing.assert_frame_equal(demand.read("forecasts"), whole)

    (demand.folder / "data" / "2.csv").unlink()
    assert withdraw_range(demand.pipeline, day(2), day(2), yes=True).day == day(0)
    demand.run(0)
    assert demand.origins() == [0] and demand.actuals(0)[1] is None

    forget_customer(demand.pipeline, "ash")
    demand.run()
    assert not any("ash" in set(demand.read(table)["customer"]) for table in ("forecasts", "customers", "models"))


def test_one_customer_fails_alone_and_many_fail_the_run(demand):
    demand.deliver("next", sales(1, 1).assign(amount=[1e200, 200, 400]))
    demand.run(force=True)
    [failed] = demand.read("customers").query("status == 'failed'").to_dict("records")
    assert failed["customer"] == "ash" and "too large" in failed["reason"]
    assert set(demand.forecast(1)["customer"]) == {"birch", "cedar", "new"}
    demand.deliver("later", sales(2, 2).assign(amount=[100, 1e200, 400]))
    with pytest.raises(OffkilterError, match="2 of 4 customers failed on 2025-03-15"):
        demand.run()


def test_a_backtest_equals_live_runs_and_is_graded_on_all_that_followed(demand, monkeypatch, command):
    monkeypatch.setattr(runs, "start_spark", lambda *_: demand.spark)
    demand.deliver("next", sales(1, 15))
    live = demand.store.latest()
    arguments = ["backtest", str(demand.file), "--from", str(day(0)), "--to", str(day(25)), "--step", "10d"]
    lines = CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout.splitlines()
    assert demand.store.latest() == live
    assert without_actuals(demand.forecast(0, backtest=True)).equals(without_actuals(demand.forecast(0)))
    assert demand.actuals(0, backtest=True) == sold(1, 7)
    assert demand.actuals(10, backtest=True) == [*sold(11, 15), None, None]  # a Sunday

    rows = demand.read("forecasts", backtest=True).dropna(subset="actual")
    scaled = (rows["expected"] - rows["actual"]).abs() / rows["scale"]
    mase = scaled.groupby([rows["customer"], rows["origin"]]).mean().mean()
    assert demand.read("evaluation", backtest=True).set_index("metric")["value"]["mase"] == pytest.approx(mase)
    assert lines[0] == "48 forecast buckets with an actual, from 2 origins."
    assert lines[3].split()[:2] == ["overall", f"{mase:.3f}"] and lines[-1].startswith(f"from {day(10)}")
    assert lines[5].startswith("2 days ahead")

    demand.configure(horizon="2d", levels=[50])
    command("backtest", demand.file, "--from", day(0), "--to", day(0), "--name", "short")
    compared = command("backtests", demand.file, "unnamed", "short").stdout
    cells = {name: rest for name, *rest in (re.split(r"\s{2,}", line) for line in compared.splitlines())}
    shared = scaled[(rows["origin"] == day(0)) & (rows["ahead"] <= 2)]
    assert cells["horizon"] == ["7d", "2d"] and "the 1 run that they share" in compared
    assert cells["sales: buckets with an actual"] == [str(len(shared))] * 2
    assert cells["sales: MASE"][0] == f"{shared.mean():.3f}" and cells["sales: within 50%"][0] == "-"


def test_weeks_are_forecast_once_each_from_their_last_day(tmp_path, spark):
    demand = Demand(tmp_path, spark)
    demand.configure(every="1w", horizon="3w")
    demand.deliver("history", sales(-143, 0))
    demand.run(0)
    rows = demand.forecast(-4).query("customer == 'ash'")
    assert list(rows["time"].dt.date) == [day(-3), day(4), day(11)] and rows["actual"].isna().all()
    assert list(rows["expected"]) == pytest.approx([600] * 3, rel=0.1)
    demand.deliver("1", sales(1, 2))
    assert "No new forecast was due." in demand.run(scheduled=True, now=datetime.combine(day(2), time(6), UTC)).summary
    demand.run(scheduled=True, now=datetime.combine(day(4), time(6), UTC))
    assert demand.origins() == [-4, 3] and demand.actuals(-4) == [sum(sold(-3, 3)), None, None]


@pytest.mark.slow
def test_a_backtest_of_a_source_with_a_row_a_month(tmp_path, spark, monkeypatch):
    monkeypatch.setattr(runs, "start_spark", lambda *_: spark)
    demand, months = Demand(tmp_path, spark), pd.date_range("2021-01-01", "2024-06-01", freq="MS")
    demand.configure(horizon="2mo")
    demand.deliver("months", pd.DataFrame({"store": "ash", "date": months, "amount": 100 + months.month}))
    arguments = ["backtest", str(demand.file), "--from", "2024-04-01", "--to", "2024-09-01"]
    assert CliRunner().invoke(build_app(), arguments, catch_exceptions=False).exit_code == 0
    rows = demand.read("forecasts", backtest=True).fillna({"actual": 0})
    assert [(f"{row.origin:%m-%d}", row.time.month, row.actual) for row in rows.itertuples()] == [
        ("04-30", 5, 105),
        ("04-30", 6, 106),
        ("05-31", 6, 106),
        ("05-31", 7, 0),
        ("06-30", 7, 0),
        ("06-30", 8, 0),
    ]


@pytest.mark.slow
def test_a_planned_promotion_raises_the_newest_forecast_when_it_arrives(tmp_path, spark):
    demand, rows = Demand(tmp_path, spark), sales(-139, 0)
    promoted = {str(day(number)) for number in range(-139, 1) if number * number % 11 < 2}
    demand.deliver("history", rows.assign(amount=rows["amount"] * (1 + rows["date"].isin(promoted))))
    demand.configure(covariates=[{"path": "promotions.csv", "time": "date", "missing": "zero"}])
    plans = pd.DataFrame({"date": sorted(promoted), "promo": 1})
    plans.to_csv(tmp_path / "promotions.csv", index=False)
    demand.run()
    before = demand.forecast(0)["expected"][4]
    plans.loc[len(plans)] = str(day(5)), 1
    plans.to_csv(tmp_path / "promotions.csv", index=False)
    assert demand.run(-7).repaired == [day(0)]
    assert demand.forecast(0)["expected"][4] > 1.5 * before
    causes = demand.read("contributions").query("cause == 'promo' and customer == 'ash'")
    assert day(5) in set(causes["time"].dt.date)

"""Real runs on the same data, with and without verdicts in between."""

import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import offkilter
from offkilter.anomaly.incidents.verdicts import current_verdicts, record_verdict, undo_verdict
from offkilter.config import load_pipeline
from offkilter.maintenance.forget import forget_customer
from offkilter.maintenance.rollback import roll_back
from offkilter.run.report import run_report
from offkilter.store import Store
from tests.pipelines import run_day, write_pipeline

FIRST, LATER_DAYS = date(2025, 5, 12), 11
# What each customer's usual rate is multiplied by, on which days from the first incident on.
EVENTS = {
    "false_alarm": (5, [0, 4]),
    "mute": (5, [0, 2, 6]),
    "undone": (0.1, [0, 4]),
    "new_normal": (0.25, range(LATER_DAYS + 1)),
    "real": (4, range(LATER_DAYS + 1)),
}


def write_orders(folder):
    random = np.random.default_rng(0)
    hours = pd.date_range(
        FIRST - timedelta(days=42), FIRST + timedelta(days=LATER_DAYS + 1), freq="h", inclusive="left"
    )
    offsets, orders = (hours - pd.Timestamp(FIRST)).days, []
    for account in [*EVENTS, *(f"steady {number}" for number in range(7))]:
        factor, days = EVENTS.get(account, (1, []))
        counts = random.poisson(8 * np.where(offsets.isin(days), factor, 1))
        orders.append(pd.DataFrame({"account": account, "at": hours.repeat(counts) + pd.Timedelta(minutes=59)}))
    folder.mkdir()
    pd.concat(orders).to_parquet(folder / "orders.parquet", coerce_timestamps="us")


def days_flagged(file):
    incidents = offkilter.read(file, "incidents").to_pylist()
    return {name: [(row["day"] - FIRST).days for row in incidents if row["customer"] == name] for name in EVENTS}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, spark):
    """The pipeline files of both. The verdicts also have a rollback to get through."""
    judged, ignored = tmp_path_factory.mktemp("judged"), tmp_path_factory.mktemp("ignored")
    write_orders(judged / "data")
    files = [write_pipeline(folder, {"path": str(judged / "data")}) for folder in (judged, ignored)]
    run_day(files[0], spark, FIRST - timedelta(days=1))
    run_day(files[0], spark, FIRST, force=True)
    shutil.copytree(judged / "store", ignored / "store")

    store = Store.of(load_pipeline(files[0]))
    ids = {row["customer"]: row["id"] for row in offkilter.read(files[0], "incidents").to_pylist()}
    for verdict in ("false_alarm", "new_normal", "real"):
        record_verdict(store, ids[verdict], verdict, "analyst")
    record_verdict(store, ids["mute"], "mute", "analyst", until=FIRST + timedelta(days=4))
    record_verdict(store, ids["undone"], "false_alarm", "analyst")
    undo_verdict(store, ids["undone"], "analyst")
    for file in files:
        roll_back(load_pipeline(file))
        run_day(file, spark)
    return files


@pytest.mark.parametrize(
    ("customer", "judged", "ignored"),
    [
        ("false_alarm", [0], [0, 4]),
        ("mute", [0, 6], [0, 2, 6]),
        ("undone", [0, 4], [0, 4]),
        ("new_normal", [0], list(range(7))),
        ("real", list(range(LATER_DAYS + 1)), list(range(7))),
    ],
)
def test_a_verdict_changes_which_later_days_are_flagged(runs, customer, judged, ignored):
    assert [days_flagged(file)[customer] for file in runs] == [judged, ignored]


def test_what_a_false_alarm_holds_back_is_named_in_the_reason(runs):
    rows = offkilter.read(runs[0], "customers").to_pylist()
    held_back = [(row["customer"], (row["day"] - FIRST).days) for row in rows if "held back" in row["reason"]]
    assert held_back == [("false_alarm", 4)]


def test_verdicts_outlive_runs_and_a_rollback_but_not_their_customer(runs, tmp_path):
    pipeline = load_pipeline(shutil.copytree(runs[0].parent, tmp_path / "copy") / runs[0].name)
    store = Store.of(pipeline)
    assert current_verdicts(store)["customer"].to_pylist() == ["false_alarm", "new_normal", "real", "mute"]
    forget_customer(pipeline, "real")
    assert current_verdicts(store)["customer"].to_pylist() == ["false_alarm", "new_normal", "mute"]


def test_a_fleets_false_alarm_holds_back_its_like_but_not_one_customers_fall(tmp_path, spark):
    random, days = np.random.default_rng(0), pd.date_range(FIRST - timedelta(days=42), periods=49)
    rates = np.full((8, len(days)), 400.0)
    rates[:, [42, 45]] = rates[0, 48] = 150
    rows = (pd.DataFrame({"account": f"a{n}", "at": days.repeat(random.poisson(each))}) for n, each in enumerate(rates))
    (tmp_path / "data").mkdir()
    pd.concat(rows).to_parquet(tmp_path / "data" / "orders.parquet", coerce_timestamps="us")
    file = write_pipeline(tmp_path, {"path": str(tmp_path / "data")}, every="1d")
    run_day(file, spark, FIRST)
    [fleet] = [row["id"] for row in offkilter.read(file, "incidents").to_pylist() if not row["customer"]]
    record_verdict(Store.of(load_pipeline(file)), fleet, "false_alarm", "analyst")
    summary = " ".join(run_report(run_day(file, spark)).summary)
    assert f"A fleet incident on {FIRST + timedelta(days=3)} was held back" in summary
    later = [row for row in offkilter.read(file, "incidents").to_pylist() if row["day"] > FIRST]
    assert [(row["customer"], (row["day"] - FIRST).days) for row in later] == [("a0", 6)]

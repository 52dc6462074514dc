"""An event that a group shares, across Spark's tasks and in a run that catches up."""

from datetime import date, timedelta

import pandas as pd

from offkilter.buckets import days_between
from offkilter.config import load_pipeline
from offkilter.store import Store
from tests.pipelines import day_of_orders, rows_of, run_day, write_pipeline, write_rows

STORM = date(2025, 3, 11)
SHOPS = [f"shop {number:02}" for number in range(24)]


def test_an_owners_slow_day_is_one_incident_with_the_figures_of_the_raw_rows(tmp_path, spark):
    north, south = SHOPS[::2], SHOPS[1::2]
    owners = pd.DataFrame({"customer": north + south, "owner": ["O'Neil <north>"] * 12 + ["south"] * 12})
    owners.to_csv(tmp_path / "shops.csv", index=False)
    file = write_pipeline(tmp_path, customers="shops.csv")
    before = days_between(STORM - timedelta(43), STORM - timedelta(1))
    write_rows(tmp_path, "before", pd.concat(day_of_orders(day, SHOPS) for day in before))
    run_day(file, spark)
    slow = pd.concat([day_of_orders(STORM, north, per_hour=4.5), day_of_orders(STORM, south, seed=1)])
    write_rows(tmp_path, "since", pd.concat([slow, day_of_orders(STORM + timedelta(1), SHOPS)]))
    run_day(file, spark)

    [parent] = rows_of(file, "incidents", customer=None)
    members = {row["customer"]: row for row in rows_of(file, "incidents", parent=parent["id"])}
    assert parent["day"] == STORM and len(members) >= 9 and set(members) <= set(north)
    assert f"{len(members)} of 12 customers of O'Neil <north> fell below normal" in parent["description"]
    theirs = (
        slow["at"][slow["account"] == who].between(row["start"], row["end"], "left") for who, row in members.items()
    )
    assert parent["actual"] == sum(each.sum() for each in theirs)
    assert len(rows_of(file, "scores")) == 3 * 24 * len(SHOPS)
    write_rows(tmp_path, "next", day_of_orders(STORM + timedelta(2), SHOPS))
    run_day(file, spark)  # which sweeps what the run before left
    store = Store.of(load_pipeline(file))
    needed = set().union(*(store.manifest(number).paths() for number in store.numbers()))
    assert {store.path(str(each)) for each in tmp_path.rglob("scores-*.parquet")} <= needed  # the first pass's are gone

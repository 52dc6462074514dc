import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from offkilter import OffkilterError
from offkilter.buckets import day_buckets, days_between
from offkilter.config import load_pipeline
from offkilter.store import Store
from offkilter.store.published import published_table
from tests import pipelines
from tests.pipelines import day_of_orders, write_pipeline, write_rows

NOON = datetime(2025, 3, 3, 12, tzinfo=UTC)


def features(file, spark):
    output = pipelines.features(file, spark)
    return Store.of(load_pipeline(file)), output


def table(store, name):
    return published_table(store, name).to_pylist()


def test_odd_ids_columns_and_values_stay_as_typed(tmp_path, spark):
    ids = ["000123", "123", "123456789012345678", "123456789012345679", "a/b", "../x", "O'Neil", "<b>x</b>", "=1+1"]
    ids += ["{{ x }}", "NA", "東京"]
    rows = pd.DataFrame({"x[0]": ids, "paid.at": NOON.isoformat(), "Net (£)": range(len(ids)), "a,b": ids})
    (tmp_path / "data").mkdir()
    rows.to_csv(tmp_path / "data" / "rows.csv", index=False)
    source = {"customer": "x[0]", "time": "paid.at"}
    store, _ = features(
        write_pipeline(tmp_path, source, metrics={"Net (£)": "sum(`Net (£)`)"}, dimensions="a,b"), spark
    )
    assert {(row["customer"], row["metric"], row["actual"]) for row in table(store, "history")} == {
        (customer, "Net (£)", index) for index, customer in enumerate(ids)
    }
    assert {(row["dimension"], row["value"]) for row in table(store, "breakdown")} == {("a,b", each) for each in ids}


@pytest.mark.parametrize(
    ("zone", "every"), [("America/New_York", "1h"), ("Asia/Kolkata", "1h"), ("America/Santiago", "6h")]
)
def test_buckets_follow_the_local_clock_through_its_changes(tmp_path, spark, zone, every):
    days = [date(2025, 3, 9), date(2025, 4, 5), date(2025, 9, 7), date(2025, 11, 2)]
    times = pd.date_range("2025-03-01", "2025-11-10", freq="10min", tz="UTC")
    times = times[np.isin(times.tz_convert(zone).date, days)]
    write_rows(tmp_path, "rows", {"account": "a", "at": times})
    file = write_pipeline(tmp_path, {"timezone": zone}, every=every)
    store, _ = features(file, spark)
    starts = np.array([start for day in days for start, _ in day_buckets(day, zone, load_pipeline(file).bucket)])
    expected = Counter(starts[np.searchsorted(starts, times.asi8 // 10**9, "right") - 1].tolist())
    assert {row["time"].timestamp(): row["actual"] for row in table(store, "history")} == expected
    assert len(expected) == len(starts)


def test_a_huge_customer_leaves_spark_as_buckets(tmp_path, spark):
    day = NOON.date()
    huge = day_of_orders(day, ["huge"], per_hour=6000)
    write_rows(tmp_path, "rows", pd.concat([huge, day_of_orders(day, ["small"], per_hour=60)]))
    store, _ = features(write_pipeline(tmp_path), spark)
    history = table(store, "history")
    assert Counter(row["customer"] for row in history) == {"huge": 10, "small": 10}
    assert sum(row["actual"] for row in history if row["customer"] == "huge") == len(huge)


def test_rows_without_a_customer_or_a_time_are_counted(tmp_path, spark):
    rows = {"account": ["a"] * 201 + [None] * 50, "at": [None] + [NOON] * 250}
    write_rows(tmp_path, "rows", rows)
    with pytest.raises(OffkilterError, match=r"1 of 251 rows are unreadable .*rows\.parquet"):
        features(write_pipeline(tmp_path, {"max_rejected": 0}), spark)
    store, output = features(write_pipeline(tmp_path), spark)
    assert "Left out 50 rows without a customer." in output.summary
    assert output.summary[-1].startswith("Rejected 1 row without a time")
    assert [row["customer"] for row in table(store, "rejected")] == ["a"]
    assert [row["actual"] for row in table(store, "history")] == [200]

    write_rows(tmp_path, "rows", rows | {"at": [NOON] * 251})
    store, _ = features(write_pipeline(tmp_path), spark)
    assert table(store, "rejected") == []


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("sum(amount", "metrics.bad"),
        ("summ(amount)", "metrics.bad.*summ"),
        ("amount", r"metrics.bad.*not an aggregate"),
        ("max(account)", "metrics.bad.*not numbers"),
        ("sum(cast(account AS int))", "metrics.bad: its SQL failed on a value"),
    ],
)
def test_bad_sql_is_one_message(tmp_path, spark, sql, message):
    write_rows(tmp_path, "rows", {"account": ["a"], "at": [NOON], "amount": [1.0]})
    with pytest.raises(OffkilterError, match=message) as raised:
        features(write_pipeline(tmp_path, metrics={"bad": sql}), spark)
    assert len(str(raised.value)) < 400


def test_a_ratio_over_zero_is_unknown_for_that_customer_alone(tmp_path, spark):
    write_rows(tmp_path, "rows", {"account": ["a", "b"], "at": [NOON] * 2, "amount": [0.0, 4.0]})
    store, _ = features(write_pipeline(tmp_path, metrics={"rate": "count(*) / sum(amount)"}), spark)
    assert [row["actual"] for row in table(store, "history")] == [None, 0.25]


def test_a_customer_has_its_own_days(tmp_path, spark):
    write_rows(tmp_path, "rows", {"account": ["tokyo", "other"], "at": [NOON + timedelta(hours=6)] * 2})
    (tmp_path / "customers.csv").write_text("Account;Time Zone\ntokyo;Asia/Tokyo\nother;\n")
    store, _ = features(write_pipeline(tmp_path, customers="customers.csv", every="1d"), spark)
    assert [(row["customer"], row["time"]) for row in table(store, "history")] == [
        ("other", NOON - timedelta(hours=12)),
        ("tokyo", NOON + timedelta(hours=3)),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_history_after_additions_and_corrections_equals_a_rebuild(tmp_path, spark, seed):
    choose, days = random.Random(seed), days_between(date(2025, 1, 28), date(2025, 2, 4))
    metrics = {"spend": "sum(amount)", "middle": "median(amount)", "sizes": "count(DISTINCT int(amount))"}
    keys = {"source": {"where": "amount < 30", "columns": {"big": "amount > 20"}}, "metrics": metrics}
    file, present = write_pipeline(tmp_path, **keys, dimensions="big"), {}
    for step in range(4):
        for name in choose.sample("abcde", 2):
            if name in present:
                present[name] = present[name].assign(
                    amount=present[name]["amount"].sample(frac=1, random_state=step).values
                )
            else:
                own = ord(name)
                present[name] = pd.concat(
                    day_of_orders(day, choose.sample("xyz", 2), own, 1) for day in choose.sample(days, 2)
                )
            write_rows(tmp_path, name, present[name])
        store, _ = features(file, spark)
        rows = pd.concat(present.values()).query("amount < 30")
        grouped = rows.groupby(["account", rows["at"].dt.floor("h")])["amount"]
        expected = {
            "spend": grouped.sum(),
            "middle": grouped.median(),
            "sizes": grouped.agg(lambda x: len(set(x // 1))),
        }
        assert {(row["metric"], row["customer"], row["time"]): row["actual"] for row in table(store, "history")} == (
            pytest.approx({(name, *key): value for name, each in expected.items() for key, value in each.items()})
        )

    # One file, in another order, on other partitions.
    (tmp_path / "rebuild").mkdir()
    write_rows(tmp_path / "rebuild", "all", pd.concat(present.values()).sample(frac=1, random_state=seed))
    rebuilt, _ = features(write_pipeline(tmp_path / "rebuild", **keys, dimensions="big"), spark)
    for name in ("history", "breakdown", "activity"):
        assert sorted(map(str, table(store, name))) == sorted(map(str, table(rebuilt, name)))
    assert store.latest().sources.days == rebuilt.latest().sources.days


def test_a_date_without_a_time_is_the_same_day_in_every_zone(tmp_path, spark):
    write_rows(tmp_path, "rows", {"account": ["west"], "at": [NOON.date()]})
    (tmp_path / "customers.csv").write_text("customer,timezone\nwest,America/Chicago\n")
    store, _ = features(write_pipeline(tmp_path, customers="customers.csv"), spark)
    assert [row["day"] for row in table(store, "activity")] == [NOON.date()]

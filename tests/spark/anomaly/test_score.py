"""train, evaluate and score together, on a fleet of awkward customers."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import offkilter
from offkilter import OffkilterError
from offkilter.buckets import days_between
from offkilter_spark.fanout import fan_out
from offkilter_spark.series import batches
from tests.pipelines import day_of_orders, rows_of, run_day, write_pipeline, write_rows

LAST = date(2025, 3, 10)
STEADY = ["000123", "123", "../x", "O'Neil", "{{ x }}", "東京"]
METRICS = {"orders": "count(*)", "spend": "sum(amount)", "typical": "avg(amount)"}


def awkward_rows():
    rows = pd.concat(
        day_of_orders(day, [*STEADY, "broken", "young", "once"]) for day in days_between(LAST - timedelta(42), LAST)
    )
    rows = rows.reset_index(drop=True)
    rows.loc[rows["account"] == "broken", "amount"] = 1e308  # the sums overflow
    young = (rows["account"] == "young") & (rows["at"].dt.date <= LAST - timedelta(3))
    once = (rows["account"] == "once") & (rows.index != rows.index[rows["account"] == "once"][-1])
    return rows[~young & ~once]


@pytest.fixture(scope="module")
def scored(tmp_path_factory, spark):
    folder = tmp_path_factory.mktemp("awkward")
    write_rows(folder, "rows", awkward_rows())
    file = write_pipeline(folder, metrics=METRICS)
    run_day(file, spark)
    return file


def test_every_customer_has_a_status_and_one_that_fails_stops_no_other(scored):
    customers = {row["customer"]: row for row in rows_of(scored, "customers", day=LAST)}
    assert {name: row["status"] for name, row in customers.items()} == dict.fromkeys(STEADY, "scored") | {
        "young": "learning",
        "once": "learning",
        "broken": "failed",
    }
    assert all(customers[name]["reason"] for name in ("young", "once", "broken"))
    assert customers["broken"]["surprise"] is None
    assert rows_of(scored, "scores", customer="broken") == []
    assert rows_of(scored, "incidents") == []


def test_an_hour_without_rows_is_zero_for_a_count_and_unknown_for_an_average(scored):
    night = [row for row in rows_of(scored, "scores", customer="123") if row["time"].hour == 3]
    assert {row["metric"]: row["actual"] for row in night if row["actual"] is not None} == {"orders": 0, "spend": 0}


def test_models_have_not_seen_the_day_and_are_measured_against_the_baseline(scored):
    models = [row for row in rows_of(scored, "models") if row["customer"] in STEADY]
    assert Counter(row["metric"] for row in models) == dict.fromkeys(METRICS, len(STEADY))
    assert all(row["trained_through"] < LAST and 0 < row["holdout_loss"] < 1.1 * row["baseline_loss"] for row in models)
    counts = rows_of(scored, "scores", metric="orders", customer="123")
    assert all(row["low"] <= row["expected"] <= max(row["high"], 0.5) for row in counts)
    assert np.mean([row["expected"] for row in counts if 8 <= row["time"].hour < 18]) == pytest.approx(6, rel=0.15)


def test_row_order_and_the_division_into_tasks_change_nothing(scored, tmp_path, spark, monkeypatch):
    shuffled = awkward_rows().sample(frac=1, random_state=0)
    for piece in range(3):
        write_rows(tmp_path, str(piece), shuffled.iloc[piece::3])
    monkeypatch.setattr(batches, "_BATCH_BUCKETS", 3000)
    file = write_pipeline(tmp_path, metrics=METRICS)
    run_day(file, spark)
    for table in ("history", "scores", "customers", "models"):
        assert offkilter.read(file, table) == offkilter.read(scored, table)


def test_too_many_failures_fail_the_run_and_publish_nothing(scored, spark):
    before = offkilter.read(scored, "customers")
    write_pipeline(scored.parent, metrics=METRICS, model={"max_failed": 0})
    with pytest.raises(OffkilterError, match=r'1 of 9 customers failed .* model.max_failed .* "broken"'):
        run_day(scored, spark)
    assert offkilter.read(scored, "customers") == before


def test_a_task_uses_its_own_core_and_not_the_nodes(spark):
    def threads(_):
        import lightgbm  # noqa: F401
        import pyarrow
        from threadpoolctl import threadpool_info

        return {pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())}

    assert fan_out(spark, threads, [1, 2]) == [{1}, {1}]

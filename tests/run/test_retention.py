"""Retention and compaction, on stores that are written directly."""

import os
import time
from datetime import date, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter import files
from offkilter.anomaly.tables import CUSTOMERS
from offkilter.run import retention
from offkilter.run.folder import drop_lease, run_key, take_lease
from offkilter.run.retention import kept_model_versions, sweep
from offkilter.store import Store
from offkilter.store.compaction import compact
from offkilter.store.manifest import Manifest, ModelVersion, Output
from offkilter.store.parts import read_parts, write_part
from offkilter.store.published import published_table
from offkilter.store.query import query_tables
from offkilter.store.timings import record_timing

FIRST = date(2025, 1, 20)


def write_days(store, run, numbers, status):
    days = [FIRST + timedelta(days=number) for number in numbers]
    rows = pa.Table.from_pylist([{"customer": "a", "day": day, "status": status} for day in days], CUSTOMERS)
    parts = write_part(store, f"data/{run_key(run)}/score", "customers", rows, by_day=True)
    return Output(tables={"customers": parts}, replaces={"customers": tuple(days)})


def publish_days(store, run, numbers):
    take_lease(store, run, store.latest().number)
    store.commit(
        store.latest().apply(write_days(store, run, numbers, run)).model_copy(update={"kind": "anomaly"}), "publish"
    )
    record_timing(store, run, FIRST, "score", "success", 1)
    compact(store, f"data/{run_key(run)}/compact")
    sweep(store)
    drop_lease(store, run)


@given(st.lists(st.sets(st.integers(0, 24), min_size=1, max_size=4), min_size=1, max_size=14))
def test_a_day_shows_its_last_write_whatever_is_merged_or_removed(tmp_path_factory, writes):
    store, expected = Store(str(tmp_path_factory.mktemp("store"))), {}
    for index, numbers in enumerate(writes):
        publish_days(store, f"run{index}", sorted(numbers))
        expected |= dict.fromkeys(numbers, f"run{index}")
    rows = published_table(store, "customers")
    assert [((row["day"] - FIRST).days, row["status"]) for row in rows.to_pylist()] == sorted(expected.items())
    assert query_tables(store, "SELECT * FROM customers ORDER BY day") == rows
    assert all(files.stat(store.uri(path)) for number in store.numbers() for path in store.manifest(number).paths())


def test_files_do_not_pile_up_and_no_row_is_lost(tmp_path):
    store, counts = Store(str(tmp_path)), []
    for number in range(200):
        publish_days(store, f"run{number}", [number])
        counts.append(len(list(files.walk(store.root))))
    assert max(counts[100:]) <= max(counts[:100]) + 8
    assert published_table(store, "customers").num_rows == published_table(store, "runs").num_rows == 200


@pytest.mark.parametrize("abandoned", [False, True])
def test_a_running_run_keeps_its_files_and_its_base_until_it_is_abandoned(tmp_path, abandoned):
    store = Store(str(tmp_path))
    publish_days(store, "first", [0])
    base = store.latest()
    take_lease(store, "slow", base.number)
    [unpublished] = write_days(store, "slow", [1], "slow").tables["customers"]
    if abandoned:
        then = time.time() - retention.ABANDONED_AFTER.total_seconds() - 1
        for entry in files.walk(store.root):
            os.utime(entry.uri, (then, then))
    for number in range(retention.KEPT_MANIFESTS + 2):
        publish_days(store, f"run{number}", [0])
    assert (files.stat(store.uri(unpublished.path)) is None) == abandoned
    assert (base.number not in store.numbers()) == abandoned
    if not abandoned:
        assert read_parts(store, base.parts("customers"))["status"].to_pylist() == ["first"]


def test_a_writer_that_fell_behind_can_not_take_a_freed_number(tmp_path):
    store = Store(str(tmp_path))
    behind = store.latest()
    for number in range(retention.KEPT_MANIFESTS + 2):
        publish_days(store, f"run{number}", [0])
    assert 1 not in store.numbers()
    assert store.commit(behind, "publish") is None


def test_a_year_of_models_keeps_those_that_serve_the_last_five_weeks():
    kept = ()
    for week in range(52):
        new = ModelVersion(id=str(week), as_of=FIRST + timedelta(weeks=week), fingerprint="", tables={})
        kept = kept_model_versions((*kept, new))
    assert [each.id for each in kept] == ["46", "47", "48", "49", "50", "51"]


def test_models_for_a_changed_pipeline_file_become_current_even_for_an_earlier_day():
    def trained(manifest, days_before, fingerprint):
        models = ModelVersion(id="", as_of=FIRST - timedelta(days=days_before), fingerprint=fingerprint, tables={})
        return manifest.apply(Output(generations=(models,))).apply(Output())

    changed = trained(trained(Manifest(), 0, "before"), 1, "after")
    assert changed.current.fingerprint == "after"
    assert trained(changed, 5, "after").current == changed.current

"""The commands, with the source, the store and an output on Azure."""

import json
import os
import subprocess
import sys
import uuid
from collections import Counter

import pandas as pd
import pytest

import offkilter
from offkilter import files
from offkilter.config import load_pipeline
from offkilter.sources.files.content import FETCHED_WHOLE
from offkilter.store import Store
from tests.azure_front import front, hierarchy
from tests.azurite import ACCOUNT, KEY, upload
from tests.pipelines import day_of_orders, features, run_day, write_pipeline, write_rows
from tests.shop import CUSTOMERS, RESULTS, day

__all__ = ["front", "hierarchy"]


def typed(*words):
    done = subprocess.run([sys.executable, "-m", "offkilter", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def assert_same_tables(ours, theirs):
    for name in RESULTS:
        tables = [offkilter.read(each, name).to_pandas() for each in (ours, theirs)]
        keys = [key for key in ("customer", "metric", "time", "id") if key in tables[0]]
        assert len(tables[0]) or name == "incidents"
        pd.testing.assert_frame_equal(*(rows.sort_values(keys, ignore_index=True) for rows in tables), rtol=1e-9)


def moved(shop, root, folder, **keys):
    upload(shop.folder / "data", f"{root}/the data%20")
    keys |= {"store": f"{root}/a store%41", "alerts": {"per_customer_month": 0.001}}
    return write_pipeline(folder, {"path": f"{root}/the data%20"}, **keys)


def test_a_pipeline_gives_the_same_tables_as_on_disk_and_can_be_kept_up(
    shop, azure, azure_for_tasks, command, tmp_path
):
    file = moved(shop, azure, tmp_path, outputs=[{"path": f"{azure}/bi"}])
    run_day(file, shop.spark, day(0))
    assert_same_tables(file, shop.file)
    assert "FAILED" not in command("doctor", file).output
    assert command("export", file, "history").stdout == command("export", shop.file, "history").stdout
    count = "SELECT count(DISTINCT customer) AS n FROM history"
    assert typed("query", file, count).split()[1:] == ["6"]  # in a process, whose end waits for Arrow's threads

    store = Store.of(load_pipeline(file))
    files.write(store.uri(store.latest().parts("scores")[0].path), b"damaged")
    assert "The store is repaired" in command("repair", file).output
    assert_same_tables(file, shop.file)

    assert "is up to date" not in command("forget", file, "anvil").output
    assert command("query", file, count).stdout.split()[1:] == ["5"]
    assert "is up to date" in command("outputs", file).output
    written = [files.read(entry.uri) for folder in (store.root, f"{azure}/bi") for entry in files.walk(folder)]
    assert written and not any(KEY.encode() in content for content in written)


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.csv.zip", "rows.parquet"])
def test_a_large_file_is_read_a_piece_at_a_time(azure, azure_for_tasks, spark, tmp_path, name):
    rows = day_of_orders(day(0), CUSTOMERS, per_hour=1000)
    rows["note"] = [uuid.uuid4().hex + uuid.uuid4().hex for _ in rows.index]
    (tmp_path / "data").mkdir()
    (rows.to_parquet if name.endswith("parquet") else rows.to_csv)(tmp_path / "data" / name, index=False)
    upload(tmp_path / "data", f"{azure}/data")
    assert files.stat(f"{azure}/data/{name}").size > FETCHED_WHOLE
    output = features(write_pipeline(tmp_path, {"path": f"{azure}/data"}), spark)
    assert output.sources.days[day(0)].rows == len(rows)


def test_a_model_learns_from_labels_in_a_file_of_their_own(azure, azure_for_tasks, spark, tmp_path):
    rows = pd.DataFrame({"key": range(400), "x": [0, 1] * 200, "y": [0, 0, 1, 1] * 100})
    labels = rows.assign(late=rows["x"] + rows["y"] == 2).drop(columns=["x", "y"])[:380]
    for name, table in {"rows": rows, "labels": labels}.items():
        files.write(f"{azure}/{name}/a.csv", table.to_csv(index=False).encode())
    source = {"path": f"{azure}/rows", "id": "key", "customer": None, "time": None}
    label = {"column": "late", "path": f"{azure}/labels"}
    run_day(file := write_pipeline(tmp_path, source, kind="supervised", label=label, store=f"{azure}/store"), spark)
    predicted = offkilter.read(file, "predictions").to_pandas()
    assert Counter(predicted["prediction"].astype(str).str.lower()) == {"true": 100, "false": 300}


def test_init_writes_a_pipeline_file_for_an_address(azure, command, tmp_path):
    write_rows(tmp_path, "rows", day_of_orders(day(0), CUSTOMERS))
    upload(tmp_path / "data", f"{azure}/my orders")
    assert command("init", f"{azure}/my orders", "--out", tmp_path).exit_code == 0
    source = load_pipeline(tmp_path / "my-orders.yaml").source
    assert (source.address, source.customer) == (f"{azure}/my orders", "account")


@pytest.mark.slow
def test_the_dag_runs_real_spark_with_only_a_connection(shop, hierarchy, tmp_path, monkeypatch):
    file = moved(
        shop, hierarchy, tmp_path, cluster={"type": "local", "master": "local[2]", "storage_connection": "lake"}
    )
    with monkeypatch.context() as machine:
        extra = {"connection_string": os.environ["AZURE_STORAGE_CONNECTION_STRING"]}
        machine.setenv("AIRFLOW_CONN_LAKE", json.dumps({"conn_type": "wasb", "extra": extra}))
        machine.setenv("AZURE_STORAGE_CONNECTION_STRING", f"BlobEndpoint=https://127.0.0.1:9/{ACCOUNT}")
        shown = typed("run", file, "--airflow", "--date", day(0))
    assert_same_tables(file, shop.file)
    logs = [log.read_text() for log in (tmp_path / ".offkilter").rglob("*.log")]
    stored = [files.read(entry.uri).decode(errors="replace") for entry in files.walk(hierarchy)]
    assert logs and not any(KEY in text for text in [shown, *logs, *stored])

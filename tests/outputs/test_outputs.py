"""Folders and databases hold what the store has published, and are read without any knowledge of it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import boto3
import duckdb
import pyarrow.dataset as ds
import pytest

from offkilter import OffkilterError, files, outputs
from offkilter.anomaly.incidents.verdicts import record_verdict, undo_verdict
from offkilter.cli.commands.doctor import run_checks
from offkilter.config import load_pipeline
from offkilter.maintenance.forget import forget_customer
from offkilter.outputs import write_outputs
from offkilter.outputs.database import _DatabaseTable
from offkilter.store.compaction import compact
from tests.airflow.runs import pipeline_dag, run
from tests.pipelines import day_of_orders
from tests.shop import day, orders

COLUMNS = {
    "history": "customer, metric, time, actual",
    "scores": "customer, metric, time, actual, expected, surprise",
    "customers": "customer, day, status",
    "incidents": "id, customer, day, kind, description",
    "models": "customer, metric, type",
}


class InFolder:
    def __init__(self, folder):
        self.folder, self.keys = folder, {"path": str(folder)}

    def select(self, columns, table):
        rows = duckdb.sql(f"SELECT {columns} FROM '{self.folder}/{table}/**/*.parquet'").to_arrow_table()
        return [tuple(row.values()) for row in rows.to_pylist()]

    def lose(self, table):
        shutil.rmtree(self.folder / table)


class InDatabase:
    def __init__(self, warehouse):
        self.warehouse, self.keys = warehouse, {"connection": "warehouse", "schema": 'My "BI" %s'}

    def select(self, columns, table):
        return self.warehouse.run(f'SELECT {columns} FROM "My ""BI"" %s".orders_{table}')

    def lose(self, table):
        self.warehouse.run(f'DROP TABLE "My ""BI"" %s".orders_{table}')


@pytest.fixture(params=["folder", "database"])
def output(request, shop, tmp_path):
    found = InFolder(tmp_path / "bi") if request.param == "folder" else InDatabase(request.getfixturevalue("warehouse"))
    shop.configure(outputs=[found.keys])
    return found


def assert_equal(output, shop):
    for table, columns in COLUMNS.items():
        published = [tuple(row[name] for name in columns.split(", ")) for row in shop.rows(table)]
        assert sorted(output.select(columns, table)) == sorted(published), table


def rows_written(shop):
    said = write_outputs(shop.pipeline)[0]
    return 0 if said.endswith("is up to date.") else int(said.split()[1].replace(",", ""))


def test_it_follows_runs_repairs_and_verdicts(shop, output):
    write_outputs(shop.pipeline)
    assert_equal(output, shop)
    assert rows_written(shop) == 0

    shop.deliver(1, orders(1, silent="bolt"))
    shop.run(1)
    assert 0 < rows_written(shop) < len(shop.rows("history")) / 4
    assert_equal(output, shop)
    (incident,) = shop.rows("incidents")
    record_verdict(shop.store, incident["id"], "real", "ops")
    assert rows_written(shop) == 1
    assert output.select("verdict, verdict_by", "incidents") == [("real", "ops")]
    undo_verdict(shop.store, incident["id"], "ops")
    write_outputs(shop.pipeline)
    assert output.select("verdict", "incidents") == [(None,)]

    shop.deliver(1)
    shop.run(1)
    output.lose("history")
    write_outputs(shop.pipeline)
    assert shop.rows("incidents") == []
    assert_equal(output, shop)


def test_forget_and_withdraw_reach_it(shop, output, command):
    write_outputs(shop.pipeline)
    command("forget", shop.file, "cog")
    assert ("cog",) not in output.select("customer", "history")
    assert_equal(output, shop)
    (shop.folder / "data").rename(shop.folder / "away")
    try:
        command("withdraw", shop.file, "--from", day(-1), "--to", day(0), "--yes")
    finally:
        (shop.folder / "away").rename(shop.folder / "data")
    assert max(output.select("day", "history")) == (day(-2),)
    assert_equal(output, shop)


def test_a_customer_who_is_forgotten_during_a_write_does_not_come_back(shop, output, monkeypatch):
    write = outputs._write

    def then_forget(destination, content):
        written = write(destination, content)
        if content.name == "history" and not shop.store.latest().forgotten:
            forget_customer(shop.pipeline, "cog")
        return written

    monkeypatch.setattr(outputs, "_write", then_forget)
    write_outputs(shop.pipeline)
    assert_equal(output, shop)


def test_a_copy_of_the_pipeline_with_another_store_must_ask_to_replace_it(shop, output, tmp_path):
    shutil.copytree(shop.store.root, tmp_path / "store/orders")
    copy = load_pipeline(shutil.copy(shop.file, tmp_path))
    forget_customer(copy, "cog")
    write_outputs(shop.pipeline)
    with pytest.raises(OffkilterError, match=r"another store.*--replace"):
        write_outputs(copy)
    assert_equal(output, shop)
    write_outputs(copy, replace=True)
    assert ("cog",) not in output.select("customer", "history")
    with pytest.raises(OffkilterError, match="another store"):
        write_outputs(shop.pipeline)


def test_rows_that_somebody_deleted_or_added_are_put_right(shop, warehouse):
    output, table = InDatabase(warehouse), '"My ""BI"" %s".orders_'
    shop.configure(outputs=output.keys)
    write_outputs(shop.pipeline)
    warehouse.run(f"TRUNCATE {table}scores, {table}models; INSERT INTO {table}history (day) VALUES ('2030-01-01')")
    assert rows_written(shop) == len(shop.rows("scores")) + len(shop.rows("models"))
    assert_equal(output, shop)


def test_forget_says_that_an_output_still_has_the_customer(shop, command):
    shop.configure(outputs={"connection": "undefined"})
    with pytest.raises(OffkilterError, match='may still hold the rows of "cog"'):
        command("forget", shop.file, "cog")


def test_a_table_that_is_no_longer_listed_keeps_no_rows(shop, output):
    write_outputs(shop.pipeline)
    shop.configure(outputs=output.keys | {"tables": ["scores"]})
    assert "Emptied history," in write_outputs(shop.pipeline)[0]
    assert "Emptied" not in write_outputs(shop.pipeline)[0]
    assert output.select("customer", "scores")
    if isinstance(output, InFolder):
        assert sorted(each.name for each in output.folder.iterdir()) == ["_offkilter.json", "scores"]
    else:
        assert output.select("customer", "history") == []


def test_a_connection_that_is_lost_leaves_whole_tables_and_the_other_output_is_written(shop, warehouse, monkeypatch):
    database, folder, put = InDatabase(warehouse), InFolder(shop.folder / "data/bi"), _DatabaseTable.put
    shop.configure(outputs=[database.keys, folder.keys])
    write_outputs(shop.pipeline)
    before = sorted(database.select("*", "history"))
    shop.deliver(1)
    shop.deliver(2, day_of_orders(day(2), ["x'); DROP TABLE t; --\0"]), name="odd")
    assert "Read" in shop.run(1).summary[0]  # and not its own output, which lies among the data

    def then_lose(self, piece, stamp, *, is_new):
        put(self, piece, stamp, is_new=is_new)
        if self.name == "history" and is_new:
            others = "datname = current_database() AND pid != pg_backend_pid()"
            warehouse.run(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")

    monkeypatch.setattr(_DatabaseTable, "put", then_lose)
    with pytest.raises(OffkilterError, match=r"was lost.*\n.*catches up"):
        write_outputs(shop.pipeline)
    monkeypatch.setattr(_DatabaseTable, "put", put)
    assert sorted(database.select("*", "history")) == before
    assert_equal(folder, shop)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_outputs, [shop.pipeline] * 2))
    assert len(database.select("*", "history")) == len(shop.rows("history"))


def test_nobody_elses_table_or_folder_is_touched(shop, warehouse, tmp_path):
    warehouse.run("CREATE TABLE orders_scores AS SELECT 1 AS theirs")
    files.write(f"{tmp_path}/_offkilter.json", b'{"store": "other", "tables": {}}')
    shop.configure(outputs=[{"connection": "warehouse"}, {"path": str(tmp_path)}, {"path": "x", "tables": "incidnets"}])
    with pytest.raises(OffkilterError, match=r'(?s)orders_scores exists.*another store.*Did you mean "incidents"'):
        write_outputs(shop.pipeline)
    assert warehouse.run("SELECT * FROM orders_scores") == [(1,)]
    assert [verdict for verdict, name, _ in run_checks(shop.pipeline) if name == "output"] == ["ok", "FAILED", "FAILED"]


def test_a_compaction_of_the_store_rewrites_nothing(shop, tmp_path, monkeypatch):
    shop.configure(outputs={"path": str(tmp_path), "tables": ["history", "scores"]})
    for number in (1, 2):
        shop.deliver(number)
        shop.run(number)
    write_outputs(shop.pipeline)
    before = shop.store.latest().parts("scores")
    monkeypatch.setattr("offkilter.store.compaction._OPEN_MONTH_FILES", 1)
    compact(shop.store, "data/test/compact")
    assert shop.store.latest().parts("scores") != before
    assert rows_written(shop) == 0


def test_glue_describes_what_the_files_hold(shop, aws):
    shop.configure(outputs={"path": f"{aws}/bi", "connection": "aws_default", "schema": "analytics"})
    write_outputs(shop.pipeline)
    glue, table = boto3.client("glue"), {"DatabaseName": "analytics", "TableName": "orders_history"}
    described = glue.get_table(DatabaseName="analytics", Name="orders_history")["Table"]
    partitions = [each["StorageDescriptor"]["Location"] for each in glue.get_partitions(**table)["Partitions"]]
    assert sorted(partitions) == [f"{aws}/bi/history/day={day(number)}/" for number in range(-42, 1)]
    system, path = files.arrow_path(partitions[0])
    types = {"string": "string", "double": "double", "int64": "bigint", "timestamp[us, tz=UTC]": "timestamp"}
    stored = [{"Name": each.name, "Type": types[str(each.type)]} for each in ds.dataset(path, filesystem=system).schema]
    assert described["StorageDescriptor"]["Columns"] == stored


def test_its_task_fails_alone_and_the_next_run_catches_up(shop, warehouse, monkeypatch):
    output = InDatabase(warehouse)
    shop.configure(outputs=output.keys)
    shop.deliver(1)
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.uri("wr0ng-one"))
    outcome = run(pipeline_dag(shop.file), date=str(day(1)))
    assert (outcome.state, outcome.tries["outputs"]) == ("failed", 3)
    assert {task for task, state in outcome.states.items() if state != "success"} == {"outputs"}
    assert "password authentication failed" in outcome.errors[-1][1]
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.uri())
    dag = pipeline_dag(shop.file)
    dag.get_task("outputs").execute({"run_id": "later"})
    assert_equal(output, shop)
    assert shop.scored_days() == [0, 1]

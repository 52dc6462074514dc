"""Tables that Spark itself has written, with what only it can write, read on a real YARN too."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import yaml

import offkilter
from offkilter import files
from offkilter.config import load_pipeline
from offkilter.sources.connector import connector_of
from offkilter.sources.tables.versions import fixed_tables
from offkilter_spark.sources.scan import read_source
from tests.cluster import jars
from tests.cluster.test_pipelines import run_green
from tests.pipelines import run_day, write_pipeline, write_rows
from tests.shop import orders
from tests.sources.tables.writers import Delta, Iceberg, Postgres

pytestmark = pytest.mark.cluster

_VECTORS = "'delta.enableDeletionVectors'='true', 'delta.columnMapping.mode'="
_ON_READ = ", ".join(f"'write.{each}.mode'='merge-on-read'" for each in ("delete", "update"))
TABLES = {
    "by_name": f"delta TBLPROPERTIES ({_VECTORS}'name')",
    "by_id": f"delta TBLPROPERTIES ({_VECTORS}'id')",
    "widened": "delta TBLPROPERTIES ('delta.enableTypeWidening'='true', 'delta.columnMapping.mode'='name')",
    "v2": f"iceberg TBLPROPERTIES ({_ON_READ})",
    "v3": f"iceberg TBLPROPERTIES ({_ON_READ}, 'format-version'='3')",
}
_ROWS = """SELECT concat('c /%', id % 3) AS who, timestamp_seconds(1735725600 + 60 * id) AS at, int(id) AS n,
    1.5 * id AS amount, 'old' AS note, named_struct('x', id, 'y', array(named_struct('z', -id))) AS s FROM range({})"""
_CHANGES = [
    "DELETE FROM {} WHERE n % 7 = 0",
    "UPDATE {} SET amount = 0 WHERE n % 11 = 0",
    "ALTER TABLE {} RENAME COLUMN amount TO total",
    "ALTER TABLE {} RENAME COLUMN who TO account",
    "ALTER TABLE {} RENAME COLUMN s.x TO renamed",
    "ALTER TABLE {} ALTER COLUMN n TYPE bigint",
    "ALTER TABLE {} DROP COLUMN note",
    "ALTER TABLE {} ADD COLUMN note string",
    "INSERT INTO {} SELECT account, at, n + 1, total, s, 'new' FROM {} WHERE n < 20",
    "DELETE FROM {} WHERE n BETWEEN 393000 AND 393500",  # across two of Arrow's batches
]
_COMPARED = "account, unix_seconds(at) AS at, n, double(total) AS total, note, s.renamed AS x, s.y[0].z AS z"
_WRITER = """
import json, sys
from pyspark.sql import SparkSession
settings, statements, exports = json.load(sys.stdin)
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
for each in statements:
    spark.sql(each)
for path, query in exports.items():
    spark.sql(query).write.parquet(path)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder with each table under `db`, and what Spark reads from it under `expected`."""
    folder, statements, exports = tmp_path_factory.mktemp("lake"), [], {}
    for name, how in TABLES.items():
        table = f"delta.`{folder}/db/{name}`" if how.startswith("delta") else f"ice.db.{name}"
        statements.append(f"CREATE TABLE {table} USING {how} PARTITIONED BY (who) AS {_ROWS.format('0, 420000, 1, 1')}")
        statements += [each.format(table, table) for each in _CHANGES if " TYPE " not in each or "Vectors" not in how]
        exports[f"{folder}/expected/{name}"] = f"SELECT {_COMPARED} FROM {table}"
    extensions = (
        "io.delta.sql.DeltaSparkSessionExtension,org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
    )
    settings = {
        "spark.jars": ",".join(map(str, jars.fetched(jars.LAKES))),
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.extensions": extensions,
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": str(folder),
    }
    given = json.dumps([settings, statements, exports])
    done = subprocess.run([sys.executable, "-c", _WRITER], input=given, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.mark.parametrize("name", TABLES)
def test_the_rows_are_those_that_spark_reads(written, tmp_path, spark, name):
    pipeline = load_pipeline(write_pipeline(tmp_path, {"path": f"{written}/db/{name}"}, kind="supervised"))
    with fixed_tables():
        connector = connector_of(pipeline)
        rows = read_source(spark, pipeline, connector.inspect(connector.list_files()))
        ours = rows.selectExpr(*_COMPARED.split(", ")).toArrow().to_pandas()
    theirs = pd.read_parquet(written / "expected" / name)
    ours, theirs = (each.astype({"n": int}).sort_values(["at", "n"], ignore_index=True) for each in (ours, theirs))
    pd.testing.assert_frame_equal(ours, theirs)


def test_nodes_with_a_bare_python_read_delta_iceberg_and_a_database(account, tmp_path, spark, warehouse):
    rows = pd.concat(map(orders, range(-35, 1)))
    fixed = rows[["account"]].drop_duplicates()
    write_rows(tmp_path, "rows", rows)
    local = write_pipeline(tmp_path)
    account.use_yarn()
    file = account.move(local)
    Postgres(warehouse).append(rows)
    Delta(f"{account.source}/data/delta").append(fixed.assign(size=1))
    Iceberg(f"{account.source}/data/ice").append(fixed.assign(age=2))
    keys = {"source": {"table": "sales.orders", "connection": "warehouse", "customer": "account", "time": "at"}}
    keys["covariates"] = [{"path": f"{account.source}/data/{name}", "customer": "account"} for name in ("delta", "ice")]
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | keys))
    run_green(file)
    run_day(local, spark)
    assert offkilter.read(file, "history") == offkilter.read(local, "history")
    assert "s3cr3t" not in account.nodes.yarn.container_logs()
    assert not any(b"s3cr3t" in files.read(each.uri) for each in files.walk(f"{account.store}/orders"))

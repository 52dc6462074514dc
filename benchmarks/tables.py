"""A daily run on a year's table, beside one on files. Each is a whole command in a new process."""

import argparse
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import yaml

from benchmarks.anomaly_scale import PIPELINE, TODAY, GeneratedFleet
from benchmarks.commands import offkilter
from offkilter.config import load_pipeline
from offkilter.sources.connector import connector_of
from tests.postgres import Warehouse, running_postgres
from tests.sources.tables.writers import Delta, Iceberg, Postgres

_COLUMNS = "account text, paid_at timestamptz, amount float8, product text, country text"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=500)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, running_postgres() as port:
        fleet = GeneratedFleet(scratch, given.customers, 200, given.days)
        folder, warehouse = fleet.file.parent, Warehouse(port, "postgres")
        os.environ["AIRFLOW_CONN_WAREHOUSE"] = warehouse.uri()
        tables = {"Delta": Delta(folder / "delta"), "Iceberg": Iceberg(folder / "iceberg")}
        tables["PostgreSQL"] = Postgres(warehouse, _COLUMNS)

        def load(day: date) -> None:
            rows = pq.read_table(folder / f"data/{day}.parquet").to_pandas()
            for table in tables.values():
                table.append(rows)

        for back in reversed(range(given.days)):
            load(TODAY - timedelta(back))
        warehouse.run("CREATE INDEX ON sales.orders (paid_at); ANALYZE")
        files = {"files": fleet.file} | {name: _pipeline(folder, name, table.keys) for name, table in tables.items()}
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(_copying_cost, files["PostgreSQL"]).result(), flush=True)
        first = {name: offkilter("run", file) for name, file in files.items()}
        seconds: dict[str, list[float]] = {name: [] for name in files}
        for ahead in range(1, given.runs + 1):
            fleet.deliver(day := TODAY + timedelta(ahead))
            load(day)
            for name, file in files.items():
                seconds[name].append(offkilter("run", file).seconds)
    print(f"{fleet.rows:,} rows")
    for name, each in seconds.items():
        daily = f"a day {median(each):.1f} s, {median(each) / median(seconds['files']):.2f} times that of files"
        print(f"{name}: first run {first[name].seconds:.0f} s in {first[name].gigabytes:.1f} GB; {daily}")


def _copying_cost(file: Path) -> str:
    started = time.perf_counter()
    connector_of(load_pipeline(file)).list_files()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return f"Copying the database's rows takes {time.perf_counter() - started:.0f} s, in {peak / 1e6:.2f} GB."


def _pipeline(folder: Path, name: str, place: dict) -> Path:
    keys = yaml.safe_load(PIPELINE) | {"name": name}
    keys["source"] = {key: value for key, value in (keys["source"] | place).items() if value}
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(keys))
    return file


if __name__ == "__main__":
    main()

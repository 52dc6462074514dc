"""Reading and summing a clean source, beside Spark's own reader with a stated schema, in one warm session.

python -m benchmarks.reading [--rows 10000000]
"""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from pyspark.sql import DataFrame

from offkilter.config import load_pipeline
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter_spark.session import configure, local_session
from offkilter_spark.sources.scan import read_source

REPEATS = 3  # after one more to warm up; the median counts
SCHEMA = "id bigint, account string, at timestamp, amount double, product string, note string"
PIPELINE = "name: a\nkind: anomaly\nsource: {{path: {}, customer: account, time: at}}\nmetrics: {{spend: sum(amount)}}"


def write_sources(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)

    def words(prefix: str, count: int) -> pa.Array:
        return pc.take(pa.array([f"{prefix} {number}" for number in range(count)]), random.integers(count, size=rows))

    seconds = np.sort(random.integers(1_735_689_600, 1_767_225_600, rows))
    table = pa.table(
        {
            "id": np.arange(rows),
            "account": words("customer", 500),
            "at": pa.array(seconds, pa.timestamp("s")),
            "amount": random.lognormal(3, 1, rows).round(2),
            "product": words("product", 200),
            "note": words("a note that nothing reads", 5000),
        }
    )
    csv.write_csv(table, folder / "orders.csv", csv.WriteOptions(quoting_style="none"))
    pq.write_table(table, folder / "orders.parquet")


def timed(rows: DataFrame) -> tuple[float, float]:
    seconds = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        sums = rows.selectExpr("account", "to_date(at) AS day", "amount").groupBy("account", "day").sum("amount")
        total = sums.selectExpr("sum(`sum(amount)`)").collect()[0][0]
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sources(folder, rows)
        spark = local_session("local[*]", {}, folder / "spark.log")
        configure(spark, "UTC")
        for form in ("csv", "parquet"):
            path = folder / f"orders.{form}"
            (folder / "a.yaml").write_text(PIPELINE.format(path.name))
            pipeline, start = load_pipeline(folder / "a.yaml"), time.perf_counter()
            files = inspect_files(pipeline, list_files(str(path)))
            inspecting = time.perf_counter() - start
            ours, our_total = timed(read_source(spark, pipeline, files).where("_kept"))
            reader = spark.read.schema(SCHEMA).option("header", "true") if form == "csv" else spark.read
            theirs, their_total = timed(reader.format(form).load(str(path)))
            if not math.isclose(our_total, their_total):
                raise SystemExit(f"{form}: the totals differ: {our_total} and {their_total}")
            print(
                f"{form}, {rows:,} rows, {files[0].size / 1e6:,.0f} MB: inspecting {inspecting:.2f} s,"
                f" offkilter {ours:.2f} s, Spark's own reader {theirs:.2f} s"
            )
        spark.stop()


if __name__ == "__main__":
    main()

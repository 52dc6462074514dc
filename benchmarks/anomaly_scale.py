"""How an anomaly pipeline's time grows: python -m benchmarks.anomaly_scale {daily,fleet,skew,workers}

Times are of whole runs, check_source to publish, in a Spark session that a small run has warmed up.
"""

import argparse
import os
import re
import shutil
import tempfile
import time
import uuid
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from offkilter.cli.in_process import run_in_process
from offkilter.config import load_pipeline
from offkilter.run.plan import Request
from offkilter.store.published import published_table
from offkilter_spark.session import local_session

TODAY = date(2025, 6, 10)
PRODUCTS = pa.array(["fittings", "pipes", "pumps", "seals", "valves"])
COUNTRIES = pa.array(["US", "CA", "MX"])
PIPELINE = """
name: payments
kind: anomaly
source: {path: data, customer: account, time: paid_at}
metrics: {orders: count(*), spend: sum(amount)}
dimensions: [product, country]
"""


class GeneratedFleet:
    """Customers with office hours, quiet weekends and noisy days. A Parquet file a day."""

    def __init__(self, folder, customers, events, days, giant=1):
        self.file, random = Path(folder) / uuid.uuid4().hex / "payments.yaml", np.random.default_rng(0)
        (self.file.parent / "data").mkdir(parents=True)
        self.file.write_text(PIPELINE)
        self.names = pa.array([f"account-{index:06}" for index in range(customers)])
        peaks, widths = random.uniform(11, 15, (customers, 1)), random.uniform(2.5, 4, (customers, 1))
        shape = 0.02 + np.exp(-0.5 * ((np.arange(24) - peaks) / widths) ** 2)
        self.weekend = random.uniform(0.1, 0.7, (customers, 1))
        self.rate = events * shape / shape.sum(1, keepdims=True) * 7 / (5 + 2 * self.weekend)
        self.rate[0] *= giant
        self.rows = sum(self.deliver(TODAY - timedelta(back)) for back in range(days))

    def deliver(self, day):
        random = np.random.default_rng(day.toordinal())
        rate = self.rate * (self.weekend if day.weekday() >= 5 else 1) * random.lognormal(0, 0.08, self.weekend.shape)
        counts = random.poisson(rate * random.gamma(25, 1 / 25, rate.shape)).ravel()
        who, hour = np.divmod(np.repeat(np.arange(counts.size), counts), 24)
        seconds = (day - date(1970, 1, 1)).days * 86400 + hour * 3600 + random.integers(0, 3600, len(who))
        rows = {
            "account": self.names.take(who),
            "paid_at": pa.array(seconds * 10**6, pa.timestamp("us", "UTC")),
            "amount": random.lognormal(4, 0.6, len(who)).round(2),
            "product": PRODUCTS.take(random.integers(0, 5, len(who))),
            "country": COUNTRIES.take(random.choice(3, len(who), p=[0.8, 0.15, 0.05])),
        }
        pq.write_table(pa.table(rows).take(np.argsort(seconds)), self.file.parent / "data" / f"{day}.parquet")
        return len(who)

    def run(self, spark, day=TODAY, label=None):
        request, started = Request(run=uuid.uuid4().hex, now=datetime.now(UTC), day=day), time.monotonic()
        plan = run_in_process(load_pipeline(self.file), request, spark)
        seconds = time.monotonic() - started
        runs = published_table(plan.store, "runs").to_pylist()
        self.stages = {row["stage"]: row["seconds"] for row in runs if row["run"] == request.run}
        if label:
            stages = ", ".join(f"{name} {each:.1f}" for name, each in self.stages.items())
            print(f"{label}: {seconds:.1f} s ({stages})", flush=True)
        return seconds

    def warm_up(self, spark):
        """The JVM is still compiling during its first large run, which would flatter the one compared with it."""
        self.run(spark)
        shutil.rmtree(self.file.parent / "store")

    def week(self, spark):
        times = []
        for ahead in range(1, 8):
            self.deliver(TODAY + timedelta(ahead))
            times.append(self.run(spark, TODAY + timedelta(ahead), f"  day {ahead}"))
        return mean(times)


def daily(folder, spark, options):
    """A first run and the week after it, which holds the weekly retraining; then the same with twice the history."""
    weeks = []
    for days in (options.days, 2 * options.days):
        fleet = GeneratedFleet(folder, options.customers, options.events, days)
        first = fleet.run(spark, label=f"First run, {days} days, {fleet.rows:,} rows")
        weeks.append(fleet.week(spark))
        print(f"An ordinary day averages {weeks[-1]:.1f} s, {weeks[-1] / first:.1%} of the first run.")
        shutil.rmtree(fleet.file.parent)
    print(f"With twice the history, a day takes {weeks[1] / weeks[0] - 1:+.0%}.")


def fleet(folder, spark, options):
    """A first run on ten times the customers. The driver's memory is its Python process's peak during the run."""
    fleets = [GeneratedFleet(folder, options.customers * times, options.events, options.days) for times in (1, 10)]
    fleets[0].warm_up(spark)
    seconds = []
    for each in fleets:
        pa.default_memory_pool().release_unused()
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak of generating the data
        seconds.append(each.run(spark, label=f"{len(each.names):,} customers, {each.rows:,} rows"))
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(f"  driver peak {int(peak) / 1024:.0f} MB")
    print(f"Ten times the customers take {seconds[1] / seconds[0]:.1f} times as long.")


def skew(folder, spark, options):
    """A first run where one customer has 100 times the events of each of the others."""
    fleets = [GeneratedFleet(folder, options.customers, options.events, options.days, giant) for giant in (1, 100)]
    fleets[0].warm_up(spark)
    even, skewed = (each.run(spark, label=f"{each.rows:,} rows") for each in fleets)
    print(f"The skewed fleet takes {skewed / even:.2f} times as long.")


def workers(folder, spark, options):
    """train and evaluate on one core, and on two."""
    fleet, seconds = GeneratedFleet(folder, options.customers, options.events, options.days), []
    for cores in (1, 2):
        spark.stop()
        spark = warm_session(folder, f"local[{cores}]")
        shutil.rmtree(fleet.file.parent / "store", ignore_errors=True)
        fleet.run(spark, label=f"{cores} of {os.cpu_count()} cores")
        seconds.append(fleet.stages["train"] + fleet.stages["evaluate"])
    print(f"Training is {seconds[0] / seconds[1]:.2f} times as fast on two.")


def warm_session(folder, master="local[*]"):
    spark = local_session(master, {}, Path(folder) / "spark.log")
    GeneratedFleet(folder, 4, 200, 45).run(spark)
    return spark


def main():
    cases = {case.__name__: case for case in (daily, fleet, skew, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--customers", type=int, default=500)
    parser.add_argument("--events", type=int, default=200, help="a customer's events a day")
    parser.add_argument("--days", type=int, default=365)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases[options.case](folder, warm_session(folder), options)


if __name__ == "__main__":
    main()

"""How long an anomaly pipeline's commands take, each from a cold start.

python -m benchmarks.anomaly_scale {daily,backtest,demo,fleet,driver,skew} [--beside PYTHON]

With `--beside`, the offkilter that another Python has installed does the same work, in turn with this one.
"""

import argparse
import shutil
import sys
import tempfile
import uuid
from datetime import date, timedelta
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.commands import offkilter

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
EXECUTORS_APART = """
cluster:
  master: local-cluster[2,1,3072]
  spark: {spark.executor.memory: 3g, spark.driver.memory: 1g}
"""


class GeneratedFleet:
    """Customers with office hours, quiet weekends and noisy days. A Parquet file a day."""

    def __init__(self, folder, customers, events, days, giant=1, keys=""):
        self.file, random = Path(folder) / uuid.uuid4().hex / "payments.yaml", np.random.default_rng(0)
        (self.file.parent / "data").mkdir(parents=True)
        self.file.write_text(PIPELINE + keys)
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

    def command(self, version, name, *arguments):
        """Each version has a store of its own."""
        file = self.file.with_stem(version.name)
        file.write_text(f"{self.file.read_text()}store: store-{version.name}\n")
        return offkilter(name, file, *arguments, quiet=True, python=version.python)

    def table(self, version, name, *arguments):
        self.command(version, "export", name, "--out", out := self.file.with_name(f"{name}.parquet"), *arguments)
        return pd.read_parquet(out)

    def first_run(self, version):
        cost, stages = self.command(version, "run", "--date", TODAY), self.table(version, "runs")
        parts = ", ".join(f"{row.stage} {row.seconds:.0f}" for row in stages.itertuples() if row.seconds >= 1)
        memory = f"{cost.gigabytes:.1f} GB, of which the driver and its JVM {cost.driver_gigabytes:.1f}"
        print(f"{version.name}, first run on {self.rows:,} rows: {cost.seconds:.0f} s ({parts}); {memory}", flush=True)
        return cost.seconds


class Version(NamedTuple):
    name: str
    python: str


def daily(folder, versions, options):
    """A first run, and the week after it, which holds the weekly retraining."""
    fleet = GeneratedFleet(folder, options.customers, options.events, options.days)
    for version in versions:
        fleet.first_run(version)
    week = {version: [] for version in versions}
    for day in (TODAY + timedelta(ahead) for ahead in range(1, 8)):
        fleet.deliver(day)
        for version in versions:
            week[version].append(fleet.command(version, "run", "--date", day).seconds)
    for version, days in week.items():
        print(f"{version.name}, a day: mean {mean(days):.1f} s, median {median(days):.1f}, longest {max(days):.0f}")
    ours, *others = (fleet.table(each, "history")[["customer", "metric", "time", "actual"]] for each in versions)
    for theirs in others:
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)
        print(f"Their {len(ours):,} values of history are equal.")


def backtest(folder, versions, options):
    """Of the last 90 days."""
    fleet = GeneratedFleet(folder, options.customers, options.events, options.days)
    for version in versions:
        cost = fleet.command(version, "backtest", "--from", TODAY - timedelta(89), "--to", TODAY)
        print(f"{version.name}: {cost.seconds:.0f} s", flush=True)


def demo(folder, versions, _):
    """Three times each. Every demo sets up an Airflow of its own."""
    seconds = {version: [] for version in versions}
    for version in versions * 3:
        seconds[version].append(offkilter("demo", Path(folder, "demo"), quiet=True, python=version.python).seconds)
        shutil.rmtree(Path(folder, "demo"))
    for version, times in seconds.items():
        print(f"{version.name}: {', '.join(f'{each:.1f}' for each in times)} s")


def fleet(folder, versions, options, keys=""):
    """A first run on ten times the customers."""
    sizes = options.customers, 10 * options.customers
    fleets = [GeneratedFleet(folder, size, options.events, options.days, keys=keys) for size in sizes]
    for version in versions:
        small, large = (each.first_run(version) for each in fleets)
        print(f"Ten times the customers take {large / small:.1f} times as long.")


def driver(folder, versions, options):
    """`fleet` with executors in processes of their own, as on a cluster, so that the driver's memory is its alone."""
    fleet(folder, versions, options, EXECUTORS_APART)


def skew(folder, versions, options):
    """A first run where one customer has 100 times the events of each of the others."""
    fleets = [GeneratedFleet(folder, options.customers, options.events, options.days, giant) for giant in (1, 100)]
    for version in versions:
        even, skewed = (each.first_run(version) for each in fleets)
        print(f"The skewed fleet takes {skewed / even:.2f} times as long.")


def main():
    cases = {case.__name__: case for case in (daily, backtest, demo, fleet, driver, skew)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--customers", type=int, default=500)
    parser.add_argument("--events", type=int, default=200, help="a customer's events a day")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--beside", metavar="PYTHON")
    options = parser.parse_args()
    versions = [Version("this", sys.executable), *[Version("other", options.beside)] * bool(options.beside)]
    with tempfile.TemporaryDirectory() as folder:
        cases[options.case](folder, versions, options)


if __name__ == "__main__":
    main()

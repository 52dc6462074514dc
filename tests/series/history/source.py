"""A folder of source files that a test changes, and the history that `features` makes of it."""

import os
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from offkilter.config import load_pipeline
from offkilter.store import Store
from offkilter.store.published import published_table
from tests.pipelines import features, write_pipeline

START = pd.Timestamp("2025-01-27", tz="UTC")
METRICS = {"orders": "count(*)", "spend": "sum(amount)"}


def day(number):
    return date(2025, 1, 27) + timedelta(days=number)


def instant(days):
    return START + pd.Timedelta(days=days)


def events(days, customers="abc", per_day=40, seed=0):
    """Orders at all hours, in order of time."""
    random, count = np.random.default_rng(seed), days * per_day * len(customers)
    seconds = np.sort(random.integers(0, days * 86_400, count))
    rows = {"account": random.choice(list(customers), count), "at": START + pd.to_timedelta(seconds, unit="s")}
    return pd.DataFrame(rows | {"amount": random.integers(100, 9000, count) / 4})


def between(rows, first, end):
    """From one number of days after the start to another."""
    return rows[(rows["at"] >= instant(first)) & (rows["at"] < instant(end))]


def truth(*pieces, every="h"):
    """What `Source.history` has to be for these rows."""
    rows = pd.concat(pieces)
    groups = rows.groupby(["account", rows["at"].dt.floor(every)])["amount"]
    found = {"orders": groups.size(), "spend": groups.sum()}
    return {(customer, time, name): value for name, each in found.items() for (customer, time), value in each.items()}


@dataclass
class Source:
    folder: Path
    spark: object
    notices: list = field(default_factory=list)  # of the last read
    clock: int = 1_700_000_000

    @property
    def file(self):
        return self.folder / "orders.yaml"

    @property
    def pipeline(self):
        return load_pipeline(self.file)

    def configure(self, source=None, **keys):
        write_pipeline(self.folder, source, **{"metrics": METRICS} | keys)

    def path(self, name):
        return self.folder / "data" / name

    def write(self, name, rows):
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(rows, bytes):
            path.write_bytes(rows)
        elif name.endswith(".csv"):
            rows.to_csv(path, index=False)
        else:
            rows.to_parquet(path, index=False, coerce_timestamps="us")
        self.clock += 60
        os.utime(path, (self.clock, self.clock))

    def write_days(self, rows, numbers, folder="", suffix=".csv"):
        for number in numbers:
            self.write(f"{folder}{day(number)}{suffix}", between(rows, number, number + 1))

    def remove(self, *names):
        for name in names:
            self.path(name).unlink()

    def read(self):
        self.notices = list(features(self.file, self.spark).notices)
        return self.history()

    def table(self, name):
        return published_table(Store.of(self.pipeline), name).to_pylist()

    def history(self):
        rows = self.table("history")
        found = {(row["customer"], row["time"], row["metric"]): row["actual"] for row in rows}
        assert len(found) == len(rows)
        return found

    def noticed(self, *words):
        return [notice for notice in self.notices if all(word in notice for word in words)]

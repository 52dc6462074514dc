"""A few shops with a row a day, closed on Sundays. Days are numbered from the first origin."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import offkilter
from offkilter.config import load_pipeline
from offkilter.run.report import run_report
from offkilter.store import Store
from tests.pipelines import run_day

SHOPS = {"ash": 100, "birch": 200, "cedar": 400}  # with their usual sales


def day(number):
    return date(2025, 3, 13) + timedelta(days=number)  # day 0 is a Thursday


def sales(first, last, shops=SHOPS):
    """A row depends on its day and its shop alone."""
    rows = [
        (shop, str(day(number)), round(usual * np.random.default_rng([usual, number + 9999]).uniform(0.9, 1.1)))
        for number in range(first, last + 1)
        for shop, usual in shops.items()
        if day(number).weekday() != 6
    ]
    return pd.DataFrame(rows, columns=["store", "date", "amount"])


@dataclass
class Demand:
    folder: Path
    spark: object = None

    @property
    def file(self):
        return self.folder / "demand.yaml"

    @property
    def pipeline(self):
        return load_pipeline(self.file)

    @property
    def store(self):
        return Store.of(self.pipeline)

    def configure(self, **keys):
        """Keys given as None are left out."""
        source = {"path": "data", "customer": "store", "time": "date"}
        content = {"name": "demand", "kind": "forecast", "source": source, "metrics": {"sales": "sum(amount)"}}
        content = {key: value for key, value in (content | {"horizon": "7d"} | keys).items() if value is not None}
        self.file.write_text(yaml.safe_dump(content))
        return self.pipeline

    def deliver(self, name, *frames):
        (self.folder / "data").mkdir(exist_ok=True)
        pd.concat(frames).to_csv(self.folder / "data" / f"{name}.csv", index=False)

    def run(self, number=None, **fields):
        return run_report(run_day(self.file, self.spark, None if number is None else day(number), **fields))

    def read(self, table, backtest=False):
        return offkilter.read(self.file, table, backtest=backtest).to_pandas()

    def forecast(self, number, backtest=False):
        rows = self.read("forecasts", backtest)
        return rows[rows["origin"] == day(number)].reset_index(drop=True)

    def actuals(self, number, shop="ash", backtest=False):
        rows = self.forecast(number, backtest)
        return [None if np.isnan(each) else each for each in rows["actual"][rows["customer"] == shop]]

    def origins(self):
        return sorted((each - day(0)).days for each in set(self.read("forecasts")["origin"]))


def sold(first, last, shop="ash"):
    amounts = sales(first, last).query("store == @shop").set_index("date")["amount"]
    return [amounts.get(str(day(number)), 0) for number in range(first, last + 1)]

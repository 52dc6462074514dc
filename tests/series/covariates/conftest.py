import os
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from offkilter.config import load_pipeline
from offkilter.series.batch import Customer
from offkilter.series.covariates.arrays import covariates_of
from offkilter.series.covariates.values import CovariateValues
from offkilter.series.grid import bucket_grid
from offkilter.store import Store, stored_as
from tests.pipelines import features, write_pipeline


def day(number):
    """Of March 2025, which starts on a Saturday."""
    return date(2025, 2, 28) + timedelta(days=number)


@dataclass
class Shops:
    """Two shops with a row on each of the first ten days, and the covariates that `features` stores for them."""

    folder: Path
    spark: object = None
    clock: int = 1_700_000_000
    output: object = field(default=None, repr=False)

    @property
    def file(self):
        return self.folder / "orders.yaml"

    @property
    def pipeline(self):
        return load_pipeline(self.file)

    @property
    def manifest(self):
        return Store.of(self.pipeline).latest()

    def configure(self, *covariates, source=None, **keys):
        source = {"customer": "store", "time": "date"} | (source or {})
        write_pipeline(self.folder, source, **{"metrics": {"sales": "sum(amount)"}, "covariates": [*covariates]} | keys)

    def write(self, name, *lines):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(lines[0], pd.DataFrame):
            lines[0].to_parquet(path, index=False)
        else:
            path.write_text("".join(f"{line}\n" for line in lines))
        self.clock += 60
        os.utime(path, (self.clock, self.clock))

    def read(self):
        self.output = features(self.file, self.spark)
        return self.output

    def noticed(self, *words):
        return [notice for notice in self.output.notices if all(word in notice for word in words)]

    def values(self, name, customer="1", first=1, last=4, zone=None):
        """By bucket. A text is given by its name, and an unknown value as None."""
        manifest = self.manifest
        pipeline = stored_as(self.pipeline, manifest)
        zone = zone or pipeline.source.timezone
        loaded = CovariateValues.load(Store.of(pipeline), manifest.tables, [customer], day(first), day(last))
        grid = bucket_grid(day(first), day(last), zone, pipeline.bucket, pipeline.period)
        found = covariates_of(SimpleNamespace(covariates=loaded), Customer(customer, day(1), zone), grid)[name]
        numbers = found.values.ravel().tolist()
        return [None if np.isnan(each) else found.levels[int(each)] if found.levels else each for each in numbers]


@pytest.fixture
def unread(tmp_path):
    found = Shops(tmp_path)
    found.write("data/sales.csv", "store,date,amount", *(f"{s},{day(n)},{9 + n}" for s in "12" for n in range(1, 11)))
    return found


@pytest.fixture
def shops(unread, spark):
    unread.spark = spark
    return unread

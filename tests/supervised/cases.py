"""Small supervised pipelines and their data, for tests."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import offkilter
from offkilter.config import load_pipeline
from offkilter.run.report import run_report
from offkilter.store import Store
from offkilter.supervised.config import SupervisedPipeline
from tests.pipelines import run_day, write_pipeline


def pipeline_with(source=None, **keys):
    return SupervisedPipeline.model_validate(
        {"name": "test", "kind": "supervised", "source": {"path": "data"} | (source or {})} | keys
    )


def events(rows=900, seed=0):
    """`y`, `kind` and `size` follow a number, a category, and whether a value is missing, with noise."""
    random = np.random.default_rng(seed)
    x, colour, gap = random.normal(size=rows), random.choice(["red", "a,b", "東京"], rows), random.random(rows) < 0.3
    signal = 1.5 * x + 2 * (colour == "a,b") - 2 * gap
    return pd.DataFrame(
        {
            "key": [f"{seed}{number:05d}" for number in range(rows)],
            "at": pd.date_range("2025-01-01", periods=rows, freq="h", tz="UTC") + pd.Timedelta(hours=seed * rows),
            "Net (£)": x,
            "x[0].colour": colour,
            "gappy": np.where(gap, np.nan, random.normal(size=rows)),
            "y": (signal + random.logistic(size=rows) > 0).astype(int),
            "kind": np.array(["low", "mid", "high"])[np.digitize(signal + random.normal(size=rows), [-1, 1])],
            "size": signal + random.normal(size=rows),
        }
    )


class Project:
    """A folder with a pipeline file, run as `offkilter run` does."""

    def __init__(self, folder, spark):
        self.folder, self.spark = folder, spark
        (folder / "data").mkdir(exist_ok=True)

    def save(self, frame, name="data/rows.parquet"):
        (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(self.folder / name, index=False)

    def write(self, source=None, **keys):
        source = {"customer": None, "time": None} | (source or {})
        self.file = write_pipeline(self.folder, source, kind="supervised", **keys)

    def copy_example(self, name, **sizes):
        make_data = import_module(f"examples.{name}.make_data")
        for file in Path(make_data.__file__).parent.glob("*.*"):
            shutil.copy(file, self.folder)
        make_data.write(self.folder / "data", **sizes)
        self.file = self.folder / f"{name}.yaml"

    def run(self, day=None, **request):
        """What the run says."""
        report = run_report(run_day(self.file, self.spark, day, **request))
        return " ".join([*report.summary, *report.notices])

    def read(self, table):
        return offkilter.read(self.file, table).to_pandas()

    @property
    def figures(self):
        return self.read("evaluation").set_index("metric").value

    @property
    def store(self):
        return Store.of(load_pipeline(self.file))

    def model_file(self, name):
        folder = self.store.latest().parts("model_files")[-1].path.rpartition("/")[0]
        return self.store.uri(f"{folder}/{name}")

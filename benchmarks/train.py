"""The first training of a fleet on real data, beside `applyInPandas` with `GridSearchCV`, and with one untuned fit.

Our time is that of the stages train and evaluate, with all their reading, screening and calibration. The recipes are
handed our seasonal baseline's features and errors, and only their LightGBM is timed. The grid has our 36 candidates and
4 time-ordered folds. All are judged a day ahead on the days after training, which none has seen.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from pyspark.sql import SparkSession
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from benchmarks.commands import pipeline_file
from benchmarks.detection_footfall import counts_of
from benchmarks.detection_unlabelled import water_daiad
from benchmarks.m4 import m4_rows
from offkilter.anomaly.engine import training_history
from offkilter.anomaly.history.timeline import BatchIndex
from offkilter.anomaly.state import state_of
from offkilter.config import load_pipeline
from offkilter.run.attempt import Attempt, Workspace
from offkilter.run.plan import Request
from offkilter.run.planner import make_plan
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.matrices import weighted_mean
from offkilter.series.forecasting.model import Trees, fit_without_trees, predict, trees_of
from offkilter.series.forecasting.smoothing import Steps
from offkilter_spark.anomaly.batches import BatchLoader
from offkilter_spark.job import run_stage
from offkilter_spark.session import local_session

_YEAR, _YEARS = timedelta(weeks=52), 6
_COMPLETE = 0.95  # of a counter's hours, without which its year is left out


def grid_search(features: np.ndarray, target: np.ndarray) -> LGBMRegressor:
    model, folds = LGBMRegressor(n_jobs=1, verbosity=-1), TimeSeriesSplit(4)
    search = GridSearchCV(model, boosting.DEFAULT_GRID, cv=folds, scoring="neg_root_mean_squared_error")
    return search.fit(features, target).best_estimator_


def untuned(features: np.ndarray, target: np.ndarray) -> LGBMRegressor:
    return LGBMRegressor(n_jobs=1, verbosity=-1).fit(features, target)


def counter_years(folder: Path, start: pd.Timestamp, test: timedelta) -> pd.DataFrame:
    """Each year of each of Auckland's pedestrian counters is a customer. They are moved by whole weeks to end together.

    The wall clock is passed off as UTC, so that no clock change moves with a year.
    """
    counts, years = counts_of(folder / "auckland" / "hourly_counts.csv.gz"), []
    counts["time"] = counts["time"].dt.tz_localize(None).dt.tz_localize("UTC")
    for back in range(_YEARS):
        moved = counts.assign(time=counts["time"] + back * _YEAR, customer=counts["customer"] + f", {back} years back")
        years.append(moved[moved["time"].between(start - _YEAR, start + test, "left")])
    rows = pd.concat(years)
    return rows[rows.groupby("customer")["time"].transform("size") > _COMPLETE * (_YEAR + test) / timedelta(hours=1)]


def m4_series(folder: Path, start: pd.Timestamp, test: timedelta) -> pd.DataFrame:
    """Those of 42 days. The others are too short for a model and a test."""
    rows = m4_rows(folder / "m4-hourly", start + test - pd.Timedelta(hours=1)).rename(columns={"y": "value"})
    return rows[rows.groupby("customer")["time"].transform("size") == rows["customer"].value_counts().max()]


def water_meters(folder: Path, start: pd.Timestamp, test: timedelta) -> pd.DataFrame:
    """The meters that have readings on nearly all of the test days."""
    rows = water_daiad(folder)[0].rename(columns={"litres": "value"})
    rows = rows[rows["time"] < start + test]
    days = rows[rows["time"] >= start].groupby("customer")["time"].agg(lambda times: times.dt.date.nunique())
    return rows[rows["customer"].isin(days.index[days > _COMPLETE * test.days])]


# Each set, the first day that is tested, and how many are.
SETS = {
    "auckland": (counter_years, date(2025, 10, 6), 28),
    "m4-hourly": (m4_series, date(2021, 6, 14), 7),
    "water-daiad": (water_meters, date(2017, 1, 30), 28),
}


def recipe(spark: SparkSession, fit: Callable, examples: dict[str, boosting.Examples]) -> tuple[float, dict[str, str]]:
    """Its seconds, and each customer's booster."""

    def one(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.sort_values("place")
        booster = fit(rows.filter(regex=r"^\d").to_numpy(), rows["target"].to_numpy()).booster_
        return pd.DataFrame({"customer": rows["customer"].iloc[:1], "booster": booster.model_to_string()})

    frames = [
        pd.DataFrame(each.features)
        .rename(columns=str)
        .assign(customer=name, target=each.target)
        .reset_index(names="place")
        for name, each in examples.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(frames).to_parquet(f"{folder}/rows.parquet", index=False)
        started = time.perf_counter()
        # One partition a customer, near enough: left to itself, Spark would give all of them to one task.
        rows = spark.read.parquet(folder).repartition(2 * len(examples), "customer")
        boosters = dict(rows.groupBy("customer").applyInPandas(one, "customer string, booster string").collect())
    return time.perf_counter() - started, boosters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder for each set")
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--step", type=int, default=1, help="the grid is run for one customer in this many")
    given = parser.parse_args()
    load, first_tested, days = SETS[given.set]
    test = timedelta(days=days)
    with tempfile.TemporaryDirectory() as folder:
        events = load(given.folder, pd.Timestamp(first_tested, tz="UTC"), test)
        events.to_parquet(Path(folder, "rows.parquet"), index=False, coerce_timestamps="us")
        source = {"path": "rows.parquet", "customer": "customer", "time": "time"}
        metrics = {"value": {"sql": "sum(value)", "missing": "unknown"}}
        file = pipeline_file(Path(folder), kind="anomaly", source=source, metrics=metrics)
        spark = local_session("local[*]", {}, Path(folder) / "spark.log")
        plan = make_plan(load_pipeline(file), Request(run="benchmark", now=datetime.now(UTC), day=first_tested))
        outputs, started = {"features": run_stage(plan, "features", spark)}, time.perf_counter()
        outputs["evaluate"] = run_stage(plan, "evaluate", spark)
        seconds = {"offkilter": time.perf_counter() - started}

        loader = BatchLoader.of(Attempt("", plan, Workspace(plan.store, ""), outputs))
        [version], everyone = outputs["evaluate"].generations, [each for group in loader.divide(1) for each in group]
        fleet, last = loader.fleet(version.tables["fleet"][0]), first_tested - timedelta(days=1)
        known, later = (BatchIndex(loader.batch(everyone, day, version)) for day in (last, last + test))
        examples, cases = {}, {}
        for customer in everyone:
            row = known.models(customer)["value"]
            state = state_of(row)
            channel, outliers = state.channels[0], state.customer.outliers
            prior = fleet.pool(channel).latest
            past, whole = (
                replace(training_history(each, fleet, customer), outliers=outliers) for each in (known, later)
            )
            examples[customer.id] = fit_without_trees(channel.training_inputs(past), prior, channel).examples
            cases[customer.id] = channel, channel.training_inputs(whole), trees_of(channel, row["booster"], prior)
        sample = dict(list(examples.items())[:: given.step])
        recipe(spark, untuned, dict(list(sample.items())[:2]))  # warms this path
        seconds["untuned"], plain = recipe(spark, untuned, examples)
        took, tuned = recipe(spark, grid_search, sample)
        seconds["grid"] = took * len(examples) / len(sample)
        spark.stop()

    losses = {}
    for name in sample:
        (channel, inputs, ours), features = cases[name], examples[name].names
        rows = np.arange(inputs.known - days, inputs.known)
        trees = {"offkilter": ours, "baseline": []}
        trees |= {
            key: [Trees(text=each[name], features=features)] for key, each in (("untuned", plain), ("grid", tuned))
        }
        actual = inputs.series.rows(rows)
        errors = {
            key: predict(inputs, channel, each, Steps(rows, rows))[1].expected - actual.values
            for key, each in trees.items()
        }
        losses[name] = {key: weighted_mean(each**2, actual.weights) ** 0.5 for key, each in errors.items()}
    table = pd.DataFrame(losses).T
    table = pd.DataFrame({"seconds": seconds, "mean RMSE over the grid's": table.div(table["grid"], axis=0).mean()})
    print(f"{len(examples)} customers, of which the grid and the errors have {len(sample)}")
    print(known.batch.models["type"].to_pandas().value_counts().to_dict())
    print(table.assign(**{"times as fast": seconds["grid"] / table["seconds"]}).round(3).to_string())


if __name__ == "__main__":
    main()

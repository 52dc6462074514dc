"""The first training of a fleet, beside the usual recipe: `applyInPandas` and `GridSearchCV(LGBMRegressor)`.

Both get the same session, features, 36 candidates, 4 time-ordered folds and held-out days, and one thread a task. Our
time is that of the stages train and evaluate, with their reading and writing, and with the calibration of alerts.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from pyspark.sql import SparkSession

import offkilter
from benchmarks.orders import LAST_DAY, NOISE_MODELS, ZONE, generate
from offkilter.anomaly.batch import CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.engine import training_history
from offkilter.anomaly.history.timeline import BatchIndex
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.tables import INCIDENTS, VERDICTS
from offkilter.anomaly.training.models import screen
from offkilter.config import load_pipeline
from offkilter.run.plan import Request
from offkilter.run.planner import make_plan
from offkilter.run.publish import publish
from offkilter.series.batch import Customer
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.model import Prior, fit_without_trees
from offkilter.series.tables import BREAKDOWN, HISTORY
from offkilter.store.published import published_table
from offkilter.store.tables import MODELS
from offkilter_spark.job import run_stage
from offkilter_spark.session import local_session


def write_orders(folder: Path, customers: int, days: int) -> Path:
    (folder / "data").mkdir()
    for first in range(0, customers, 10):
        orders, _ = generate(
            replace(NOISE_MODELS["wandering"], day=0.08), first, min(10, customers - first), days + 1, rate=0
        )
        orders = orders[["customer", "time"]].assign(customer=f"{first:05}" + orders["customer"])
        orders.to_parquet(folder / "data" / f"{first}.parquet", index=False, coerce_timestamps="us")
    source = {"path": "data", "customer": "customer", "time": "time", "timezone": ZONE}
    content = {"name": "train", "kind": "anomaly", "source": source, "metrics": {"orders": "count(*)"}}
    (folder / "train.yaml").write_text(yaml.safe_dump(content | {"calendar": {"holidays": "US"}}))
    return folder / "train.yaml"


def usual_recipe(spark: SparkSession, pipeline: AnomalyPipeline, history: pd.DataFrame) -> pd.Series:
    """Each customer's loss on its held-out days."""
    last = LAST_DAY - timedelta(days=1)

    def search(rows: pd.DataFrame) -> pd.DataFrame:
        from lightgbm import LGBMRegressor
        from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

        customer = Customer(rows["customer"].iloc[0], rows["day"].min(), ZONE)
        rows = rows.sort_values("time").assign(time=lambda rows: pd.to_datetime(rows["time"], unit="s", utc=True))
        tables = {"breakdown": BREAKDOWN, "incidents": INCIDENTS, "verdicts": VERDICTS, "models": MODELS}
        batch = CustomerBatch(
            pipeline=pipeline,
            customers=(customer,),
            first_day=customer.first_day,
            last_day=last,
            gaps={},
            history=pa.Table.from_pandas(rows, HISTORY),
            **{name: schema.empty_table() for name, schema in tables.items()},
        )
        screened, [channel] = screen(training_history(BatchIndex(batch), Fleet(), customer), Fleet())
        inputs = channel.training_inputs(screened)
        fit = fit_without_trees(inputs, Prior(), channel)
        columns, known = boosting.features(inputs, fit.past, fit.model.spread), ~np.isnan(fit.errors)
        features, target = boosting.table(columns, list(columns), known.shape)[known.ravel()], fit.errors[known]
        held = (known & (fit.past.steps.target >= inputs.known - inputs.held_out)[:, None])[known]
        model = LGBMRegressor(n_jobs=1, verbosity=-1)
        grid = GridSearchCV(model, boosting.DEFAULT_GRID, cv=TimeSeriesSplit(4), scoring="neg_root_mean_squared_error")
        grid.fit(features[~held], target[~held])
        errors = (target[held] - grid.predict(features[held])) * fit.model.spread.of(fit.past, True)[known][held]
        loss = np.sqrt(np.mean(errors**2))
        return pd.DataFrame({"customer": [customer.id], "loss": [loss]})

    # One partition a customer, near enough: left to itself, Spark would give all of them to one task.
    frame = spark.createDataFrame(history).repartition(4 * history["customer"].nunique(), "customer")
    return (
        frame.groupBy("customer")
        .applyInPandas(search, "customer string, loss double")
        .toPandas()
        .set_index("customer")["loss"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=200)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--sample", type=int, default=16, help="customers that the usual recipe is timed on")
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = write_orders(Path(folder), given.customers, given.days)
        spark = local_session(f"local[{given.cores}]", {}, Path(folder) / "spark.log")
        plan = make_plan(load_pipeline(file), Request(run="benchmark", now=datetime.now(UTC), day=LAST_DAY))
        run_stage(plan, "features", spark)
        spark.sparkContext.parallelize(range(given.cores), given.cores).foreach(lambda _: __import__("lightgbm"))
        started = time.perf_counter()
        run_stage(plan, "evaluate", spark)
        ours = time.perf_counter() - started
        run_stage(plan, "score", spark)
        publish(plan)
        models = offkilter.read(file, "models").to_pandas().set_index("customer")

        sample = models.index[: given.sample]
        history = published_table(plan.store, "history", columns=HISTORY.names).to_pandas()
        history = history[history["customer"].isin(sample) & (history["day"] < LAST_DAY)]
        history = history.assign(time=history["time"].dt.as_unit("s").astype("int64"), log_size=0.0)
        usual_recipe(
            spark, plan.pipeline, history[history["customer"] == sample[0]].head(24 * 40)
        )  # warms this path too
        started = time.perf_counter()
        losses = usual_recipe(spark, plan.pipeline, history)
        theirs = (time.perf_counter() - started) * len(models) / len(sample)
        spark.stop()
    print(f"{len(models)} customers x {given.days} days of hours, {given.cores} cores")
    print(f"offkilter, train and evaluate: {ours:.1f} s; winners: {models['type'].value_counts().to_dict()}")
    print(f"applyInPandas + GridSearchCV: {theirs:.0f} s, scaled from {len(sample)} customers")
    print(f"speed-up: {theirs / ours:.1f}")
    for name, column in (("winner", "holdout_loss"), ("seasonal baseline", "baseline_loss")):
        print(f"mean held-out RMSE of our {name} over theirs: {(models[column][sample] / losses).mean():.3f}")


if __name__ == "__main__":
    main()

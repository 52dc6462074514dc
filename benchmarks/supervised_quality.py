"""Held-out results on three public data sets, each through a whole run.

python -m benchmarks.supervised_quality FOLDER [agaricus] [talkingdata] [water-italy]

FOLDER has a folder for each: agaricus.txt.train and .test from XGBoost's demo, TalkingData's train_sample.csv.gz,
and dataset2019.csv.gz with its lists of meters, by Alvisi, Franchini, Luciani, Marzola and Mazzoni (2021).
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

import offkilter
from benchmarks.supervised_runs import THREE_FEATURES, plan_for, session, timed_run
from offkilter.errors import OffkilterError
from offkilter.supervised.features.series.built_ins import BUILT_INS


def evaluated(spark: SparkSession, scratch: Path, **keys: object) -> pd.Series:
    plan = plan_for(scratch, **keys)
    timed_run(plan, spark)
    return offkilter.read(plan.pipeline.file, "evaluation").to_pandas().set_index("metric")["value"]


def ranking(figures: pd.Series) -> str:
    return (
        f"AUC {figures.auc:.3f} ({figures.auc_low:.3f} to {figures.auc_high:.3f}), "
        f"AP {figures.average_precision:.3f}, {figures.tp + figures.fn:.0f} positive of {figures.rows:,.0f}"
    )


def agaricus(spark: SparkSession, scratch: Path, data: Path) -> None:
    figures = evaluated(
        spark,
        scratch,
        source={"path": str(data / "agaricus.txt.train")},
        model={"type": "xgboost", "params": {"max_depth": 2, "eta": 1, "n_estimators": 2}},
        validation={"path": str(data / "agaricus.txt.test")},
    )
    print(f"agaricus, xgboost: error {figures.error:.6f} ({figures.fp + figures.fn:.0f} of {figures.rows:,.0f})")


def talkingdata(spark: SparkSession, scratch: Path, data: Path) -> None:
    source = {"path": str(data / "train_sample.csv.gz"), "time": "click_time", "columns": {"hour": "hour(click_time)"}}
    for kind in ("auto", "xgboost", "spark_gbt", "logistic"):
        keys = {"features": {"exclude": ["attributed_time"]}, "model": {"type": kind}}
        print(
            f"talkingdata, {kind}: {ranking(evaluated(spark, scratch, source=source, label='is_attributed', **keys))}"
        )
    try:
        evaluated(spark, scratch, source=source, label="is_attributed")
    except OffkilterError as error:
        print(f"talkingdata, with attributed_time: {error}")
    else:
        raise SystemExit("attributed_time was not caught.")


def water_italy(spark: SparkSession, scratch: Path, data: Path) -> None:
    """Commercial against residential. The authors' other lists, the leaking meters among them, are left out."""
    totals = pd.read_csv(data / "dataset2019.csv.gz", index_col=0, converters={0: str})
    lists = {file.stem: set(file.read_text().split()) for file in data.glob("*.txt")}
    commercial = lists.pop("commercial")
    totals = totals[totals.index.isin(commercial) | ~totals.index.isin(set().union(*lists.values()))]
    totals.columns = pd.to_datetime(totals.columns, format="%d-%b-%Y %H:%M:%S")
    # An hour's use is the next total less this one.
    use = (
        (totals.shift(-1, axis=1) - totals)
        .rename_axis(index="meter", columns="read_at")
        .stack()
        .rename("flow")
        .reset_index()
    )
    use["type"] = use.meter.isin(commercial).map({True: "commercial", False: "residential"})
    use.to_parquet(scratch / "water.parquet")
    source = {"path": "water.parquet", "customer": "meter", "time": "read_at", "timezone": "Europe/Rome"}
    for name, features in (
        ("three features", THREE_FEATURES),
        ("all built-ins", {"series": {"flow": list(BUILT_INS)}}),
    ):
        figures = evaluated(spark, scratch, source=source, features=features, label="type", validation={"folds": 4})
        print(f"water-italy, {name}: {ranking(figures)}")


def main() -> None:
    benchmarks = {"agaricus": agaricus, "talkingdata": talkingdata, "water-italy": water_italy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(benchmarks))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        spark = session(Path(scratch))
        for name in options.names:
            benchmarks[name](spark, Path(scratch), options.folder.absolute() / name)
        spark.stop()


if __name__ == "__main__":
    main()

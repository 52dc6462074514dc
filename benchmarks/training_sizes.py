"""The `train` stage on one node and distributed, at three sizes, with 100 trees of depth 6 in a warm session.

python -m benchmarks.training_sizes [--rows 20000 400000 4000000]
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import offkilter
from benchmarks.supervised_runs import plan_for, session, timed_run
from examples.clicks.make_data import clicks
from offkilter_spark.fanout import task_slots

CLICKS = {
    "source": {
        "path": "clicks.parquet",
        "id": "click_id",
        "time": "clicked_at",
        "columns": {"hour": "hour(clicked_at)"},
    },
    "features": {"categorical": ["publisher"], "exclude": ["refunded_at"]},
    "label": "is_fraud",
}
TREES = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}


def measure(spark: SparkSession, folder: Path, rows: int) -> list[str]:
    pq.write_table(clicks(rows), folder / "clicks.parquet", row_group_size=250_000)
    results = []
    for model in (
        {"type": "lightgbm", "params": TREES | {"num_leaves": 64}},
        {"type": "xgboost", "params": TREES, "workers": task_slots(spark)},
    ):
        plan = plan_for(folder, **CLICKS, model=model)
        seconds = timed_run(plan, spark)["train"]
        figures = offkilter.read(plan.pipeline.file, "evaluation").to_pandas().set_index("metric")["value"]
        results.append(f"{seconds:.1f} s, AUC {figures['auc']:.4f}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 400_000, 4_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        spark = session(Path(scratch))
        measure(spark, Path(scratch), 2000)
        print(f"| rows | LightGBM on one node | XGBoost on {task_slots(spark)} workers |\n| --- | --- | --- |")
        for rows in sizes:
            print(f"| {rows:,} | {' | '.join(measure(spark, Path(scratch), rows))} |", flush=True)
        spark.stop()


if __name__ == "__main__":
    main()

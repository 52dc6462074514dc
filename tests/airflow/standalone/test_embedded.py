"""`offkilter run` through the embedded Airflow, with real Spark steps on the rehearsal EMR."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import offkilter
from offkilter import files
from tests.pipelines import run_day, write_pipeline
from tests.rehearsal.account import CPU, DAY, assert_tidy, emr_pipeline, sample_on_s3
from tests.rehearsal.yarn import Yarn, installed


def offkilter_run(file, *words):
    return subprocess.run([sys.executable, "-m", "offkilter", "run", file, *words], capture_output=True, text=True)


def assert_same_tables(file, other, tables):
    for name in tables:
        ours, theirs = (offkilter.read(each, name).to_pandas() for each in (file, other))
        keys = [key for key in ("customer", "metric", "time", "id") if key in ours]
        assert len(ours)
        pd.testing.assert_frame_equal(
            *(rows.sort_values(keys, ignore_index=True) for rows in (ours, theirs)), rtol=1e-9
        )


@pytest.mark.parametrize("pyspark", [None, pytest.param("pyspark==3.5.6", marks=pytest.mark.slow)])
def test_the_demo_gives_the_same_tables_on_emr_as_on_this_machine(emr, aws, tmp_path, spark, pyspark):
    on_emr, local = sample_on_s3(tmp_path, aws, {"release": "emr-7.13.0"} if pyspark else {})
    emr.runner = yarn = Yarn(tmp_path, pyspark and installed(pyspark) / "pyspark")
    assert subprocess.run(["python3.11", "-c", "import numpy"], env=yarn.env, capture_output=True).returncode
    done = offkilter_run(on_emr)
    assert done.returncode == 0, done.stderr
    assert f"Running Spark version {'3.5' if pyspark else '4.1'}" in yarn.log(emr.steps()[0])
    assert_tidy(emr)
    run_day(local, spark)
    assert_same_tables(on_emr, local, ["history", "scores", "customers", "incidents", "models"])


@pytest.mark.slow
@pytest.mark.parametrize("pyspark", [None, "pyspark==3.5.6"])
def test_a_supervised_pipeline_runs_on_emr_with_the_users_own_function(emr, aws, tmp_path, pyspark):
    random, meter = np.random.default_rng(0), np.repeat(np.arange(120), 24)
    at = pd.Timestamp(DAY, tz="UTC") + pd.to_timedelta(np.tile(np.arange(24), 120), unit="h")
    rows = pd.DataFrame({"account": meter, "at": at, "flow": random.random(len(meter)) + meter % 2, "leak": meter % 2})
    files.write(f"{aws}/readings/all.parquet", rows.to_parquet(coerce_timestamps="us"))
    (tmp_path / "own.py").write_text("def lowest(values):\n    return min(values)\n")
    keys = {"features": {"series": {"flow": ["max", "own:lowest"]}}, "label": "leak", "store": f"{aws}/store"}
    cluster = {"type": "emr", "poll": "2s", "architecture": CPU}
    file = write_pipeline(tmp_path, {"path": f"{aws}/readings"}, kind="supervised", cluster=cluster, **keys)
    emr.runner = Yarn(tmp_path, pyspark and installed(pyspark) / "pyspark")
    done = offkilter_run(file)
    assert done.returncode == 0, done.stderr
    predictions = offkilter.read(file, "predictions").to_pylist()
    assert {int(row["customer"]): int(row["prediction"]) for row in predictions} == {
        each: each % 2 for each in range(120)
    }
    assert_tidy(emr)


def test_a_wrong_column_is_one_message_and_starts_no_cluster(emr, aws, tmp_path):
    done = offkilter_run(emr_pipeline(tmp_path, aws, source={"time": "att"}))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith('Error: source.time: no column "att"')
    assert "Traceback" not in done.stderr
    assert not emr.calls

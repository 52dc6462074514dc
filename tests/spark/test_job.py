"""An error that ends a run names its cause."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.run.attempt import read_failure
from offkilter.run.planner import make_plan
from offkilter_spark.fanout import fan_out
from offkilter_spark.job import run_stage
from offkilter_spark.series import features
from tests.pipelines import request_for, write_pipeline, write_rows
from tests.shop import orders


def raising(error):
    def task(_):
        raise error

    return lambda spark, folder: fan_out(spark, task, [0])


def raising_in_arrow(error):
    def task(batches):
        raise error

    return lambda spark, folder: spark.range(1).mapInArrow(task, "id long").collect()


def killed(spark, folder):
    fan_out(spark, lambda _: os.kill(os.getpid(), signal.SIGKILL), [0])


def lost_file(spark, folder):
    rows = spark.read.parquet(str(folder / "data"))
    (folder / "data" / "one.parquet").unlink()
    rows.collect()


def too_large_for_java(spark, folder):
    spark._jvm.java.util.ArrayList(2**31 - 1)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (raising(KeyError("width")), "A Spark task failed with KeyError: 'width'$"),
        (raising_in_arrow(ValueError("no good")), "A Spark task failed with ValueError: no good$"),
        (raising_in_arrow(OffkilterError("Fix this.")), "^Fix this.$"),
        (raising(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))), "A disk is full"),
        (raising(MemoryError()), "ran out of memory outside the JVM"),
        (killed, "A Python worker was killed"),
        (lost_file, "A file went away .*one.parquet"),
        (too_large_for_java, "Spark ran out of memory. Raise spark.driver.memory"),
        (lambda spark, _: spark._jvm.java.lang.Integer.parseInt("x"), 'Spark failed: .*For input string: "x"$'),
    ],
)
def test_the_error_names_the_cause(spark, tmp_path, monkeypatch, work, cause):
    write_rows(tmp_path, "one", orders(0))
    plan = make_plan(load_pipeline(write_pipeline(tmp_path)), request_for())
    monkeypatch.setattr(features, "run", lambda attempt, spark: work(spark, tmp_path))
    with pytest.raises((RuntimeError, OffkilterError), match=cause) as raised:
        run_stage(plan, "features", spark)
    failure = read_failure(plan)
    assert failure.message == str(raised.value)
    assert failure.user_error == (failure.message == "Fix this.")


def test_a_session_that_does_not_start_names_the_cause(tmp_path):
    write_rows(tmp_path, "one", orders(0))
    file = write_pipeline(tmp_path, cluster={"spark": {"spark.task.cpus": "many"}})
    done = subprocess.run([sys.executable, "-m", "offkilter", "run", file], capture_output=True, text=True)
    assert done.returncode == 1
    assert "spark.task.cpus" in done.stderr and "Py4J" not in done.stderr, done.stderr

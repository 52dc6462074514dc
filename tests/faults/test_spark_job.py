"""Faults in a real Spark job on the rehearsal's nodes, and on a local cluster."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

import offkilter
from offkilter import files
from offkilter.sample import write_sample
from offkilter_spark.failures import JVM_GONE
from tests.airflow.runs import pipeline_dag, run
from tests.airflow.server import eventually
from tests.rehearsal.account import assert_tidy, sample_on_s3
from tests.rehearsal.yarn import Yarn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fast_polling")]

SMALL = {"customers": 4, "days": 45}
DATE = "2025-06-17"


def run_and_kill(file, store, victim):
    """kill -9 of a process, once features has finished."""

    def kill():
        eventually(
            lambda: any(each.uri.endswith("/features.json") for each in files.walk(store)), "features", every=0.2
        )
        victim().kill()

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill)
        outcome = run(pipeline_dag(file), date=DATE)
        killed.result()
    assert outcome.state == "success", outcome
    assert offkilter.read(file, "customers")["status"].to_pylist() == ["scored"] * SMALL["customers"]
    assert offkilter.read(file, "runs")["stage"].to_pylist().count("features") == 1
    return outcome


def tasks_that_name_the_kill(outcome, exit_code):
    """The cluster reports the exit code, unless the driver's Python lives just long enough to speak first."""
    return [task for task, message in outcome.errors if exit_code in message or JVM_GONE in message]


def test_a_killed_driver_is_replaced_and_goes_on_from_its_stage(emr, aws, tmp_path):
    file, _ = sample_on_s3(tmp_path, aws, **SMALL)
    emr.runner = yarn = Yarn(tmp_path)
    outcome = run_and_kill(file, f"{aws}/store/payments/runs", lambda: yarn.process)
    assert tasks_that_name_the_kill(outcome, "exit code -9") == ["train"]
    assert_tidy(emr, steps=2)


def test_a_killed_executor_costs_no_retry(emr, aws, tmp_path):
    file, _ = sample_on_s3(tmp_path, aws, **SMALL)
    emr.runner = yarn = Yarn(tmp_path)
    outcome = run_and_kill(file, f"{aws}/store/payments/runs", lambda: yarn.processes("ExecutorBackend")[0])
    assert not outcome.errors
    assert "Lost executor" in yarn.log(emr.steps()[0])
    assert_tidy(emr)


def test_a_killed_local_driver_is_replaced(tmp_path):
    def driver():
        commands = psutil.process_iter(["name", "cmdline"])
        return next(
            each for each in commands if each.info["name"] == "java" and str(tmp_path) in str(each.info["cmdline"])
        )

    outcome = run_and_kill(write_sample(tmp_path, **SMALL), str(tmp_path / "store"), driver)
    assert tasks_that_name_the_kill(outcome, "ended with code -9") == ["train"]


def break_openmp(archive):
    """The loader takes the first libgomp.so.1 that it finds, so this also shows that it is the archive's."""
    (archive / "native" / "libgomp.so.1").write_bytes(b"not a library")


def remove(name, archive):
    shutil.rmtree(archive / name)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [(break_openmp, "can not load lightgbm: "), (partial(remove, "pydantic_core"), "can not load pydantic_core: ")],
)
def test_a_library_that_does_not_load_is_one_clear_error_before_spark_starts(emr, aws, tmp_path, tamper, message):
    file, _ = sample_on_s3(tmp_path, aws, customers=1, days=2)
    emr.runner = yarn = Yarn(tmp_path, tamper=tamper)
    outcome = run(pipeline_dag(file), date=DATE)
    assert outcome.state == "failed"
    assert [(task, message in said) for task, said in outcome.errors] == [("features", True)]
    assert "Running Spark version" not in yarn.log(emr.steps()[0])
    assert_tidy(emr)

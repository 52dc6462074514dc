"""What a DAG hands to spark-submit: the job, inside its guards.

Until the preflight has passed, nothing native is imported and no syntax newer than Python 3.9 is used.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import sys
import threading
import time
import traceback

from offkilter_spark.preflight import PreflightError, check_executors, check_this_node

_WATCH_SECONDS = 5
_ALARM_GRACE_SECONDS = 60


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("plan")
    parser.add_argument("stage", help="the last stage to run")
    parser.add_argument("--stop", required=True, help="the job ends once this file exists")
    parser.add_argument("--seconds", required=True, type=int, help="the job ends after this long")
    parser.add_argument("--python", help="the version that the archive is for")
    parser.add_argument("--architecture", help="the CPU that the archive is for")
    parser.add_argument(
        "--client", action="store_true", help="the driver runs outside the cluster, without the archive"
    )
    given = parser.parse_args(argv)

    # The alarm ends a process whose watcher can't run, because native code holds the interpreter's lock.
    signal.alarm(given.seconds + _ALARM_GRACE_SECONDS)
    threading.Thread(target=_watch, args=(given.plan, given.stop, given.seconds), daemon=True).start()
    try:
        check_this_node("The driver", given.python, None if given.client else given.architecture)
        from pyspark.sql import SparkSession

        spark = SparkSession.Builder().getOrCreate()
        if given.python:
            check_executors(spark, given.python, given.architecture)
        from offkilter_spark import job
    except Exception as error:
        traceback.print_exc()
        _leave_failure(given.plan, str(error), traceback.format_exc(), user_error=isinstance(error, PreflightError))
        sys.exit(1)
    job.main([given.plan, given.stage])


def _watch(plan: str, stop: str, seconds: int) -> None:
    """Cancelling an EMR step may leave its YARN application running, so the job also ends itself."""
    from offkilter import files

    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(Exception):  # the store may be out of reach for a moment
            if files.stat(stop):
                print("Stopped by Airflow.", flush=True)
                os._exit(1)
        time.sleep(min(left, _WATCH_SECONDS))
    try:
        _leave_failure(plan, f"The job passed its time limit of {seconds} s. Raise cluster.step_timeout.", "", True)
    finally:
        os._exit(1)


def _leave_failure(plan: str, message: str, trace: str, user_error: bool) -> None:
    """As `record_failure` does, which needs pydantic, and so a native library."""
    from offkilter import files

    failure = {"message": message, "traceback": trace, "user_error": user_error}
    files.write(f"{plan.rpartition('/')[0]}/failure.json", json.dumps(failure).encode())


if __name__ == "__main__":
    main(sys.argv[1:])

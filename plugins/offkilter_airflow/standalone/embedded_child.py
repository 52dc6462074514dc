"""The process behind `run_dag`. It reports on standard output, a JSON object a line.

embedded_child run PIPELINE_FILE FORM
embedded_child clean_up PIPELINE_FILE RUN_ID
"""

import gc
import json
import os
import runpy
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.run.attempt import record_interruption
from offkilter.run.folder import drop_bundles, plan_uri
from offkilter.run.plan import load_plan
from offkilter_airflow.clusters.base import ClusterRun, use_connection
from offkilter_airflow.clusters.jobs import release_if_held
from offkilter_airflow.standalone.embedded import CLEAN_UP_FAILED

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # with Python's 700, a quarter of Airflow's start goes to collecting garbage
_STATE_AT = {"execute": "running", "retry": "up_for_retry", "success": "success", "failure": "failed"}
_DAG_FILE = """\
from datetime import timedelta

from offkilter_airflow import build_dag

dag = build_dag({file!r}, attended=True, default_args={{"retries": 1, "retry_delay": timedelta(seconds=5)}})
"""


class _ParentChannel:
    def __init__(self, channel: IO[str]) -> None:
        self.channel, self.run = channel, ""

    def send(self, **message: Any) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps(message), file=self.channel, flush=True)

    def on_task(self, state: str, context: Any) -> None:
        from airflow.sdk.exceptions import AirflowFailException

        self.run, task = context["run_id"], context["ti"].task_id
        self.send(run=self.run, task=task, state=state)
        error = context.get("exception")
        first_line = str(error).strip().partition("\n")[0] or type(error).__name__
        if state == "up_for_retry":
            self.send(notice=f"{task} will be tried again: {first_line}")
        if state == "failed":
            user_error = isinstance(error, AirflowFailException)
            self.send(error=str(error) if user_error else f"{task}: {first_line}", user_error=user_error)


def run(file: str, form: str) -> None:
    parent = _ParentChannel(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)
    threading.Thread(target=_clean_up_when_abandoned, args=(file, parent), daemon=True).start()
    dag_file = Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"], "pipeline.py")
    dag_file.write_text(_DAG_FILE.format(file=file), encoding="utf-8")
    try:
        dag = runpy.run_path(str(dag_file))["dag"]
    except OffkilterError as error:
        parent.send(error=str(error), user_error=True)
        return
    for task in dag.tasks:
        for event, state in _STATE_AT.items():
            getattr(task, f"on_{event}_callback").append(partial(parent.on_task, state))
    dag.get_task("check_source").on_skipped_callback.append(partial(_on_nothing_to_do, parent))
    dag_run = dag.test(run_conf=json.loads(form))
    if dag_run.state == "success" and dag_run.get_task_instance("publish").state == "success":
        plan = dag.get_task("publish").plan({"run_id": dag_run.run_id})
        parent.send(plan=plan.model_dump_json())


def _on_nothing_to_do(parent: _ParentChannel, context: Any) -> None:
    parent.send(task="check_source", state="success", nothing_to_do=context["task"].nothing_to_do)


def _clean_up_when_abandoned(file: str, parent: _ParentChannel) -> None:
    os.read(0, 1)
    # Replacing the process stops the run dead, so that it can't start a cluster behind the clean-up's back.
    os.execv(sys.executable, [sys.executable, "-P", "-m", __spec__.name, "clean_up", file, parent.run])


def clean_up(file: str, run_id: str) -> None:
    if not run_id:
        return
    try:
        pipeline = load_pipeline(file)
        use_connection(pipeline)
        release_if_held(run := ClusterRun.of(pipeline, run_id))
        with suppress(ConnectionError):  # a later run sweeps them
            drop_bundles(run.store, run_id)
        with suppress(OSError, OffkilterError):  # the run has no plan yet, or the store is out of reach
            record_interruption(load_plan(plan_uri(run.store, run_id)), "The command was interrupted.")
    except Exception:
        traceback.print_exc()
        sys.exit(CLEAN_UP_FAILED)


if __name__ == "__main__":
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    {"run": run, "clean_up": clean_up}[sys.argv[1]](*sys.argv[2:])
    # Airflow's in-process API server leaves threads that an orderly exit would wait for.
    sys.stderr.flush()
    os._exit(0)

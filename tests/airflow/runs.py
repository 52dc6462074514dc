"""DAG runs in this process, through Airflow's own `dag.test()`: real states, retries and teardown, and no scheduler."""

import os
import runpy
import signal
from dataclasses import dataclass, field
from pathlib import Path

_DAG_FILE = """\
from datetime import timedelta

from offkilter_airflow import build_dag

dag = build_dag({file!r}, default_args={{"retry_delay": timedelta(0)}})
"""


@dataclass
class Outcome:
    run: str = ""
    state: str = ""
    states: dict = field(default_factory=dict)
    tries: dict = field(default_factory=dict)
    errors: list = field(default_factory=list)  # task and message of each failed try


def load_dag(text):
    path = Path(os.environ["AIRFLOW_HOME"], "dags", "under_test.py")
    path.write_text(text)
    return runpy.run_path(str(path))["dag"]


def pipeline_dag(file):
    return load_dag(_DAG_FILE.format(file=str(file)))


def run(dag, logical_date=None, run_after=None, **conf):
    """Given both dates of an earlier run, this is that run again, with all its tasks cleared."""
    outcome, dated = Outcome(), {"logical_date": logical_date, "run_after": run_after} if logical_date else {}

    def note(context):
        outcome.errors.append((context["ti"].task_id, str(context["exception"])))

    for task in dag.tasks:
        task.on_failure_callback.append(note)
        task.on_retry_callback.append(note)
    handler = signal.getsignal(signal.SIGTERM)  # each task replaces it
    try:
        dag_run = dag.test(run_conf=conf, **dated)
    finally:
        signal.signal(signal.SIGTERM, handler)
    outcome.run, outcome.state = dag_run.run_id, str(dag_run.state)
    for task in dag_run.get_task_instances():
        outcome.states[task.task_id], outcome.tries[task.task_id] = str(task.state), task.try_number
    return outcome

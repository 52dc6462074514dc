"""What Airflow knows of a pipeline's latest runs, and the store does not."""

from urllib.parse import quote

from airflow.models import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from offkilter.review.run_times import LISTED, RunState
from offkilter_airflow.review.link import airflow_path


def run_states(dag_id: str) -> list[RunState]:
    latest = select(DagRun).where(DagRun.dag_id == dag_id).order_by(DagRun.updated_at.desc()).limit(2 * LISTED)
    with create_session() as session:
        return [
            _state_of(run, {task.task_id: task for task in run.get_task_instances(session=session)})
            for run in session.scalars(latest).all()
        ]


def _state_of(run: DagRun, tasks: dict) -> RunState:
    address = f"{airflow_path()}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"
    failed = sorted((task.end_date or run.run_after, name) for name, task in tasks.items() if task.state == "failed")
    first = tasks["check_source"].state if "check_source" in tasks else None
    if run.state == "failed":
        task = failed[0][1] if failed else None
        return RunState(run.run_id, "failed", run.end_date, f"{address}/tasks/{task}" if task else address, task)
    if run.state == "success":
        return RunState(run.run_id, "skipped" if first == "skipped" else "success", run.end_date, address)
    return RunState(run.run_id, "running" if first == "success" else "waiting", None, address)

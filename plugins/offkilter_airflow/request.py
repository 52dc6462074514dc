"""What a DAG run asks of its pipeline: which day, and how."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

from croniter import croniter

from offkilter.buckets import day_end, local_day
from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.run.plan import Request
from offkilter.store import Store
from offkilter.store.published import published_table
from offkilter_airflow.schedule import is_intraday


def request_of(pipeline: Pipeline, dag_run: Any, form: Mapping[str, Any], *, attended: bool) -> Request:
    if form["force"] and form["score_only"]:
        raise OffkilterError("force retrains every model and score_only none. Choose one of them.")
    try:
        day = date.fromisoformat(form["date"]) if form["date"] else None
    except ValueError:
        raise OffkilterError(f'date: "{form["date"]}" is not a date. Write it like 2025-06-17.') from None
    intraday, backfill = not attended and is_intraday(pipeline), dag_run.run_type == "backfill"
    if intraday:
        due = dag_run.logical_date or dag_run.run_after
    elif dag_run.run_type in ("scheduled", "backfill"):
        due = dag_run.data_interval_end
    else:
        due = _published_until(pipeline, dag_run.run_id)
    now = datetime.fromtimestamp((due or dag_run.run_after).timestamp(), UTC)
    return Request(
        run=dag_run.run_id,
        now=now,
        day=day,
        since=_previous_run_day(pipeline, now) if backfill and not (day or intraday) else None,
        scheduled=day is None and due is not None,
        intraday=intraday,
        backfill=backfill,
        force=form["force"],
        score_only=form["score_only"],
    )


def _published_until(pipeline: Pipeline, run: str) -> datetime | None:
    """A run that took the last complete day keeps that day when it is cleared."""
    rows = published_table(Store.of(pipeline), "runs").select(["run", "stage", "status", "day"]).to_pylist()
    days = [row["day"] for row in rows if (row["run"], row["stage"], row["status"]) == (run, "publish", "success")]
    return day_end(days[0], pipeline.source.timezone) if days and days[0] else None


def _previous_run_day(pipeline: Pipeline, due: datetime) -> date | None:
    """On a schedule that leaves days out, a run is also for the days since the one before."""
    if pipeline.schedule is None:
        return None
    today = local_day(due, pipeline.source.timezone)
    return croniter(pipeline.schedule, datetime(today.year, today.month, today.day)).get_prev(datetime).date()

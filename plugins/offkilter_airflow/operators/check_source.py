"""check_source: wait for the run's turn and its data, and fix its plan."""

from __future__ import annotations

import time
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowSkipException

from offkilter.errors import Incomplete, NothingToDo, NotReady, OffkilterError
from offkilter_airflow.operators.base import RunOperator
from offkilter_airflow.schedule import is_intraday

if TYPE_CHECKING:
    from airflow.sdk import Context

    from offkilter.run.plan import Request
    from offkilter_airflow.triggers import Event

_TURN_SECONDS = 20
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 300


class CheckSourceOperator(RunOperator):
    template_fields = ("pipeline_file",)  # so that the serialized DAG tells the review page where the file is
    timed = False
    nothing_to_do = ""  # why the run was skipped, for callbacks

    def __init__(self, *, attended: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attended = attended
        self.pipeline_file = self.pipeline.file

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        """A path is not a template."""

    def request(self, context: Context) -> Request:
        from offkilter.run.plan import Request

        dag_run, params = context["dag_run"], context["params"]
        if params["force"] and params["score_only"]:
            raise OffkilterError("force retrains every model and score_only none. Choose one of them.")
        try:
            day = date.fromisoformat(params["date"]) if params["date"] else None
        except ValueError:
            raise OffkilterError(f'date: "{params["date"]}" is not a date. Write it like 2025-06-17.') from None
        due = (dag_run.logical_date or dag_run.run_after).timestamp()
        scheduled = day is None and not self.attended
        return Request(
            run=dag_run.run_id,
            now=datetime.fromtimestamp(due, UTC),
            day=day,
            scheduled=scheduled,
            intraday=not self.attended and is_intraday(self.pipeline),
            backfill=dag_run.run_type == "backfill",
            force=params["force"],
            score_only=params["score_only"],
        )

    def work(self, context: Context, event: Event | None = None) -> None:
        request = self.request(context)
        try:
            if not self.attended:
                self._take_turn(context, request, event)
            self._make_plan(request, (event or {}).get("waiting_since") or time.time())
        except BaseException:
            self._release_cluster(request)
            raise

    def _take_turn(self, context: Context, request: Request, event: Event | None) -> None:
        from offkilter.store import Store
        from offkilter_airflow import turns

        def is_running(run: str) -> bool:
            return context["ti"].get_dr_count(self.dag_id, run_ids=[run], states=["running"]) > 0

        store = Store.of(self.pipeline)
        if request.backfill and event is None:
            # A backfill starts its runs together. They go in order of date once all of them are in the queue.
            turns.join_queue(store, request)
            self._sleep(_TURN_SECONDS)
        if ahead := turns.run_ahead(store, request, is_running):
            self.log.info("Waiting for the run %s to end.", ahead)
            self._sleep(_TURN_SECONDS, (event or {}).get("waiting_since", 0))

    def _make_plan(self, request: Request, waiting_since: float) -> None:
        from offkilter.run.planner import make_plan
        from offkilter.store import Store
        from offkilter_airflow.turns import leave_queue

        try:
            plan = make_plan(self.pipeline, request)
        except NothingToDo as quiet:
            self.nothing_to_do = str(quiet)
            raise AirflowSkipException(str(quiet)) from None
        except NotReady as late:
            waited = time.time() - waiting_since
            left = self.pipeline.source.ready.timeout.total_seconds() - waited
            if isinstance(late, Incomplete):  # this wait ends by itself, with the day judged as it stands
                left = late.left.total_seconds() + _SHORTEST_WAIT_SECONDS
            if self.attended or request.backfill or left <= 0:
                raise
            leave_queue(Store.of(self.pipeline), request.run)
            self.log.info("%s Waiting for up to %s more.", late, timedelta(seconds=round(left)))
            # Data that is a little late is seen soon, and data that is hours late costs few checks.
            pause = min(max(waited / 2, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS, left)
            self._sleep(pause, waiting_since)
        else:
            self.log.info("The plan for %s, of %d files, is %s.", plan.day or "the last day", len(plan.files), plan.uri)

    def _sleep(self, seconds: float, waiting_since: float = 0) -> None:
        from offkilter_airflow.triggers import TaskTrigger

        self.wait_for(TaskTrigger(time.time() + seconds), waiting_since=waiting_since)

    def _release_cluster(self, request: Request) -> None:
        """A run that is cleared halfway has a cluster, and no teardown follows if this task then waits or fails."""
        from offkilter_airflow.clusters.interface import Run
        from offkilter_airflow.clusters.jobs import release_if_held

        try:
            release_if_held(Run.of(self.pipeline, request.run))
        except Exception as error:
            self.log.warning("Could not look for a cluster of an earlier try: %s", error)

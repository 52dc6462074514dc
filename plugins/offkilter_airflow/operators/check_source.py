"""check_source: wait in the run queue and for the day's data, and write the run's plan."""

import time
from datetime import date, timedelta
from typing import Any, NoReturn

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from offkilter.errors import Incomplete, NothingToDo, NotReady
from offkilter.run.plan import Request
from offkilter_airflow.clusters.base import ClusterRun
from offkilter_airflow.clusters.jobs import release_if_held
from offkilter_airflow.operators.base import RunOperator
from offkilter_airflow.run_queue import join_queue, leave_queue, run_ahead
from offkilter_airflow.triggers import TaskTrigger, TriggerPayload

_QUEUE_POLL_SECONDS = 20
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 300


class CheckSourceOperator(RunOperator):
    template_fields = ("pipeline_file",)  # so that the serialized DAG tells the review page where the file is
    timed = False
    nothing_to_do = ""  # why the run was skipped, for callbacks

    def __init__(self, *, attended: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attended = attended
        self.pipeline_file = self.pipeline.file
        self.doc_json = self.pipeline.model_dump_json()  # for the review page, while that file has an error
        self._waiting_since = 0.0  # for data

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        """A path is not a template."""

    def work(self, context: Context, event: TriggerPayload | None = None) -> None:
        from offkilter_airflow.request import request_of

        request = request_of(self.pipeline, context["dag_run"], context["params"], attended=self.attended)
        self._waiting_since = (event or {}).get("waiting_since", 0)
        try:
            if not self.attended:
                self._wait_in_queue(context, request, event)
            if self._waiting_since:
                self._end_if_published(request)
            self._make_plan(request)
        except BaseException:
            self._release_cluster(request)
            raise

    def _wait_in_queue(self, context: Context, request: Request, event: TriggerPayload | None) -> None:
        def is_running(run: str) -> bool:
            return context["ti"].get_dr_count(self.dag_id, run_ids=[run], states=["running"]) > 0

        if request.backfill and event is None:
            # A backfill starts its runs together. They go in order of date once all of them are in the queue.
            join_queue(self.store, request)
            self._wait(request, _QUEUE_POLL_SECONDS, "Waiting for the backfill's other runs to start.")
        if ahead := run_ahead(self.store, request, is_running):
            self._wait(request, _QUEUE_POLL_SECONDS, f"Waiting for the run {ahead} to end.")

    def _end_if_published(self, request: Request) -> None:
        """That other run may have been one that sends nothing, so this one sends what has not been sent."""
        from offkilter.notify.sending import send_digests
        from offkilter.run.readiness import published_meanwhile
        from offkilter.run.report import RunReport
        from offkilter_airflow.notify_channels import deliver

        if day := published_meanwhile(self.pipeline, self.store.latest(), request):
            send_digests(self.pipeline, request.run, RunReport([day], [], [], [], day), deliver)
            self._skip(request, f"Another run has published {day}.")

    def _make_plan(self, request: Request) -> None:
        from offkilter.run.planner import make_plan

        try:
            plan = make_plan(self.pipeline, request)
        except NothingToDo as quiet:
            self._skip(request, str(quiet))
        except NotReady as late:
            self._waiting_since = self._waiting_since or time.time()
            waited = time.time() - self._waiting_since
            left = self.pipeline.source.ready.timeout.total_seconds() - waited
            if isinstance(late, Incomplete):  # this wait ends by itself, with the day judged as it stands
                left = late.left.total_seconds() + _SHORTEST_WAIT_SECONDS
            if self.attended or request.backfill or left <= 0:
                raise
            leave_queue(self.store, request.run)
            # Data that is a little late is seen soon, and data that is hours late costs few checks.
            pause = min(max(waited / 2, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS, left)
            self._wait(request, pause, f"{late} Waiting for up to {timedelta(seconds=round(left))} more.")
        day: date | str = plan.day or "the last complete day"
        self.log.info("The plan for %s, of %d files, is %s.", day, len(plan.files), plan.uri)

    def _skip(self, request: Request, reason: str) -> NoReturn:
        self.nothing_to_do = reason
        self.remark(request.run, reason)
        raise AirflowSkipException(reason) from None

    def _wait(self, request: Request, seconds: float, reason: str) -> NoReturn:
        self.log.info("%s", reason)
        self.remark(request.run, reason)
        self.wait_for(TaskTrigger(time.time() + seconds), waiting_since=self._waiting_since)

    def _release_cluster(self, request: Request) -> None:
        """A run that is cleared halfway has a cluster, and no teardown follows if this task then waits or fails."""
        try:
            release_if_held(ClusterRun.of(self.pipeline, request.run))
        except Exception as error:
            self.log.warning("Could not look for a cluster of an earlier try: %s", error)

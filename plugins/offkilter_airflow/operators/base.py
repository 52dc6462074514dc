"""What every task of a pipeline shares."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.log import redact

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError, Unreachable
from offkilter.run.folder import leave_remark, plan_uri
from offkilter.run.plan import Plan, load_plan
from offkilter.store import Store
from offkilter.store.timings import record_timing
from offkilter_airflow.clusters.base import use_connection
from offkilter_airflow.triggers import TaskTrigger, TriggerPayload


class RunOperator(BaseOperator):
    """Reaches the store through the pipeline's connection, and does not retry what is the user's to fix."""

    timed = True  # False where the work itself leaves its row in the `runs` table
    failure_is_recorded = False  # the Spark job has left the row for this try's failure

    def __init__(self, *, pipeline: Pipeline, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pipeline = pipeline
        self.day: date | None = None
        self.days: list[date] = []  # that the run has published, for the Review link
        self.started = 0.0

    def work(self, context: Context, event: TriggerPayload | None = None) -> None:
        """Called at the start of each try, and again after each deferral, with the trigger's event."""
        raise NotImplementedError

    def execute(self, context: Context) -> None:
        self.resume(context, None)

    def resume(self, context: Context, event: TriggerPayload | None) -> None:
        self.started = event["started"] if event else time.time()
        use_connection(self.pipeline)
        try:
            with self._timing(context):
                self.work(context, event)
        except Unreachable as error:  # Airflow tries again
            self.log.error("%s", error)
            raise error.with_traceback(None) from None
        except OffkilterError as error:
            problem = str(error)
        else:
            return
        # Airflow prints the frames of what is raised. From here they are few, and the message has come first.
        self.log.error("%s", problem)
        raise AirflowFailException(problem)

    @property
    def store(self) -> Store:
        return Store.of(self.pipeline)

    def remark(self, run: str, text: str) -> None:
        leave_remark(self.store, run, str(redact(text)))

    def wait_for(self, trigger: TaskTrigger, **kept: float) -> NoReturn:
        """The event brings `kept` back. `defer` has its own way to do that, but `dag.test()` loses it."""
        trigger.kept = {"started": self.started, **kept}
        self.defer(trigger=trigger, method_name="resume")

    def plan(self, context: Context) -> Plan:
        try:
            plan = load_plan(plan_uri(self.store, context["run_id"]))
        except FileNotFoundError:
            raise OffkilterError("This run has no plan in the store. Clear check_source and what follows it.") from None
        self.day = plan.day
        return plan

    def record(self, context: Context, status: str) -> None:
        try:
            record_timing(self.store, context["run_id"], self.day, self.task_id, status, time.time() - self.started)
        except Exception as error:  # it must neither fail work that is done, nor hide why work failed
            self.log.warning("This try is missing from the runs table: %s", error)

    @contextmanager
    def _timing(self, context: Context) -> Iterator[None]:
        try:
            yield
        except AirflowSkipException:
            raise
        except Exception as error:
            self.remark(context["run_id"], str(error) or type(error).__name__)
            if not self.failure_is_recorded:
                self.record(context, "failed")
            raise
        if self.timed:
            self.record(context, "success")

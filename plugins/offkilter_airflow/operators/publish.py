"""publish: make the run's results current, and tell the DAGs that follow them."""

from typing import Any

from airflow.sdk import Asset, Context

from offkilter import files
from offkilter.config import Pipeline
from offkilter.run.folder import run_uri
from offkilter_airflow.operators.base import RunOperator
from offkilter_airflow.review.link import ReviewLink
from offkilter_airflow.triggers import TriggerPayload


class PublishOperator(RunOperator):
    operator_extra_links = (ReviewLink(),)
    timed = False

    def __init__(self, *, pipeline: Pipeline, **kwargs: Any) -> None:
        # A name, because an address with a scheme makes Airflow import its providers at every parse.
        super().__init__(pipeline=pipeline, outlets=[Asset(f"offkilter/{pipeline.name}")], **kwargs)

    def work(self, context: Context, event: TriggerPayload | None = None) -> None:
        from offkilter.run.publish import publish, version_of
        from offkilter.run.report import run_report

        plan = self.plan(context)
        publish(plan)
        version, report = version_of(plan), run_report(plan)
        self.days = report.days
        # A try that Airflow did not hear the end of is announced again. A task that is cleared has nothing new.
        marker = run_uri(plan.store, plan.request.run, f"announced-{plan.id}")
        clears = str(context["dag_run"].clear_number).encode()
        if version is None or (not files.create(marker, clears) and files.read(marker) != clears):
            self.log.info("This run's results were published before. There is no new version to announce.")
            self.outlets = []
            return
        for sentence in (f"Version {version} of {plan.root} is published.", *report.summary, *report.notices):
            self.log.info("%s", sentence)
        context["outlet_events"][self.outlets[0]].extra = {
            "store": plan.root,
            "manifest": version,
            "days": [day.isoformat() for day in report.days],
            "repaired": [day.isoformat() for day in report.repaired],
        }

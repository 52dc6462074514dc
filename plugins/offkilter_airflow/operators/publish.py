"""publish: make the run's results current, and tell the DAGs that follow them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset

from offkilter.pipeline import Pipeline
from offkilter_airflow.operators.base import RunOperator
from offkilter_airflow.review import ReviewLink

if TYPE_CHECKING:
    from airflow.sdk import Context

    from offkilter_airflow.triggers import Event


class PublishOperator(RunOperator):
    operator_extra_links = (ReviewLink(),)
    timed = False

    def __init__(self, *, pipeline: Pipeline, **kwargs: Any) -> None:
        # A name, because an address with a scheme makes Airflow import its providers at every parse.
        super().__init__(pipeline=pipeline, outlets=[Asset(f"offkilter/{pipeline.name}")], **kwargs)

    def work(self, context: Context, event: Event | None = None) -> None:
        from offkilter.run.publish import publish
        from offkilter.run.report import run_report

        plan = self.plan(context)
        manifest, report = publish(plan), run_report(plan)
        self.log.info("Version %d of %s is published.", manifest.number, plan.root)
        context["outlet_events"][self.outlets[0]].extra = {
            "store": plan.root,
            "manifest": manifest.number,
            "days": [day.isoformat() for day in report.days],
            "repaired": [day.isoformat() for day in report.repaired],
        }

"""Runs that have finished and published, made without Spark."""

from datetime import UTC, datetime

from offkilter import files
from offkilter.notify.sending import DeliveryError, send_digests
from offkilter.run.attempt import try_stage
from offkilter.run.plan import Plan
from offkilter.run.report import run_report
from offkilter.store import Store
from offkilter.store.manifest import Output
from tests.pipelines import request_for
from tests.review.stores import LAST_DAY, orders_pipeline, publish

PROFILES = [
    {"customer": "acme", "name": "Acme <b>& Co</b> {{ 7 * 7 }} <!channel>", "owner": "east"},
    {"customer": "bolt", "name": "O'Neil Bolts", "owner": "west"},
]


def finished_run(pipeline, incidents=(), *, day=LAST_DAY, repaired=(), notices=(), summary=(), **request):
    now = datetime.now(UTC)
    fixed = {"id": "plan", "day": day, "until": now, "catch_up": False, "base": 0, "listed": now, "files": ()}
    plan = Plan(root=Store.of(pipeline).root, request=request_for(**request), pipeline=pipeline, **fixed)
    files.write(plan.uri, plan.model_dump_json().encode())
    days = {"news": (day,), "repaired": repaired} if pipeline.kind in {"anomaly", "forecast"} else {}
    try_stage(plan, "features", lambda attempt: Output(**days, notices=notices, summary=summary))
    if pipeline.kind == "anomaly":
        publish(pipeline, scored=[day], incidents=list(incidents), profiles=PROFILES)
    return plan


def routed(folder, *routes):
    return orders_pipeline(folder, notify=list(routes) or [{"connection": "mail"}])


def notify(plan, down=()):
    """The messages by connection. Connections that are `down` refuse theirs."""
    sent = {}

    def deliver(route, message):
        if route.connection in down:
            raise DeliveryError(f"{route.connection} is down.")
        assert route.connection not in sent
        sent[route.connection] = message

    send_digests(plan.pipeline, plan.request.run, run_report(plan), deliver)
    return sent

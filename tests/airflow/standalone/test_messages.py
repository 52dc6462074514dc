"""`offkilter run` sends what a scheduled run would, to a web server on loopback."""

import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app, running
from offkilter.errors import OffkilterError
from tests.notify.receivers import web_server
from tests.notify.runs import finished_run
from tests.review.stores import incident, orders_pipeline


@pytest.fixture
def hook(monkeypatch):
    with web_server() as server:
        monkeypatch.setenv("AIRFLOW_CONN_HOOK", f"{server.url}/hook")
        yield server


@pytest.fixture
def pipeline(tmp_path):
    return orders_pipeline(tmp_path, notify=[{"connection": "hook"}, {"connection": "mail"}])


def run(pipeline, *words):
    return CliRunner().invoke(build_app(), ["run", pipeline.file, *words], catch_exceptions=False)


def test_a_digest_is_sent_unless_a_date_is_given_and_a_missing_connection_is_a_notice(pipeline, hook, monkeypatch):
    plan = finished_run(pipeline, [incident("a", "acme")])
    monkeypatch.setattr(running, "_run_here", lambda *_: plan)
    assert "notify" not in run(pipeline, "--date", str(plan.day)).output
    assert not hook.received
    hook.status = 500
    with pytest.raises(OffkilterError, match=r'The results are published\. Nothing was delivered through "hook"'):
        run(pipeline)
    hook.status = 200
    said = " ".join(run(pipeline).output.split())
    assert 'the connection "mail" is not defined' in said and "Sent 1 digest." in said
    assert [[each["id"] for each in body["incidents"]] for _, body in hook.received] == [["a"]]


def test_a_failed_run_sends_its_cause(pipeline, hook):
    with pytest.raises(OffkilterError) as raised:
        run(pipeline)
    assert [(body["status"], body["error"]) for _, body in hook.received] == [("failed", str(raised.value))]

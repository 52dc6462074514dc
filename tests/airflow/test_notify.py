"""The notify task and the failure notice, through the providers' notifiers to servers on loopback."""

import json
import traceback
from types import SimpleNamespace

import pytest
import trustme
from airflow.sdk.exceptions import AirflowFailException

from offkilter.errors import OffkilterError
from offkilter.notify.sending import DeliveryError
from offkilter.run.attempt import record_failure
from offkilter_airflow.notify import NotifyOperator, failure_notice
from tests.notify.receivers import mail_server, web_server
from tests.notify.runs import PROFILES, finished_run
from tests.review.stores import incident, orders_pipeline

NAME = PROFILES[0]["name"]


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def routed(tmp_path, monkeypatch):
    """Gives a pipeline with one route through the connection described."""
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "http://127.0.0.1:9/flow/")

    def pipeline(connection, **route):
        if connection:
            monkeypatch.setenv(
                "AIRFLOW_CONN_OUT", connection if isinstance(connection, str) else json.dumps(connection)
            )
        return orders_pipeline(tmp_path, notify=[{"connection": "out"} | route])

    return pipeline


def notify(pipeline, **request):
    plan = finished_run(pipeline, [incident("a", "acme")], **request)
    NotifyOperator(task_id="notify", pipeline=pipeline).execute({"run_id": plan.request.run})


def test_an_email_arrives_with_its_text_escaped(routed):
    with mail_server() as mail:
        notify(routed(mail.connection, to=["east@example.com", "west@example.com"]))
    [(recipients, message)] = mail.received
    assert recipients == ["east@example.com", "west@example.com"]
    assert message["Subject"] == "orders: 1 new incident, Mon 31 Mar 2025"
    body = message.get_body().get_content()
    assert "Acme &lt;b&gt;&amp; Co&lt;/b&gt; {{ 7 * 7 }}" in body
    assert 'href="http://127.0.0.1:9/flow/offkilter/orders/incidents/a"' in body


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_an_email_goes_over_tls_with_a_login_and_only_to_a_server_that_is_trusted(
    routed, security, tmp_path, monkeypatch
):
    authority = trustme.CA()
    with mail_server(security, authority) as mail:
        connection = json.loads(mail.connection)
        with pytest.raises(DeliveryError, match="CERTIFICATE_VERIFY_FAILED"):
            notify(routed(connection, to="east@example.com"))
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        with pytest.raises(DeliveryError, match="SMTPAuthenticationError"):
            notify(routed(connection | {"password": "mistyped"}, to="east@example.com"))
        assert not mail.received
        notify(routed(connection, to="east@example.com"))
    assert [recipients for recipients, _ in mail.received] == [["east@example.com"]]


def test_a_backfill_sends_nothing(routed, web):
    notify(routed(web.url), backfill=True)
    assert not web.received


@pytest.mark.parametrize("form", ["url", "fields"])
def test_a_webhook_gets_the_incidents_as_json(routed, web, form):
    address = f"{web.url}/hooks/token"
    notify(routed(address if form == "url" else {"conn_type": "http", "host": address}))
    [(path, body)] = web.received
    [sent] = body["incidents"]
    assert (path, body["status"], body["days"]) == ("/hooks/token", "success", ["2025-03-31"])
    assert (sent["customer"], sent["name"], sent["owner"], sent["actual"]) == ("acme", NAME, "east", 412)


def test_an_https_address_is_never_sent_to_in_plain_text(routed, web):
    with pytest.raises(DeliveryError, match="SSL"):
        notify(routed(web.url.replace("http", "https")))
    assert web.received == []


@pytest.mark.parametrize("kind", ["slackwebhook", "slack"])
def test_slack_gets_names_only_where_they_are_not_markup(routed, web, kind):
    webhook = {"password": f"{web.url}/services/T0/B0/token"}
    app = {"password": "xoxb-test-token", "extra": {"base_url": f"{web.url}/api/"}}
    notify(routed({"conn_type": kind} | (app if kind == "slack" else webhook), to="#alerts"))
    [(_, body)] = web.received
    blocks = json.loads(body["blocks"]) if kind == "slack" else body["blocks"]
    assert body["text"] == "orders: 1 new incident, Mon 31 Mar 2025"
    assert {block["type"] for block in blocks} == {"rich_text"}
    assert blocks[1]["elements"][0]["elements"][0]["text"] == NAME


@pytest.mark.parametrize("form", ["url", "fields", "slack"])
@pytest.mark.parametrize("fault", ["refused", "stopped"])
def test_a_failed_delivery_does_not_give_away_the_address(routed, form, fault):
    secret = f"s3cr3t-{form}-{fault}"
    with web_server() as web:
        web.status, address = 404, f"{web.url}/hooks/{secret}"
        fields = {"conn_type": "http", "host": address}
        pipeline = routed(
            {"url": address, "fields": fields, "slack": {"conn_type": "slackwebhook", "password": address}}[form]
        )
        if fault == "refused":
            with pytest.raises(DeliveryError, match="404") as failure:
                notify(pipeline)
    if fault == "stopped":
        with pytest.raises(DeliveryError, match="refused") as failure:
            notify(pipeline)
    assert secret not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    ("connection", "message"),
    [
        (None, 'no connection "out"'),
        ({"conn_type": "sqlite"}, "has the type sqlite"),
        ({"conn_type": "smtp", "host": "127.0.0.1"}, "from_email"),
        ({"conn_type": "smtp", "host": "127.0.0.1", "extra": {"from_email": "a@example.com"}}, "needs `to`"),
    ],
)
def test_a_route_that_can_not_work_fails_without_a_retry(routed, connection, message):
    with pytest.raises(AirflowFailException, match=message):
        notify(routed(connection))


def context(run, run_type, error=None):
    of_task = {"exception": error, "ti": SimpleNamespace(task_id="check_source")} if error else {"reason": "timed_out"}
    return {"run_id": run, "dag_run": SimpleNamespace(run_type=run_type)} | of_task


def test_each_failed_run_sends_one_notice_with_its_cause(routed, web):
    pipeline, late = routed(web.url), OffkilterError("No data for Monday.")
    crashed = finished_run(pipeline)
    record_failure(crashed, MemoryError("Out of memory."))
    for each in [
        context("at 6", "scheduled", late),
        context("at 6", "scheduled"),
        context("at 7", "scheduled", late),
        context("by hand", "manual", late),
        context("last year", "backfill", late),
        context("without a plan", "manual"),
        context(crashed.request.run, "manual"),
    ]:
        failure_notice(pipeline)(each)
    assert [(body["run"], body["status"], body["error"][:40]) for _, body in web.received] == [
        ("at 6", "failed", "check_source: No data for Monday."),
        ("by hand", "failed", "check_source: No data for Monday."),
        ("without a plan", "failed", "Airflow gives the reason as: timed out. "),
        (crashed.request.run, "failed", "Out of memory."),
    ]

from datetime import timedelta

import pytest

from offkilter import files
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.notify import DeliveryError, send_digests, send_failure
from offkilter.run.report import run_report
from offkilter.store import Store
from tests.notify.runs import finished_run
from tests.pipelines import write_pipeline
from tests.review.stores import LAST_DAY, incident, orders_pipeline

NEXT_DAY = LAST_DAY + timedelta(days=1)
TWO = [incident("a", "acme", surprise=5.0), incident("b", "bolt", kind="silence", surprise=8.0)]
FLEET = [incident("fleet", None), incident("m1", "acme", parent="fleet"), incident("m2", "cogs", parent="fleet")]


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


def ids(sent):
    return {connection: [each.id for each in message.incidents] for connection, message in sent.items()}


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        (None, ["b", "fleet", "a"]),
        ("owner = 'west'", ["b"]),
        ('`owner` == "east"', ["fleet", "a"]),
        ("name LIKE 'O\\'Neil%'", ["b"]),
        ("name LIKE 'O''Neil%'", ["b"]),
        ("kind IN ('silence', 'drop') OR surprise > 100", ["b"]),
        ("customer = 'cogs'", ["fleet"]),
    ],
)
def test_a_route_gets_the_incidents_that_its_filter_wants_ranked(tmp_path, where, wanted):
    pipeline = routed(tmp_path, {"connection": "mail", "where": where})
    assert ids(notify(finished_run(pipeline, TWO + FLEET))) == {"mail": wanted}


def test_an_id_that_a_filter_fails_on_holds_up_no_other_customer(tmp_path):
    pipeline = routed(tmp_path, {"connection": "mail", "where": "CAST(customer AS INT) > 100"})
    raised = [incident(customer, customer) for customer in ("7", "700", "acme")]
    assert sorted(ids(notify(finished_run(pipeline, raised)))["mail"]) == ["700", "acme"]


def test_damaged_receipts_do_not_stop_the_digest(tmp_path):
    plan = finished_run(routed(tmp_path), TWO)
    notify(plan)
    [receipts] = files.walk(plan.store.uri("receipts"))
    files.write(receipts.uri, files.read(receipts.uri)[:20])
    assert (ids(notify(plan)), notify(plan)) == ({"mail": ["b", "a"]}, {})


def test_routes_to_one_destination_share_a_digest(tmp_path):
    pipeline = routed(tmp_path, *({"connection": "mail", "where": f"owner = '{each}'"} for each in ("east", "west")))
    assert ids(notify(finished_run(pipeline, TWO))) == {"mail": ["b", "a"]}


def test_a_bad_filter_is_named_even_on_a_quiet_day_and_stops_no_other_route(tmp_path):
    pipeline = routed(tmp_path, {"connection": "mail", "where": "ownr = 1"}, {"connection": "chat", "all_clear": True})
    sent = []
    with pytest.raises(OffkilterError, match=r'where: "ownr = 1".*owner'):
        send_digests(
            pipeline, "run", run_report(finished_run(pipeline)), lambda route, message: sent.append(route.connection)
        )
    assert sent == ["chat"]


def test_a_retry_or_a_later_run_repeats_nothing(tmp_path):
    pipeline = routed(tmp_path)
    plan = finished_run(pipeline, TWO[:1], notices=["A file is missing."])
    assert notify(plan)["mail"].notices == ["A file is missing."]
    assert notify(plan) == {}
    later = notify(finished_run(pipeline, TWO, notices=["A file is missing."]))["mail"]
    assert ([each.id for each in later.incidents], later.continuing, later.notices) == (["b"], 1, [])
    assert notify(finished_run(pipeline, [incident("a", "acme", NEXT_DAY)], day=NEXT_DAY)) == {}


def test_a_member_that_goes_on_after_its_fleet_incident_is_not_sent_again(tmp_path):
    pipeline = routed(tmp_path)
    together = [incident("fleet", None), incident("a", "acme", parent="fleet")]
    assert ids(notify(finished_run(pipeline, together))) == {"mail": ["fleet"]}
    assert notify(finished_run(pipeline, [incident("a", "acme", NEXT_DAY)], day=NEXT_DAY)) == {}


def test_a_retry_sends_only_where_delivery_failed(tmp_path):
    plan = finished_run(routed(tmp_path, {"connection": "mail"}, {"connection": "chat"}), TWO)
    with pytest.raises(DeliveryError, match="mail is down"):
        notify(plan, down=["mail"])
    assert ids(notify(plan)) == {"mail": ["b", "a"]}


def test_the_next_run_makes_up_for_a_digest_that_never_arrived(tmp_path):
    pipeline = routed(tmp_path)
    with pytest.raises(DeliveryError):
        notify(finished_run(pipeline, TWO), down=["mail"])
    record_verdict(Store.of(pipeline), "b", "real", "someone who looked at the page")
    sent = notify(finished_run(pipeline, [incident("c", "cogs", NEXT_DAY)], day=NEXT_DAY))
    assert ids(sent) == {"mail": ["c", "a"]}
    assert sent["mail"].subject == "orders: 2 new incidents, 31 Mar to 1 Apr 2025"


def test_late_data_is_news_for_a_week(tmp_path):
    days = [LAST_DAY - timedelta(days=age) for age in (30, 2)]
    incidents = [incident("long ago", "acme", days[0]), incident("lately", "acme", days[1])]
    assert ids(notify(finished_run(routed(tmp_path), incidents, repaired=days))) == {"mail": ["lately"]}


def test_a_quiet_day_is_told_once_and_only_to_those_who_ask(tmp_path):
    pipeline = routed(tmp_path, {"connection": "mail"}, {"connection": "chat", "all_clear": True})
    sent = notify(finished_run(pipeline))
    assert {name: each.subject for name, each in sent.items()} == {"chat": "orders: no new incidents, Mon 31 Mar 2025"}
    assert notify(finished_run(pipeline)) == {}


def test_a_supervised_run_sends_its_summary_once(tmp_path):
    pipeline = load_pipeline(write_pipeline(tmp_path, kind="supervised", label="y", notify=[{"connection": "mail"}]))
    plan = finished_run(pipeline, summary=["AUC 0.96."])
    assert notify(plan)["mail"].closing == ["AUC 0.96."]
    assert notify(plan) == {}


def test_receipts_name_no_customer_and_no_address(tmp_path):
    pipeline = routed(tmp_path, {"connection": "mail", "to": "east@example.com"})
    notify(finished_run(pipeline, [incident("acme-1", "acme")], notices=["acme failed."]))
    [entry] = files.walk(Store.of(pipeline).uri("receipts"))
    kept = entry.uri.rpartition("/")[2] + files.read(entry.uri).decode()
    assert "acme" not in kept and "example" not in kept


def test_failures_are_told_once_and_also_when_the_store_is_out_of_reach(tmp_path):
    routes, sent = [{"connection": "mail"}, {"connection": "chat", "problems": False}], []

    def fail(pipeline, run, cause):
        send_failure(pipeline, run, cause, lambda route, message: sent.append((route.connection, run)), repeats=True)

    for run, cause in [("1", "no data"), ("1", "timed out"), ("2", "no data"), ("3", "no memory")]:
        fail(routed(tmp_path, *routes), run, cause)
    (tmp_path / "a file").touch()
    fail(orders_pipeline(tmp_path, notify=routes, store="a file"), "4", "no store")
    assert sent == [("mail", "1"), ("mail", "3"), ("mail", "4")]


def test_an_address_in_place_of_a_connection_is_refused_without_being_repeated(tmp_path):
    with pytest.raises(OffkilterError, match="id of an Airflow connection") as refusal:
        routed(tmp_path, {"connection": "https://127.0.0.1/services/s3cr3t"})
    assert "s3cr3t" not in str(refusal.value)


def test_people_get_the_top_of_a_long_digest_and_a_webhook_all_of_it(tmp_path):
    many = [incident(f"i{number}", f"c{number}", surprise=float(number)) for number in range(70)]
    message = notify(finished_run(routed(tmp_path), many))["mail"]
    assert message.email("/").count("/incidents/") == 20 and "50 more" in message.email("/")
    assert len(message.slack_blocks("/")) == 22
    assert len(message.json("/")["incidents"]) == 70

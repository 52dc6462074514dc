import json
from dataclasses import replace
from datetime import timedelta

import pytest

from offkilter import files
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.cli.running import print_summary
from offkilter.errors import OffkilterError
from offkilter.notify.sending import DeliveryError, send_digests
from offkilter.run.report import run_report
from offkilter.store import Store
from tests.notify.runs import finished_run, notify, routed
from tests.review.stores import LAST_DAY, incident

NEXT_DAY = LAST_DAY + timedelta(days=1)
TWO = [incident("a", "acme", surprise=5.0), incident("b", "bolt", kind="silence", surprise=8.0)]
FLEET = [incident("fleet", None), incident("m1", "acme", parent="fleet"), incident("m2", "cogs", parent="fleet")]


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


def test_an_incident_of_its_own_is_sent_although_a_fleet_incident_took_it_in_for_a_day(tmp_path):
    earlier = LAST_DAY - timedelta(days=1)
    rows = [incident("a", "acme", earlier, surprise=3), incident("fleet", None), incident("a", "acme", parent="fleet")]
    rows[-1]["surprise"] = 9
    assert sorted(ids(notify(finished_run(routed(tmp_path), rows, repaired=[earlier])))["mail"]) == ["a", "fleet"]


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


def test_people_get_the_top_of_a_long_digest_and_a_webhook_all_of_it(tmp_path):
    many = [incident(f"i{number}", f"c{number}", surprise=float(number)) for number in range(70)]
    message = notify(finished_run(routed(tmp_path), many))["mail"]
    assert message.email("/").count("/incidents/") == 20 and "50 more" in message.email("/")
    assert len(message.slack_blocks("/")) == 22
    assert len(message.json("/")["incidents"]) == 70


@pytest.mark.parametrize("word", ["payments", "お支払い"])
def test_slack_gets_what_fits_of_each_part_and_is_told_of_the_rest(tmp_path, word):
    wordy = f"{word} " * 100
    many = [incident(f"i{number}", wordy, surprise=float(number)) for number in range(20)]
    message = notify(finished_run(routed(tmp_path), many, notices=[f"Notice {n}: {wordy}" for n in range(60)]))["mail"]
    blocks = replace(message, summary=["It cost 2 hours."]).slack_blocks("https://airflow.example.com/offkilter/")
    sent = json.dumps(blocks)
    assert 5_000 < len(sent) < 11_000
    assert [part in sent for part in ("Notice 0:", "/incidents/i19", "It cost 2 hours.")] == [True] * 3
    assert f"{80 - (len(blocks) - 3)} more lines did not fit" in sent


def test_a_kind_of_incident_that_the_digest_does_not_know_goes_by_its_own_name(tmp_path, capsys):
    pipeline = routed(tmp_path, {"connection": "mail", "where": "kind = 'price_drop'"})
    plan = finished_run(pipeline, [incident("a", "acme", kind="price_drop")])
    message = notify(plan)["mail"]
    print_summary(plan)
    for sent in (message.email("/"), message.slack_blocks("/"), message.json("/"), capsys.readouterr().err):
        assert "price_drop" in str(sent)


def test_the_terminal_says_when_a_lasting_incident_began(tmp_path, capsys):
    earlier = LAST_DAY - timedelta(days=1)
    lasting = [incident("a", "acme", earlier, surprise=3), incident("a", "acme", surprise=9)]
    print_summary(finished_run(routed(tmp_path), lasting, day=NEXT_DAY, repaired=[earlier, LAST_DAY]))
    printed = " ".join(capsys.readouterr().err.split())
    assert f"{LAST_DAY} acme" in printed and f"It began on {earlier}." in printed


def test_the_terminal_lists_the_incidents_of_a_day_that_was_scored_again(tmp_path, capsys):
    print_summary(finished_run(routed(tmp_path), TWO, day=NEXT_DAY, repaired=[LAST_DAY]))
    printed = capsys.readouterr().err
    assert f"No incidents.\n\n2 incidents on the days that were scored again:\n  {LAST_DAY} bolt" in printed

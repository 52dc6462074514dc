import json
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter import files
from offkilter.anomaly.incidents import verdicts
from offkilter.anomaly.incidents.verdicts import (
    VerdictChanged,
    current_verdicts,
    erase_verdicts,
    record_verdict,
    undo_verdict,
    verdict_log,
)
from offkilter.anomaly.tables import VERDICTS
from offkilter.errors import OffkilterError
from offkilter.store import Store
from tests.review.stores import LAST_DAY, ODD_IDS, incident, orders_pipeline, publish

YESTERDAY = LAST_DAY - timedelta(days=1)
INCIDENTS = [
    incident("a", "acme", YESTERDAY),
    incident("a", "acme"),
    incident("b", "bolt"),
    incident("fleet", None),
    incident("m1", "acme", parent="fleet"),
    incident("m2", "cogs", parent="fleet"),
]


def store_in(folder, incidents=INCIDENTS, **keys):
    pipeline = orders_pipeline(folder, **keys)
    publish(pipeline, incidents=incidents)
    return Store.of(pipeline)


@pytest.fixture
def store(tmp_path):
    return store_in(tmp_path)


def current(store):
    return {row["incident"]: row["verdict"] for row in current_verdicts(store).to_pylist()}


def stored(store):
    return [files.read(entry.uri) for entry in files.walk(store.uri("verdicts"))]


def test_a_fleets_verdict_does_not_reach_an_incident_that_began_alone(tmp_path):
    store = store_in(tmp_path, [*INCIDENTS, incident("m2", "cogs", YESTERDAY)])
    assert record_verdict(store, "fleet", "false_alarm", "user") == 2
    assert current(store) == {"fleet": "false_alarm", "m1": "false_alarm"}


def test_a_fleets_verdict_leaves_that_of_an_earlier_one_on_the_members_who_went_on(tmp_path):
    earlier = [incident("flood", None, YESTERDAY), incident("m2", "cogs", YESTERDAY, parent="flood")]
    store = store_in(tmp_path, [*INCIDENTS, *earlier])
    record_verdict(store, "flood", "real", "user")
    record_verdict(store, "fleet", "false_alarm", "user")
    assert current(store) == {"flood": "real", "m2": "real", "fleet": "false_alarm", "m1": "false_alarm"}


def test_no_verdicts_is_an_empty_table(store):
    assert current_verdicts(store) == VERDICTS.empty_table()


def test_a_verdict_keeps_its_user_its_time_and_all_days_of_the_incident(store):
    before = datetime.now(UTC)
    record_verdict(store, "a", "mute", "O'Neil\n東京", until=LAST_DAY)
    [row] = current_verdicts(store).to_pylist()
    assert before <= row.pop("at") <= datetime.now(UTC)
    assert row == {
        "incident": "a",
        "customer": "acme",
        "metric": "orders",
        "start": INCIDENTS[0]["start"],
        "end": INCIDENTS[1]["end"],
        "verdict": "mute",
        "until": LAST_DAY,
        "user": "O'Neil\n東京",
    }


def test_an_undo_brings_back_the_verdict_before_and_stays_in_the_log(store):
    record_verdict(store, "a", "real", "one")
    record_verdict(store, "a", "false_alarm", "two")
    undo_verdict(store, "a", "three")
    assert current(store) == {"a": "real"}
    assert verdict_log(store)["user"].to_pylist() == ["one", "two", "three"]


def test_a_fleet_verdict_reaches_its_members_and_so_does_its_undo(store):
    assert record_verdict(store, "fleet", "real", "user") == 3
    assert record_verdict(store, "fleet", "false_alarm", "user") == 3
    assert current(store) == dict.fromkeys(["fleet", "m1", "m2"], "false_alarm")
    undo_verdict(store, "fleet", "user")
    assert current(store) == dict.fromkeys(["fleet", "m1", "m2"], "real")


def test_a_members_own_verdict_stands_over_its_fleets_until_it_is_undone(store):
    record_verdict(store, "m1", "mute", "user", until=LAST_DAY)
    assert record_verdict(store, "fleet", "false_alarm", "user") == 2
    assert current(store) == {"fleet": "false_alarm", "m1": "mute", "m2": "false_alarm"}
    undo_verdict(store, "m1", "user")
    assert current(store) == dict.fromkeys(["fleet", "m1", "m2"], "false_alarm")


def test_a_fleet_verdict_stored_without_the_fleet_column_still_replaces_its_members_own(store):
    lines = [("m1", "acme", "real", "first", 1)]
    lines += [(id, who, "false_alarm", "second", 2) for id, who in (("fleet", None), ("m1", "acme"), ("m2", "cogs"))]
    text = "".join(
        json.dumps(
            {"incident": id, "customer": who, "verdict": verdict, "action": action, "at": f"2025-04-0{day}T09:00Z"}
        )
        + "\n"
        for id, who, verdict, action, day in lines
    )
    files.write(store.uri("verdicts/earlier.jsonl"), text.encode())
    assert current(store) == dict.fromkeys(["fleet", "m1", "m2"], "false_alarm")
    record_verdict(store, "fleet", "new_normal", "user")
    assert current(store) == dict.fromkeys(["fleet", "m1", "m2"], "new_normal")
    undo_verdict(store, "fleet", "user")
    undo_verdict(store, "fleet", "user")
    assert current(store) == {"m1": "real"}


@given(
    st.lists(st.tuples(st.sampled_from(["fleet", "m1"]), st.sampled_from(["real", "false_alarm", "undo"])), max_size=8)
)
def test_a_member_has_its_own_last_verdict_or_else_its_fleets(steps):
    with tempfile.TemporaryDirectory() as folder:
        store, stacks = store_in(Path(folder)), {"fleet": [], "m1": []}
        for id, verdict in steps:
            if verdict != "undo":
                record_verdict(store, id, verdict, "user")
                stacks[id].append(verdict)
            elif stacks[id]:
                undo_verdict(store, id, "user")
                stacks[id].pop()
        assert current(store).get("m1") == [None, *stacks["fleet"], *stacks["m1"]][-1]


def test_ones_own_verdict_on_a_fleet_does_not_refuse_one_on_its_member(store):
    record_verdict(store, "fleet", "real", "ann")
    with pytest.raises(VerdictChanged):
        record_verdict(store, "m1", "false_alarm", "bob", replaces="")
    assert record_verdict(store, "m1", "false_alarm", "ann", replaces="") == 1


def test_a_write_is_refused_if_what_it_replaces_has_changed(store):
    record_verdict(store, "a", "real", "ann", replaces="")
    [anns] = verdict_log(store)["action"].to_pylist()
    with pytest.raises(VerdictChanged, match='now "Real" by ann'):
        record_verdict(store, "a", "false_alarm", "bob", replaces="")
    record_verdict(store, "a", "mute", "bob", until=LAST_DAY, replaces=anns)
    with pytest.raises(VerdictChanged, match='now "Muted until 2025-03-31" by bob'):
        undo_verdict(store, "a", "ann", replaces=anns)
    assert verdict_log(store)["verdict"].to_pylist() == ["real", "mute"]


@pytest.mark.parametrize("where", ["folder", "aws", "azure"])
def test_of_writers_who_race_to_replace_one_verdict_one_wins(tmp_path, request, where):
    store = store_in(tmp_path, **({"store": request.getfixturevalue(where)} if where != "folder" else {}))
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(record_verdict, store, "a", "real", user, replaces="") for user in "abcd"]
    assert Counter(type(each.exception()) for each in tries) == {type(None): 1, VerdictChanged: 3}
    assert len(stored(store)) == 1


def test_a_writer_that_died_holds_up_the_next_only_for_a_while(store, monkeypatch):
    monkeypatch.setattr(verdicts, "_LOCK_SECONDS", 0.2)
    files.write(store.uri("verdicts/lock"), b"left behind")
    record_verdict(store, "a", "real", "user")
    assert current(store) == {"a": "real"}


def test_one_member_can_be_taken_out_of_a_fleet_verdict(store):
    record_verdict(store, "fleet", "real", "user")
    undo_verdict(store, "m1", "user")
    assert current(store) == {"fleet": "real", "m2": "real"}


@pytest.mark.parametrize(
    ("id", "verdict", "until", "message"),
    [
        ("nope", "real", None, 'No published incident has the id "nope"'),
        ("a", "fals_alarm", None, 'Did you mean "false_alarm"'),
        ("a", "undo", None, "is not a verdict"),
        ("a", "mute", None, "needs the last day"),
        ("a", "mute", YESTERDAY, "would end before"),
        ("a", "real", LAST_DAY, "Only a mute"),
    ],
)
def test_a_bad_verdict_is_refused_and_leaves_nothing(store, id, verdict, until, message):
    with pytest.raises(OffkilterError, match=message):
        record_verdict(store, id, verdict, "user", until)
    assert stored(store) == []


def test_a_later_verdict_stands_even_if_its_clock_is_behind(store, monkeypatch):
    class Behind(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(hours=1)

    record_verdict(store, "a", "real", "user")
    monkeypatch.setattr(verdicts, "datetime", Behind)
    record_verdict(store, "a", "false_alarm", "user")
    assert current(store) == {"a": "false_alarm"}


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["real", "false_alarm", "undo"])), max_size=10))
def test_verdicts_behave_as_a_stack_for_each_incident_however_the_files_are_folded(steps):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdicts, "_MOST_FILES", 3)
        store, stacks = store_in(Path(folder)), {"a": [], "b": []}
        for id, verdict in steps:
            if verdict != "undo":
                record_verdict(store, id, verdict, "user")
                stacks[id].append(verdict)
            elif stacks[id]:
                undo_verdict(store, id, "user")
                stacks[id].pop()
            else:
                with pytest.raises(OffkilterError, match="no verdict to undo"):
                    undo_verdict(store, id, "user")
        assert current(store) == {id: stack[-1] for id, stack in stacks.items() if stack}


@pytest.mark.parametrize("where", ["folder", "aws", "azure"])
def test_writers_that_race_each_other_and_a_publishing_run_lose_nothing(tmp_path, request, monkeypatch, where):
    monkeypatch.setattr(verdicts, "_MOST_FILES", 4)
    keys = {"store": request.getfixturevalue(where)} if where != "folder" else {}
    ids = [f"i{number}" for number in range(24)]
    rows = [incident(id, id) for id in ids]
    store, pipeline = store_in(tmp_path, rows, **keys), orders_pipeline(tmp_path, **keys)

    def judge(id):
        record_verdict(store, id, "real", "user")
        assert id in current(store)

    with ThreadPoolExecutor(4) as pool:
        judged = pool.map(judge, ids)
        for _ in range(5):
            publish(pipeline, incidents=rows)
        list(judged)
    assert current(store) == dict.fromkeys(ids, "real")
    record_verdict(store, "i0", "real", "user")
    assert len(stored(store)) <= 4


@pytest.mark.parametrize("customer", ODD_IDS[:4])
def test_erasing_a_customer_leaves_the_others(tmp_path, customer):
    rows = [incident("fleet", None), *(incident(f"m{n}", each, parent="fleet") for n, each in enumerate(ODD_IDS))]
    store = store_in(tmp_path, rows)
    record_verdict(store, "fleet", "real", "user")
    record_verdict(store, f"m{ODD_IDS.index(customer)}", "false_alarm", "user")
    erase_verdicts(store, customer)
    assert set(current_verdicts(store)["customer"].to_pylist()) == {None, *ODD_IDS} - {customer}
    assert not any(f'"{customer}"'.encode() in content for content in stored(store))


def test_a_fold_that_began_before_an_erasure_does_not_bring_the_customer_back(store):
    record_verdict(store, "a", "real", "user")
    record_verdict(store, "b", "real", "user")
    read_earlier = verdicts._snapshot(store)
    erase_verdicts(store, "acme")
    verdicts._replace(store, read_earlier, verdicts._merged(read_earlier.values()))
    assert current(store) == {"b": "real"}


def test_a_damaged_file_is_named(store):
    files.write(store.uri("verdicts/broken.jsonl"), b'{"incident": ')
    with pytest.raises(OffkilterError, match=r"broken\.jsonl: is damaged"):
        current_verdicts(store)

"""A new detector is one module and one line in the registry."""

import json
from dataclasses import replace

import numpy as np
import pytest

from offkilter.anomaly.detectors import DETECTORS
from offkilter.anomaly.detectors.interface import Detection
from tests.anomaly.detectors import stuck
from tests.anomaly.fleets import DAY, day, during, incidents, judge, readings, replay, statuses, times

AT = times(last=5)


def register(monkeypatch):
    monkeypatch.setitem(DETECTORS.addresses, "stuck", "tests.anomaly.detectors.stuck:DETECTOR")


def sensors(*stuck_at, last=2):
    """The sensors that stick keep a value from DAY through the `last` day. Two more never do."""
    frames = []
    for number, value in enumerate([*stuck_at, None, None]):
        values = np.random.default_rng(number).normal(20, 2, len(AT))
        frames.append(readings(np.where(during(AT, 0, last), value or values, values), AT, f"s{number}"))
    return replay(*frames, metrics={"level": "avg(value)"})


@pytest.mark.parametrize("value", [20.0, 35.0])
def test_it_raises_one_incident_of_its_own_kind_over_all_its_days(monkeypatch, value):
    register(monkeypatch)
    found = incidents(sensors(value).run(day(-2), day(5)))
    assert [(row["customer"], row["day"], row["kind"]) for row in found] == [("s0", day(n), "stuck") for n in range(3)]
    assert len({row["id"] for row in found}) == 1
    assert found[0]["description"].startswith(f"Tue, all day: level was stuck at {value:g}.")


def test_a_kind_with_a_direction_goes_on_too(monkeypatch):
    register(monkeypatch)
    monkeypatch.setattr(stuck, "Detection", lambda **fields: Detection(**fields | {"sign": 1}))
    monkeypatch.setattr(stuck, "DETECTOR", replace(stuck.DETECTOR, undirected_kinds={}))
    found = incidents(sensors(21.0).run(DAY, day(5)))
    assert [(row["id"], row["kind"]) for row in found] == [(found[0]["id"], "stuck")] * 3


def test_it_is_stored_and_calibrated_with_the_others(monkeypatch):
    def first_state(run):
        run.train(DAY)
        return json.loads(run.everything.models["state"][0].as_py())["customer"]

    without = first_state(sensors(20.0))
    register(monkeypatch)
    state = first_state(run := sensors(20.0))
    assert state.keys() - without.keys() == {"stuck"} and "stuck level" in run.fleet.tail_scales
    # Its test takes a part of the alert budget from the others.
    assert sum(state["evidence"]) < sum(without["evidence"])


def test_models_from_before_it_was_added_score_without_it(monkeypatch):
    run = sensors(20.0)
    run.train(DAY)
    register(monkeypatch)
    assert not incidents(run.run(DAY)) and statuses(run)["s0"]["status"] == "scored"


def test_verdicts_apply_to_it(monkeypatch):
    register(monkeypatch)
    run = sensors(20.0).run(DAY)
    judge(run, incidents(run)[0], "false_alarm").run(day(1), day(2))
    assert len(incidents(run)) == 1


def test_many_at_once_are_a_fleet_incident(monkeypatch):
    register(monkeypatch)
    parent, *members = incidents(sensors(19.9, 20.0, 20.1, 20.2).run(DAY))
    assert (parent["kind"], parent["description"]) == ("stuck", "Tue, all day: 4 of 6 customers were stuck together.")
    assert [row["parent"] for row in members] == [parent["id"]] * 4

"""An event on the day after an incident keeps its id only if it is the same event."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.anomaly.fleets import BOTH, DAY, day, during, incidents, orders, readings, replay, scaled, times


def prices(by, products=("valves", "pumps", "pipes", "seals")):
    def event(rows, offset):
        affected = during(rows["time"], offset) & rows["product"].isin(products)
        return rows.assign(amount=rows["amount"] * np.where(affected, by, 1))

    return event


def more_orders(by, hours=(0, 24), **columns):
    def event(rows, offset):
        extra = orders(f"extra {offset}", offset, offset, factor=scaled(by, offset, hours=hours))
        extra = extra[during(extra["time"], offset, hours=hours)]
        return pd.concat([rows, extra.assign(customer=rows["customer"][0], **columns)], ignore_index=True)

    return event


def mix(value):
    def event(rows, offset):
        moved = during(rows["time"], offset) & (np.random.default_rng(offset).random(len(rows)) < 0.35)
        return rows.assign(product=rows["product"].mask(moved, value))

    return event


EVENTS = {
    "all prices": prices(30),
    "price of pumps": prices(3, ["pumps"]),
    "price of seals": prices(3, ["seals"]),
    "night orders": more_orders(250, (1, 4)),
    "busy day": more_orders(1),
    "rush on pumps": more_orders(1, product="pumps"),
    "rush on seals": more_orders(1, product="seals"),
    "shift to valves": mix("valves"),
    "shift to pipes": mix("pipes"),
}
# A change may spread from one product to all, or narrow to one.
WIDER = {"price of pumps": "all prices", "price of seals": "all prices"}
WIDER |= {"rush on pumps": "busy day", "rush on seals": "busy day"}
PAIRS = list(product(EVENTS, repeat=2))


@pytest.fixture(scope="module")
def found():
    fleet = [EVENTS[then](EVENTS[first](orders(f"{first}, {then}", -35, 1), 0), 1) for first, then in PAIRS]
    return incidents(replay(*fleet, metrics=BOTH, dimensions=["product"]).run(DAY, day(1)))


@pytest.mark.parametrize(("first", "then"), PAIRS)
def test_the_next_days_event_keeps_the_id_only_if_it_is_the_same(found, first, then):
    earlier, later = (row["id"] for row in found if row["customer"] == f"{first}, {then}")
    assert (earlier == later) == (first in (then, WIDER.get(then)) or then == WIDER.get(first))


def test_a_burst_at_other_hours_is_new_after_an_incident_of_several_days_too():
    rows = orders(last=2, factor=lambda at: scaled(5, 0, 1, (9, 11))(at) * scaled(5, 2, hours=(15, 17))(at))
    first, second, third = (row["id"] for row in incidents(replay(rows).run(DAY, day(2))))
    assert first == second != third


@pytest.mark.parametrize(("hours", "ids"), [((3, 5), 1), ((15, 17), 2)])
def test_a_gauges_short_spikes_are_one_only_at_the_same_time_of_day(hours, ids):
    at = times(last=1)
    values = np.random.default_rng(0).normal(20, 1, len(at)) + 15 * (
        during(at, 0, hours=(3, 5)) | during(at, 1, hours=hours)
    )
    found = incidents(replay(readings(values, at), metrics={"level": "avg(value)"}).run(DAY, day(1)))
    assert (len(found), len({row["id"] for row in found})) == (2, ids)


def test_a_burst_that_runs_past_midnight_is_one_incident():
    rows = orders(last=1, factor=lambda at: scaled(100, 0, hours=(22, 24))(at) * scaled(100, 1, hours=(0, 2))(at))
    first, second = (row["id"] for row in incidents(replay(rows).run(DAY, day(1))))
    assert first == second

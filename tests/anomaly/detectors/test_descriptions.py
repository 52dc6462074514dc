"""Each kind of event is found, named and explained with figures that the data bears out."""

import json
import re

import numpy as np
import pytest

from tests.anomaly.fleets import BOTH, DAY, day, during, incidents, orders, readings, replay, scaled, times


def the_incident(*frames, **keys):
    [incident] = incidents(replay(*frames, **keys).run(DAY))
    return incident


def first_driver(incident):
    driver = json.loads(incident["drivers"])[0]
    return driver["dimension"], driver["value"]


def between(rows, incident):
    return rows[(rows["time"] >= incident["start"]) & (rows["time"] < incident["end"])]


def test_night_orders_are_told_in_local_time_with_their_cause():
    rows = orders(zone="Asia/Tokyo", factor=scaled(100, 0, hours=(1, 4)))
    rows.loc[during(rows["time"], 0, hours=(1, 4)), "product"] = "valves"
    incident = the_incident(rows, metrics=BOTH, dimensions=["product"], timezone="Asia/Tokyo")
    inside = between(rows, incident)
    assert (incident["kind"], incident["metric"], incident["actual"]) == ("off_hours", "orders", len(inside))
    pattern = rf"Tue 01:00-04:00: {len(inside)} orders, where 0 to \d are usual\. "
    pattern += r"(All|99%) of the excess is product = valves\."
    assert re.match(pattern, incident["description"])
    assert f"Also, spend totalled {inside['amount'].sum():,.0f}," in incident["description"]
    assert first_driver(incident) == ("product", "valves")


@pytest.mark.parametrize(
    ("by", "hours", "kind", "when"),
    [
        (5, (10, 12), "spike", "Tue 10:00-12:00"),
        (0, (11, 15), "silence", "Tue 11:00-15:00"),
        (0, (0, 24), "silence", "Tue, all day"),
        (1.6, (0, 24), "spike", "Tue, all day"),
        (0.5, (0, 24), "drop", "Tue, all day"),
    ],
)
def test_changes_of_volume(by, hours, kind, when):
    rows = orders(factor=scaled(by, 0, hours=hours))
    incident = the_incident(rows, metrics=BOTH, dimensions=["product"])
    assert (incident["kind"], incident["description"].split(": ")[0]) == (kind, when)
    assert incident["actual"] == len(between(rows, incident))
    assert incident["drivers"] == "[]"


@pytest.mark.parametrize("by", [2, 6])
def test_the_hours_in_which_a_shop_is_shut_are_no_part_of_its_spike(by):
    rows = orders(factor=lambda at: scaled(by, 0, hours=(10, 13))(at) * ((at.hour >= 8) & (at.hour < 20)), busy=60)
    [row] = incidents(replay(rows).run(DAY))
    assert (row["start"].hour, row["end"].hour) == (10, 13)


def test_a_sum_alone_still_sees_a_silence():
    incident = the_incident(orders(factor=scaled(0, 0, hours=(11, 15))), metrics={"spend": "sum(amount)"})
    assert (incident["kind"], incident["metric"], incident["actual"]) == ("silence", "spend", 0)


@pytest.mark.parametrize(
    ("products", "by"), [(["valves"], 3), (["valves"], 0.2), (["valves", "pumps", "pipes", "seals"], 2)]
)
def test_unusual_amounts(products, by):
    rows = orders()
    rows.loc[during(rows["time"], 0) & rows["product"].isin(products), "amount"] *= by
    incident = the_incident(rows, metrics=BOTH, dimensions=["product"])
    assert (incident["kind"], incident["metric"]) == ("amount", "spend")
    assert incident["actual"] == pytest.approx(between(rows, incident)["amount"].sum())
    assert (incident["actual"] > incident["expected"]) == (by > 1)
    assert [each["value"] for each in json.loads(incident["drivers"])] == (products if len(products) == 1 else [])


def test_one_huge_order():
    rows = orders()
    rows.loc[rows.index[-50], "amount"] = 250_000
    incident = the_incident(rows, metrics=BOTH, dimensions=["product"])
    assert (incident["kind"], first_driver(incident)) == ("amount", ("product", rows["product"].iloc[-50]))


@pytest.mark.parametrize(("value", "every"), [("valves", 2), ("Net (£), x[0]", 10), (None, 10)])
def test_a_shift_of_mix_to_a_known_or_a_new_value(value, every):
    rows = orders()
    today = rows.index[during(rows["time"], 0)]
    rows.loc[today[::every], "product"] = value
    incident = the_incident(rows, dimensions=["product"])
    moved = (rows.loc[today, "product"].fillna("") == (value or "")).sum()
    assert (incident["kind"], first_driver(incident), incident["actual"]) == ("mix", ("product", value), moved)
    assert f"{moved} of {len(today)} orders" in incident["description"]


def test_new_values_are_no_news_where_they_come_every_day():
    rows = orders(last=6)
    rows.loc[::4, "product"] = "made to order " + rows["time"].dt.strftime("%j-%M")[::4]
    assert not incidents(replay(rows, dimensions=["product"]).run(DAY, day(6)))


def test_explain_by_explains_and_raises_nothing():
    rows = orders(last=1, factor=scaled(100, 1, hours=(2, 4)))
    rows.loc[during(rows["time"], 0) | during(rows["time"], 1, hours=(2, 4)), "product"] = "valves"
    [incident] = incidents(replay(rows, explain_by=["product"]).run(DAY, day(1)))
    assert (incident["day"], first_driver(incident)) == (day(1), ("product", "valves"))


def test_a_slow_drift_is_one_incident():
    def ramp(at):
        age = (at - times(0)[0]).days.to_numpy()
        return 1 + 0.04 * np.clip(age, 0, None)

    found = incidents(replay(orders(first=-84, last=11, factor=ramp)).run(DAY, day(11)))
    assert len({row["id"] for row in found}) == 1
    assert found[0]["kind"] == "drift" and found[0]["start"].date() < found[0]["day"]


@pytest.mark.parametrize(
    ("sql", "every", "rhythm"),
    [("avg(value)", "5min", 5), ("min(value)", "1h", 0), ("sum(value)", "6h", 5), ("max(value)", "1d", 0)],
)
def test_gauges_below_zero_at_any_bucket(sql, every, rhythm):
    at = times(-42, 3, every=every.replace("d", "D"))
    values = -20 + rhythm * np.sin(at.hour.to_numpy() / 24 * 2 * np.pi) + np.random.default_rng(1).normal(size=len(at))
    fault = during(at, 3, hours=(0, 6))
    values[fault] -= 12
    run = replay(readings(values, at), metrics={"level": sql}, every=every).run(DAY, day(3))
    [incident] = incidents(run)
    assert (incident["day"], incident["kind"], incident["start"]) == (day(3), "drop", at[fault][0])
    assert incident["actual"] == pytest.approx(values[fault].mean())


def test_min_effect_hides_what_is_too_small_to_matter():
    rows = orders(factor=scaled(50, 0, hours=(2, 4)))
    incident = the_incident(rows)
    effect = incident["actual"] - incident["expected"]
    for least, count in ((effect * 0.9, 1), (effect * 3, 0)):
        assert (
            len(incidents(replay(rows, metrics={"orders": {"sql": "count(*)", "min_effect": least}}).run(DAY))) == count
        )


@pytest.mark.parametrize(
    ("sql", "usual", "moved"),
    [
        ("avg(value)", 7.5, 9.0),
        ("avg(value)", 0, -1),
        ("sum(value)", 0, 40),
        ("sum(value)", 12, 20),
        ("count_if(value > 0)", 0, 1),
    ],
)
def test_a_metric_that_never_changes_alerts_only_when_it_does(sql, usual, moved):
    at = times(-35, 3, every="10min")
    rows = readings(np.where(during(at, 3, hours=(9, 12)), moved, usual), at)
    run = replay(rows, metrics={"flat": sql}).run(DAY, day(3))
    assert [(row["day"], row["start"].hour, row["end"].hour) for row in incidents(run)] == [(day(3), 9, 12)]
    assert np.isfinite(run.table("scores")[["expected", "low", "high", "surprise"]]).all(axis=None)

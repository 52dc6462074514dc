"""Incidents over several days, and what verdicts change."""

import numpy as np
import pytest

from tests.anomaly.fleets import (
    BOTH,
    DAY,
    day,
    during,
    incidents,
    judge,
    orders,
    readings,
    replay,
    scaled,
    statuses,
    times,
)


def bursts(*days_and_sizes):
    def factor(at):
        return np.prod([scaled(by, offset, hours=(10, 14))(at) for offset, by in days_and_sizes], axis=0)

    return factor


def expected_total(run, offset):
    scores = run.table("scores")
    return scores.loc[(scores["day"] == day(offset)) & (scores["metric"] == "orders"), "expected"].sum()


def test_last_months_incident_is_flagged_again_under_a_new_id():
    run = replay(orders(last=28, factor=bursts((-28, 4), (0, 4), (28, 4))))
    found = incidents(run.run(DAY).run(day(28)))
    assert [row["day"] for row in found] == [DAY, day(28)]
    assert found[0]["id"] != found[1]["id"]
    assert expected_total(run, 28) == pytest.approx(206, rel=0.08)


@pytest.mark.parametrize(
    ("by", "hours", "weekends", "total"),
    [(2, (0, 24), 1, 411), (2, (0, 24), 0, 411), (0.4, (0, 24), 1, 82), (100, (2, 4), 1, 285)],
)
def test_a_lasting_change_is_one_incident_and_then_the_new_normal(by, hours, weekends, total):
    rows = orders(last=21, factor=lambda at: scaled(by, 0, 21, hours)(at) * np.where(at.weekday >= 5, weekends, 1))
    run = replay(rows, metrics=BOTH, dimensions=["product"]).run(DAY, day(21))
    found = incidents(run)
    assert len({row["id"] for row in found}) == 1
    assert (found[0]["day"], found[-1]["day"]) == (DAY, day(6))
    assert [expected_total(run, offset) for offset in (7, 21)] == pytest.approx([total, total], rel=0.12)


def test_a_customer_that_leaves_is_one_silence_and_then_inactive_until_it_returns():
    run = replay(orders(last=32, factor=scaled(0, 0, 29))).run(DAY, day(29))
    assert {(row["id"], row["kind"]) for row in incidents(run)} == {(incidents(run)[0]["id"], "silence")}
    assert (statuses(run)["acme"]["status"], statuses(run)["acme"]["reason"]) == (
        "inactive",
        f"No events since {day(-1)}.",
    )
    assert incidents(run.run(day(30), day(32)))[-1]["day"] < day(15)
    assert statuses(run)["acme"]["status"] == "scored"


def test_a_false_alarm_is_not_raised_again_but_a_far_larger_event_is():
    rows = orders(last=16, factor=bursts((0, 3), (9, 3), (16, 15)))
    plain, judged = replay(rows).run(DAY, day(16)), replay(rows).run(DAY)
    judge(judged, incidents(judged)[0], "false_alarm")
    assert judged.train(day(1)) == ["acme"]
    assert [row["day"] for row in incidents(plain)] == [DAY, day(9), day(16)]
    assert [row["day"] for row in incidents(judged.run(day(1), day(16)))] == [DAY, day(16)]


def test_a_false_alarm_counts_as_ordinary_noise_and_a_real_incident_does_not():
    highs = {}
    for verdict in ("false_alarm", "real"):
        run = replay(orders(first=-28, last=1, factor=scaled(3, 0))).run(DAY)
        judge(run, incidents(run)[0], verdict).run(day(1))
        highs[verdict] = run.results[-1].scores["high"].to_numpy().sum()
        assert expected_total(run, 1) == pytest.approx(206, rel=0.1)
    assert highs["false_alarm"] > 1.1 * highs["real"]


def test_a_change_confirmed_as_real_is_not_adopted_after_a_week():
    run = replay(orders(last=10, factor=scaled(2, 0, 10))).run(DAY)
    judge(run, incidents(run)[0], "real").run(day(1), day(10))
    assert [row["id"] for row in incidents(run)] == [incidents(run)[0]["id"]] * 11
    assert expected_total(run, 10) == pytest.approx(206, rel=0.1)


def test_new_normal_ends_the_incident_and_adopts_the_level_at_once():
    run = replay(orders(last=10, factor=lambda at: scaled(2, 0, 10)(at) * scaled(0, 3, hours=(10, 14))(at))).run(DAY)
    judge(run, incidents(run)[0], "new_normal").run(day(1), day(10))
    assert [(row["day"], row["kind"]) for row in incidents(run)] == [(DAY, "spike"), (day(3), "silence")]
    assert expected_total(run, 1) == pytest.approx(411, rel=0.15)


def test_mute_lasts_through_its_date_and_muted_days_leave_the_forecast_alone():
    rows = orders(last=12, factor=lambda at: np.where(during(at, 0) | during(at, 2) | during(at, 4), 5, 1))
    run = replay(rows).run(DAY)
    judge(run, incidents(run)[0], "mute", until=day(3)).run(day(1), day(12))
    assert [row["day"] for row in incidents(run)] == [DAY, day(4)]
    assert [expected_total(run, offset) for offset in (3, 9)] == pytest.approx([206, 206], rel=0.1)


@pytest.mark.parametrize(("by", "last"), [(0.3, 6), (2, 9)])
def test_recovery_from_a_long_incident_is_not_another(by, last):
    found = incidents(replay(orders(last=last + 12, factor=scaled(by, 0, last))).run(DAY, day(last + 12)))
    assert len({row["id"] for row in found}) == 1
    assert found[-1]["day"] <= day(last)


@pytest.mark.parametrize("by", [0.1, 3])
def test_a_gauges_noise_follows_its_new_normal(by):
    at = times(last=22)
    values = np.random.default_rng(0).gamma(10, 10, len(at)) * scaled(by, 0, 22)(at) * scaled(4, 22, hours=(10, 13))(at)
    run = replay(readings(values, at), metrics={"level": "avg(value)"}).run(DAY, day(22))
    scores = run.table("scores").iloc[8 * 24 : 22 * 24]
    assert 0.95 < scores["actual"].between(scores["low"], scores["high"]).mean() < 1
    assert (incidents(run)[-1]["day"], incidents(run)[-1]["start"].hour) == (day(22), 10)


def test_an_outage_that_is_over_does_not_come_back_as_a_drift():
    fleet = [orders(f"c{number}", last=4, factor=scaled(0, 0, 1)) for number in range(20)]
    found = incidents(replay(*fleet, orders("steady", last=4)).run(DAY, day(4)))
    assert {row["day"] for row in found} == {DAY, day(1)}


@pytest.mark.parametrize(("hours", "ids"), [((11, 13), 1), ((16, 18), 2)])
def test_short_bursts_on_following_days_are_one_only_at_the_same_time_of_day(hours, ids):
    rows = orders(last=1, factor=lambda at: scaled(5, 0, hours=(10, 12))(at) * scaled(5, 1, hours=hours)(at))
    found = incidents(replay(rows).run(DAY, day(1)))
    assert (len(found), len({row["id"] for row in found})) == (2, ids)

"""Nothing in a customer's past blinds its detector."""

import numpy as np
import pytest

from offkilter.anomaly.tables import TOO_WIDE
from tests.anomaly.fleets import DAY, day, during, incidents, orders, readings, replay, scaled, statuses, times

SUM, MEAN = {"use": "sum(value)"}, {"level": "avg(value)"}
HOURS, DAYS = times(-120), times(-400, every="1D")


def hourly(seed=0):
    return (
        100 * (1 + 0.3 * np.sin(HOURS.hour / 24 * 2 * np.pi)) * np.random.default_rng(seed).normal(1, 0.05, len(HOURS))
    )


def daily(seed=0):
    return np.where(DAYS.weekday < 5, 1000, 650) * np.random.default_rng(seed).normal(1, 0.03, len(DAYS))


def kinds(at, by_name, metrics, **keys):
    """Of the last day. Each is a pipeline of its own, so that none is a member of a fleet incident."""
    runs = {name: replay(readings(values, at), metrics=metrics, **keys).run(DAY) for name, values in by_name.items()}
    return {name: [row["kind"] for row in incidents(run)] for name, run in runs.items()}


@pytest.mark.parametrize("metrics", [SUM, MEAN], ids=["sum", "mean"])
@pytest.mark.parametrize("ago", [1, 30, 118])
def test_one_absurd_reading(metrics, ago):
    cases = {
        (bad, by): np.where(during(HOURS, -ago, hours=(10, 11)), bad, hourly() * scaled(by, 0)(HOURS))
        for bad in (1500, 999_999, -4_294_967_295)
        for by in (1, 1.5)
    }
    assert kinds(HOURS, cases, metrics) == {(bad, by): ["spike"] * (by > 1) for bad, by in cases}


@pytest.mark.parametrize("metrics", [SUM, MEAN], ids=["sum", "mean"])
@pytest.mark.parametrize("growth", [1.01, 0.992])
def test_steady_growth_or_decline(metrics, growth):
    cases = {by: daily() * growth ** np.arange(len(DAYS)) * scaled(by, 0)(DAYS) for by in (0.7, 1, 1.4)}
    assert kinds(DAYS, cases, metrics, every="1d") == {0.7: ["drop"], 1: [], 1.4: ["spike"]}


@pytest.mark.parametrize("metrics", [SUM, MEAN], ids=["sum", "mean"])
@pytest.mark.parametrize(("first", "last", "level"), [(-39, -11, 0), (-30, -4, 0.1), (-60, -50, 5), (-120, -45, 0.3)])
def test_an_earlier_outage_or_shift(metrics, first, last, level):
    cases = {by: hourly() * scaled(level, first, last)(HOURS) * scaled(by, 0)(HOURS) for by in (0.6, 1)}
    assert kinds(HOURS, cases, metrics) == {0.6: ["drop"], 1: []}


def test_a_busy_season_does_not_hide_a_later_slide():
    age = np.array([(each - DAY).days for each in DAYS.date])
    season = np.interp(age, (-100, -80, -78, -65, -45), (1, 1.8, 0.6, 0.7, 1))
    slide = np.interp(age, (-22, 0), (1, 0.35))
    shops = (np.random.default_rng(n).lognormal(7, 0.1, len(DAYS)) * season * (1 if n else slide) for n in range(6))
    frames = [readings(values, DAYS, f"shop {n}")[-200:] for n, values in enumerate(shops)]
    found = incidents(replay(*frames, metrics=SUM, every="1d").run(day(-10), DAY))
    assert {row["customer"] for row in found} == {"shop 0"} and found[0]["kind"] == "drift"


@pytest.mark.parametrize("level", [0.05, 3])
def test_a_new_level_that_ends_in_the_middle_of_a_day_is_a_recovery(level):
    def factor(at):
        return scaled(level, 0, 8)(at) * scaled(level, 9, hours=(0, 10))(at)

    found = incidents(replay(orders(last=11, factor=factor, busy=100)).run(DAY, day(11)))
    assert [row["day"] for row in found] == [day(n) for n in range(7)]


def test_a_shop_that_reopens_after_half_a_year_has_no_drift():
    is_open = ~during(DAYS, -200, -9) & (DAYS.weekday < 6)
    shops = [readings(np.where(is_open, daily(), np.nan), DAYS, "reopened"), readings(daily(1), DAYS, "steady")]
    run = replay(*shops, metrics=SUM, every="1d").run(day(-2), DAY)
    assert statuses(run)["reopened"]["status"] == "scored" and "drift" not in [row["kind"] for row in incidents(run)]


def test_a_sensor_that_dies_again():
    at = times(-120, 12)
    values = np.random.default_rng(0).poisson(60, len(at)) * scaled(0, -28, 1)(at) * scaled(0, 11, 12)(at)
    found = incidents(replay(readings(values, at), metrics=SUM).run(day(1), day(12)))
    assert [(row["day"], row["kind"]) for row in found] == [(day(n), "silence") for n in (1, 11, 12)]
    assert len({row["id"] for row in found}) == 2


def test_the_silent_days_of_an_incident_are_no_part_of_its_new_level():
    def factor(at):
        return scaled(0, 0, 5)(at) * scaled(0.4, 6, 16)(at)

    run = replay(orders(last=16, factor=factor)).run(DAY, day(16))
    assert len({row["id"] for row in incidents(run)}) == 1 and incidents(run)[-1]["day"] == day(12)
    assert run.results[-1].scores["expected"].to_numpy().sum() == pytest.approx(0.4 * 206, rel=0.15)


@pytest.mark.parametrize("hours", [(0, 24), (10, 12)])
def test_incidents_on_one_day_in_five(hours):
    def factor(at):
        return np.prod([scaled(4, offset, hours=hours)(at) for offset in range(-110, 1, 5)], axis=0)

    assert [row["kind"] for row in incidents(replay(orders(first=-112, factor=factor)).run(DAY))] == ["spike"]


def test_a_customer_whose_range_is_too_wide_is_shown_as_such():
    wild = np.random.default_rng(0).lognormal(5, 1.5, len(DAYS)) * (np.random.default_rng(1).random(len(DAYS)) < 0.8)
    run = replay(readings(wild, DAYS, "wild"), readings(daily(), DAYS, "steady"), metrics=SUM, every="1d").run(DAY)
    found = {name: (row["status"], row["reason"] == TOO_WIDE) for name, row in statuses(run).items()}
    assert found == {"wild": ("scored", True), "steady": ("scored", False)}


@pytest.mark.parametrize("metrics", [SUM, MEAN], ids=["sum", "mean"])
def test_units_never_change_a_result(metrics):
    def result(unit):
        run = replay(readings(unit * hourly() * scaled(1.2, 0, hours=(9, 15))(HOURS), HOURS), metrics=metrics).run(DAY)
        [row] = incidents(run)
        return row["surprise"], row["actual"] / unit, row["expected"] / unit, row["start"].hour, row["end"].hour

    for unit in (1e-13, 1e-8, 1e9):
        assert result(unit) == pytest.approx(result(1), rel=0.01)


def test_a_sum_of_negative_amounts_falls_silent_too():
    assert kinds(HOURS, {"refunds": -hourly() * scaled(0, 0)(HOURS)}, SUM) == {"refunds": ["silence"]}

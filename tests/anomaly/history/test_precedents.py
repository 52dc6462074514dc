"""On a holiday or a yearly event, the range covers what such days have been like."""

from datetime import date

import numpy as np
import pytest

from tests.anomaly.fleets import DAY, day, during, incidents, orders, readings, replay, times

US = {"holidays": "US"}


def on(at, month, day_of_month):
    return (at.month == month) & (at.day == day_of_month)


@pytest.mark.parametrize("history", [200, 400], ids=["other holidays", "last year"])
@pytest.mark.parametrize(
    ("usually", "today", "kinds"), [(1, 0, ["silence"]), (1, 1, []), (0.5, 0.5, []), (0, 0, [])], ids=str
)
def test_an_outage_on_a_holiday_that_is_usually_busy(history, usually, today, kinds):
    last = (date(2025, 7, 4) - DAY).days

    def factor(at):
        return np.select([during(at, last), on(at, 7, 4) | on(at, 1, 1), at.weekday >= 5], [today, usually, 0], 1)

    run = replay(orders(first=last - history, last=last, factor=factor), calendar=US).run(day(last))
    assert [row["kind"] for row in incidents(run)] == kinds


@pytest.mark.parametrize("calendar", [US, {}], ids=["calendar", "none"])
@pytest.mark.parametrize(("last_year", "kinds"), [(5, []), (1, ["spike"])])
def test_a_rush_that_came_on_the_same_date_last_year(calendar, last_year, kinds):
    last = (date(2025, 12, 31) - DAY).days
    at = times(last - 400, last)
    rush = np.where(on(at, 12, 31) & (at.hour >= 22), np.where(at.year == 2025, 5, last_year), 1)
    rows = readings(np.random.default_rng(0).poisson(200 * rush), at)
    run = replay(rows, metrics={"people": "sum(value)"}, calendar=calendar).run(day(last))
    assert [row["kind"] for row in incidents(run)] == kinds


def test_closing_on_a_weekday_is_one_incident():
    at = times(-84, 14, every="1D")
    values = np.random.default_rng(0).normal(1000, 50, len(at)) * ((at.date < DAY) | (at.weekday != DAY.weekday()))
    found = incidents(replay(readings(values, at), metrics={"sales": "sum(value)"}, every="1d").run(DAY, day(14)))
    assert [(row["day"], row["id"]) for row in found] == [(day(n), found[0]["id"]) for n in (0, 7, 14)]

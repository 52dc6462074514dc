"""Which weeks and months are whole, and which of them a run scores, on manifests that are made up."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pytest

from offkilter.buckets import day_end, day_start, days_between, first_day_of, period_of_dates, periods_between
from offkilter.config import load_pipeline
from offkilter.errors import NoData, NothingToDo, NotReady
from offkilter.run.plan import Plan
from offkilter.series.completeness import Completeness
from offkilter.series.grid import bucket_grid
from offkilter.series.periods import Periods
from offkilter.series.readiness import day_and_horizon, require_data
from offkilter.series.scoring_plan import plan_scoring
from offkilter.store import Store
from offkilter.store.manifest import DayTotals, Manifest, Output, SourceFile, Sources
from tests.pipelines import request_for, write_pipeline

YEAR = days_between(date(2024, 7, 1), date(2025, 6, 30))
APRIL, MAY, JUNE = date(2025, 4, 30), date(2025, 5, 31), date(2025, 6, 30)
FILE = SourceFile(uri="old.csv", size=1, version="1")


class Feed:
    """A store whose source has delivered `days`, and its runs."""

    def __init__(self, folder, days, every="1mo", **keys):
        self.pipeline, self.manifest = load_pipeline(write_pipeline(folder, every=every, **keys)), Manifest()
        self.deliver(days)

    def deliver(self, days, digest="d", customers=3):
        totals = dict(self.manifest.sources.days) if self.manifest.sources else {}
        for day, rows in (days if isinstance(days, dict) else dict.fromkeys(days, 3)).items():
            counts = {"rows": rows, "events": rows, "customers": customers, "by_hour": (rows,) + (0,) * 23}
            totals[day] = DayTotals(digest=digest, last=day_start(day, "UTC"), **counts)
        fields = {"fingerprint": self.pipeline.data_fingerprint(), "zones": "", "every": self.pipeline.every}
        sources = Sources(**fields, listed=datetime.now(UTC), files=(FILE,), days=dict(sorted(totals.items())))
        self.manifest = self.manifest.apply(Output(sources=sources))

    def known(self, now=None):
        return Completeness(self.pipeline, Store.of(self.pipeline), self.manifest, now or datetime.now(UTC))

    def gaps(self):
        periods = Periods(self.known())
        return [last for last in periods_between(YEAR[0], date(2025, 6, 29), periods.period) if periods.gap(last)]

    def run(self, day=None, *, on=None, zones=()):
        """On a schedule, if it is `on` a day."""
        now = datetime.combine(on, time(6), UTC) if on else datetime.now(UTC)
        request = request_for(day, scheduled=bool(on), now=now)
        day, until = day_and_horizon(self.pipeline, self.manifest, request, now)
        given = {"request": request, "pipeline": self.pipeline, "day": day, "until": until, "listed": now}
        plan = Plan(id="", root="", base=0, files=(), catch_up=request.day is None, **given)
        found = plan_scoring(plan, self.known(now), zones)
        scored = found.skipped | {each: found.scored_state(self.manifest, each) for each in found.days}
        self.manifest = self.manifest.apply(Output(scored=scored, caught_up=found.day if plan.catch_up else None))
        return found


@pytest.mark.parametrize("period", ["week", "month"])
@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "Pacific/Apia"])
def test_a_grid_of_periods_tiles_the_calendar(period, zone):
    grid = bucket_grid(date(2011, 2, 16), date(2013, 3, 5), zone, timedelta(days=1), period)
    assert (grid.start[1:] == grid.end[:-1]).all()
    for day in days_between(date(2011, 2, 16), date(2013, 3, 5)):
        row = grid.row(day)
        assert grid.start[row] <= day_start(day, zone).timestamp() <= day_end(day, zone).timestamp() <= grid.end[row]
        assert grid.day(row) == (day.replace(day=1) if period == "month" else day - timedelta(days=day.weekday()))


@pytest.mark.parametrize(
    ("days", "period"),
    [
        (YEAR, "day"),
        (YEAR[::7], "week"),
        (YEAR[::14], "day"),
        (YEAR[6:8], "day"),
        ([day for day in YEAR if day.weekday() in (0, 3)], "day"),
        ([day for day in YEAR if day.day == 1 and day.month != 2], "month"),
        ([day for day in YEAR if day.day == 2 * day.month], "month"),
    ],
)
def test_dates_tell_their_period(days, period):
    assert period_of_dates([days, days[3:]]) == period


def poisson(mean):
    return {day: int(rows) for day, rows in zip(YEAR, np.random.default_rng(1).poisson(mean, 365), strict=True) if rows}


WHOLE = {
    "weekdays": [day for day in YEAR if day.weekday() < 5],
    "fridays": YEAR[4::7],
    "firsts": [day for day in YEAR if day.day == 1],
    "lasts": [day for day in YEAR if (day + timedelta(days=1)).day == 1],
    "any day of the month": [day for day in YEAR if day.day == 2 * day.month],
    "billing cycles": {day: 40 for day in YEAR if day.day <= 28},
    "billing runs": {day: 40 for day in YEAR if day.day <= 3},
    "a few orders a day": poisson(3) | {JUNE: 1},
    "an order every few days": poisson(0.3) | {JUNE: 1},
}


@pytest.mark.parametrize("name", WHOLE)
def test_days_on_which_nothing_was_due_spoil_no_month(tmp_path, name):
    assert Feed(tmp_path, WHOLE[name]).gaps() == []


@pytest.mark.parametrize(
    ("days", "lost"),
    [
        (dict.fromkeys(YEAR, 1), [date(2025, 4, 9)]),
        (poisson(50), [date(2025, 4, 9)]),
        (WHOLE["weekdays"], [APRIL]),
        (WHOLE["fridays"], [date(2025, 4, 11)]),
        (WHOLE["firsts"], [date(2025, 4, 1)]),
        (WHOLE["a few orders a day"], days_between(date(2025, 4, 5), date(2025, 4, 20))),
    ],
)
def test_a_missing_day_spoils_its_month_alone(tmp_path, days, lost):
    rows = days if isinstance(days, dict) else dict.fromkeys(days, 3)
    assert Feed(tmp_path, {day: count for day, count in rows.items() if day not in lost}).gaps() == [APRIL]


def test_a_closed_day_is_not_missing_and_a_weekly_row_may_move(tmp_path):
    assert Feed(tmp_path, set(YEAR) - {date(2025, 4, 9)}, calendar={"dates": ["2025-04-09"]}).gaps() == []
    moved = set(YEAR[::7]) - {date(2025, 4, 7)} | {date(2025, 4, 10)}
    assert Feed(tmp_path, moved, "1w").gaps() == []


@pytest.mark.parametrize("name", ["weekdays", "billing cycles", "a few orders a day"])
def test_a_run_without_a_date_leaves_out_the_month_in_which_the_data_ends(tmp_path, name):
    rows = WHOLE[name] if isinstance(WHOLE[name], dict) else dict.fromkeys(WHOLE[name], 3)
    found = Feed(tmp_path, {day: count for day, count in rows.items() if day <= date(2025, 6, 17)}).run()
    assert (found.days, found.notices) == ([MAY], ())


def test_a_date_stands_for_the_last_period_that_is_complete_by_then(tmp_path):
    daily, monthly = Feed(tmp_path, YEAR[:-3]), Feed(tmp_path, WHOLE["firsts"])
    assert [daily.run(day).days for day in (MAY, date(2025, 6, 20))] == [[MAY], [MAY]]
    with pytest.raises(NoData, match="3 days from 2025-06-28 to 2025-06-30, so June 2025 is not scored"):
        daily.run(JUNE)
    assert monthly.run(date(2025, 6, 1)).days == [JUNE]
    assert Feed(tmp_path, WHOLE["lasts"]).run(date(2025, 6, 29)).days == [MAY]


def test_a_daily_schedule_scores_each_month_once_and_catches_up(tmp_path):
    feed, scored = Feed(tmp_path, []), {}
    for day in YEAR[:150]:
        feed.deliver([day])
        if not date(2024, 8, 20) < day < date(2024, 10, 10):
            found = feed.run(on=day + timedelta(days=1))
            assert not found.notices
            scored |= {day: [each.month for each in found.days]} if found.days else {}
    assert scored == {date(2024, 7, 31): [7], date(2024, 10, 10): [8, 9], date(2024, 10, 31): [10]}


@pytest.mark.parametrize("delay", [0, 34])
def test_monthly_rows_are_scored_when_they_come_and_are_missed_a_month_later(tmp_path, delay):
    feed, scored, notices = Feed(tmp_path, WHOLE["firsts"][:6]), [], []
    for day in days_between(date(2024, 12, 31), date(2025, 5, 15)):
        if (dated := day - timedelta(days=delay)).day == 1 and dated.month < 3:
            feed.deliver([dated])
        found = feed.run(on=day + timedelta(days=1))
        scored += [(first_day_of(each, "month"), day) for each in found.days if each.year == 2025]
        notices += [(day, notice) for notice in found.notices]
    assert scored == [(date(2025, month, 1), date(2025, month, 1) + timedelta(days=delay)) for month in (1, 2)]
    assert notices == [(APRIL, "No data has arrived for March 2025.")]


def test_monthly_rows_for_few_of_the_customers_wait_for_the_others(tmp_path):
    feed = Feed(tmp_path, WHOLE["firsts"][:-1])
    feed.deliver([date(2025, 6, 1)], customers=1)
    early = feed.run(on=date(2025, 6, 2))
    assert (early.days, len(early.notices)) == ([], 1)
    assert feed.run(on=date(2025, 7, 2)).news == (JUNE,)


def test_a_late_day_is_noticed_once_and_a_correction_repairs_its_month_and_the_next(tmp_path):
    feed = Feed(tmp_path, set(YEAR[:-30]) - {date(2025, 5, 9)})
    assert feed.run(APRIL).days == [APRIL]
    first, second = feed.run(on=date(2025, 6, 1)), feed.run(on=date(2025, 6, 2))
    assert (first.days, first.notices) == ([], ("No data has arrived for 2025-05-09, so May 2025 is not scored.",))
    assert (second.days, second.notices) == ([], ())
    feed.deliver([date(2025, 5, 9)])
    assert feed.run(on=date(2025, 6, 3)).news == (MAY,)
    feed.deliver([date(2025, 4, 2)], digest="corrected")
    assert feed.run(on=date(2025, 6, 4)).repaired == [APRIL, MAY]


def test_a_customer_to_the_west_waits_for_the_next_file(tmp_path):
    feed, west = Feed(tmp_path, YEAR[:-30]), ["America/Los_Angeles"]
    assert feed.run(on=date(2025, 6, 1), zones=west).gaps[MAY] == day_end(MAY, "UTC")
    feed.deliver([date(2025, 6, 1)])
    found = feed.run(on=date(2025, 6, 2), zones=west)
    assert (found.news, MAY in found.gaps) == ((MAY,), False)


def test_a_run_waits_only_at_a_periods_end_and_for_a_day_that_usually_has_rows(tmp_path):
    feed = Feed(tmp_path, [day for day in YEAR if day.weekday() < 6 and day <= date(2025, 5, 23)], "1w")
    feed.run(date(2025, 5, 18))

    def check(day):
        require_data(feed.known(), [FILE], request_for(scheduled=True), day, day_end(day, "UTC"))

    with pytest.raises(NothingToDo):
        check(date(2025, 5, 24))
    with pytest.raises(NotReady, match="2025-05-24"):
        check(date(2025, 5, 25))
    feed.deliver([date(2025, 5, 24)])
    check(date(2025, 5, 25))

"""Which day a DAG run is dated by, and which it scores."""

from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pendulum
import pytest
from airflow.timetables.base import DataInterval, TimeRestriction
from hypothesis import given
from hypothesis import strategies as st

from offkilter.buckets import local_day
from offkilter.config import load_pipeline
from offkilter.store import Store
from offkilter.store.timings import record_timing
from offkilter_airflow.request import request_of
from offkilter_airflow.timetable import DayBeforeTimetable
from tests.pipelines import write_pipeline

ZONES = st.sampled_from(["UTC", "America/Chicago", "Pacific/Auckland", "Europe/Berlin", "Asia/Kolkata"])
CRONS = st.builds("{} {} * * *".format, st.sampled_from([0, 30]), st.sampled_from([0, 1, 6, 12, 13, 18, 23]))
DAYS = st.dates(date(2025, 1, 1), date(2025, 12, 31)) | st.sampled_from([date(2025, 3, 8), date(2025, 9, 27)])
FORM = {"date": None, "force": False, "score_only": False}
DAY = timedelta(days=1)


def runs_between(timetable, earliest, latest):
    last, restriction = None, TimeRestriction(earliest, latest, catchup=True)
    while last := timetable.next_dagrun_info_v2(last_dagrun_info=last, restriction=restriction):
        yield last


def midnight(day, zone):
    return pendulum.datetime(day.year, day.month, day.day, tz=zone).in_timezone("UTC")


@given(ZONES, CRONS, DAYS, st.booleans(), st.sampled_from([0, 20]))
def test_a_backfill_has_the_days_that_it_names_and_each_is_its_runs_date(zone, cron, first, in_utc, hours):
    days, given_in = [first + DAY * step for step in range(3)], "UTC" if in_utc else zone
    latest = midnight(days[-1], given_in) + timedelta(hours=hours)
    runs = list(runs_between(DayBeforeTimetable(cron, timezone=zone), midnight(first, given_in), latest))
    assert [local_day(run.data_interval.end, zone) - DAY for run in runs] == days
    for each in (zone, "UTC"):
        assert [local_day(run.logical_date, each) for run in runs] == days


@given(ZONES, CRONS, DAYS)
def test_runs_that_were_dated_by_when_they_were_due_are_followed_without_a_gap_or_a_clash(zone, cron, day):
    timetable = DayBeforeTimetable(cron, timezone=zone)
    old = [timetable._align_to_next(midnight(day - DAY * back, zone)) for back in (1, 0)]
    following = timetable.next_dagrun_info(
        last_automated_data_interval=DataInterval.exact(old[-1]), restriction=TimeRestriction(None, None, catchup=True)
    )
    assert local_day(following.logical_date, zone) == day
    assert following.logical_date not in old


def test_a_schedule_that_moves_to_a_later_hour_does_not_run_the_day_again():
    last = DataInterval(pendulum.datetime(2025, 3, 3), pendulum.datetime(2025, 3, 4, 6))
    following = DayBeforeTimetable("0 9 * * *", timezone="UTC").next_dagrun_info(
        last_automated_data_interval=last, restriction=TimeRestriction(None, None, catchup=True)
    )
    assert following.run_after == pendulum.datetime(2025, 3, 5, 9)


def request(pipeline, run_type, *, logical_date=None, due=None, **form):
    run_after = due or datetime(2025, 3, 20, 9, tzinfo=UTC)
    dag_run = SimpleNamespace(
        run_id="run", run_type=run_type, logical_date=logical_date, run_after=run_after, data_interval_end=due
    )
    return request_of(pipeline, dag_run, FORM | form, attended=False)


@pytest.mark.parametrize("logical_date", [datetime(2025, 3, 3, tzinfo=UTC), datetime(2025, 3, 4, 6, tzinfo=UTC)])
def test_a_scheduled_run_goes_by_when_it_was_due_however_it_is_dated(tmp_path, logical_date):
    due = datetime(2025, 3, 4, 6, tzinfo=UTC)
    asked = request(load_pipeline(write_pipeline(tmp_path)), "scheduled", logical_date=logical_date, due=due)
    assert (asked.scheduled, asked.now) == (True, due)


def test_a_manual_run_goes_by_the_form_alone_and_keeps_the_day_that_it_published(tmp_path):
    pipeline, long_ago = load_pipeline(write_pipeline(tmp_path)), datetime(2020, 1, 1, tzinfo=UTC)
    assert request(pipeline, "manual", logical_date=long_ago, date="2025-03-05").day == date(2025, 3, 5)
    asked = request(pipeline, "manual", logical_date=long_ago)
    assert (asked.day, asked.scheduled) == (None, False)
    record_timing(Store.of(pipeline), "run", date(2025, 3, 7), "publish", "success", 1)
    cleared = request(pipeline, "manual", logical_date=long_ago)
    assert (cleared.scheduled, cleared.now.date() - DAY) == (True, date(2025, 3, 7))


@pytest.mark.parametrize(("cron", "since"), [("0 6 * * *", 9), ("0 0 * * *", 9), ("0 6 * * mon-fri", 7)])
def test_a_backfill_covers_the_days_that_its_schedule_leaves_out(tmp_path, cron, since):
    monday = datetime(2025, 3, 10, 6, tzinfo=UTC)
    pipeline = load_pipeline(write_pipeline(tmp_path, schedule=cron))
    assert request(pipeline, "backfill", due=monday).since == date(2025, 3, since)

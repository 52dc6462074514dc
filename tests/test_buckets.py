from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.buckets import day_buckets, day_end, day_start

ZONES = ["UTC", "America/New_York", "Europe/London", "Asia/Kolkata", "Asia/Kathmandu", "America/Santiago"]
STEPS = [timedelta(minutes=minutes) for minutes in (5, 15, 60, 120, 360, 1440)]


@pytest.mark.parametrize(("day", "hours"), [(date(2025, 3, 9), 23), (date(2025, 3, 10), 24), (date(2025, 11, 2), 25)])
def test_a_day_has_a_bucket_for_each_of_its_hours(day, hours):
    assert len(day_buckets(day, "America/New_York", timedelta(hours=1))) == hours
    assert [slot for _, slot in day_buckets(day, "America/New_York", timedelta(hours=6))] == [0, 1, 2, 3]


@given(st.dates(date(2020, 1, 1), date(2026, 1, 1)), st.sampled_from(ZONES), st.sampled_from(STEPS))
def test_buckets_tile_the_day(day, zone, every):
    starts = [start for start, _ in day_buckets(day, zone, every)]
    assert starts == sorted(set(starts))
    assert starts[0] == day_start(day, zone).timestamp()
    assert starts[-1] < day_end(day, zone).timestamp()


def test_a_change_by_half_an_hour_leaves_the_other_buckets_on_the_hour():
    place = ZoneInfo("Australia/Lord_Howe")
    buckets = day_buckets(date(2025, 10, 5), place.key, timedelta(hours=1))
    clocks = [f"{datetime.fromtimestamp(start, place):%H:%M}" for start, _ in buckets]
    assert clocks == ["00:00", "01:00", "02:30", *(f"{hour:02}:00" for hour in range(3, 24))]
    assert [slot for _, slot in buckets] == list(range(24))


@pytest.mark.parametrize("every", STEPS)
def test_a_skipped_day_has_no_buckets(every):
    assert day_buckets(date(2011, 12, 30), "Pacific/Apia", every) == ()

import math
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.sources.meters.use import MeterRule, use_from_readings

HOUR = 3_600_000_000
START = 20_000 * 24  # a midnight, in hours since 1970
_ = None


def use(readings, hours=None, bucket=1, max_gap=None, days=1, meters=None):
    """Use by bucket, for hourly readings unless `hours` says otherwise. Unknown buckets are left out."""
    hours = range(len(readings)) if hours is None else hours
    table = pa.table(
        {
            "total": pa.array(readings, pa.float64()),
            "_customer": meters or ["a"] * len(readings),
            "_time": pa.array([round((START + hour) * HOUR) for hour in hours], pa.timestamp("us", "UTC")),
            "_kept": [True] * len(readings),
        }
    )
    rows = use_from_readings(table, ["total"], MeterRule("UTC", bucket * HOUR, max_gap and max_gap * HOUR, days))
    rows = rows.filter(rows["_kept"])
    found = defaultdict(float)
    for meter, time, value in zip(*(rows[name].to_pylist() for name in ("_customer", "_time", "total")), strict=True):
        index = int(time.timestamp() / 3600 - START) // bucket
        found[(meter, index) if meters else index] += value
    return dict(found)


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([100, 110, 110, 125], [_, 10, 0, 15]),
        ([100, 110, 109, 120], [_, 10, 0, 10]),
        ([50_000, 50_000, 49_999, 50_000, 49_999, 50_003], [_, 0, 0, 0, 0, 3]),
        ([100, 110, 9999, 130, 140], [_, 10, 10, 10, 10]),
        ([100, 110, 0, 0, 140, 0, 160], [_, 10, 10, 10, 10, 10, 10]),
        ([100, 110, 0, 0, 0, 0, 160, 170], [_, 10, _, _, _, _, _, 10]),
        ([100, 110, 120, 3, 13, 23], [_, 10, 10, _, 10, 10]),
        ([99_980, 99_990, 5, 15], [_, 10, _, 10]),
        ([5000, 5010, 5020, 4000, 4010], [_, 10, 10, _, 10]),
        ([5000, 5010, 5020, 5030, 900_000, 900_010], [_, 10, 10, 10, _, 10]),
        ([5000, 5010, 5020, 5030, 253_000], [_, 10, 10, 10, _]),
        ([0, 10, 20, 30, 830, 840], [_, 10, 10, 10, 800, 10]),
        ([100, 110, 120, _, 140, 150], [_, 10, 10, _, _, 10]),
    ],
    ids=[
        "plain", "small step back", "jitter", "spike", "dips", "long dip", "reset", "rollover", "correction",
        "replaced by a higher one", "spike in the newest reading", "a real burst", "blank reading",
    ],
)  # fmt: skip
def test_the_rule(readings, expected):
    assert use(readings) == {hour: value for hour, value in enumerate(expected) if value is not None}


def test_a_meter_that_flips_between_two_tracks():
    own = [(hour + 0.6, 200_000 + 20 * hour) for hour in range(12)]
    other = [(hour + 0.55, 450_000 + 90 * hour) for hour in range(4, 8)]
    hours, readings = zip(*own, *other, strict=True)
    found = use(readings, hours)
    assert max(found.values()) < 21 and sum(found.values()) <= 220.001


@pytest.mark.parametrize("midnight_closes_the_day", [False, True])
@pytest.mark.parametrize("readings_a_day", [4, 24])
def test_a_counter_that_restarts_at_midnight(readings_a_day, midnight_closes_the_day):
    used = np.random.default_rng(0).integers(5, 15, (6, readings_a_day))
    used[3, 2] = 900  # a burst, which the next restart must not turn into a glitch
    bucket, late = 24 // readings_a_day, int(midnight_closes_the_day)
    found = use(used.cumsum(axis=1).ravel(), (np.arange(used.size) + late) * float(bucket), bucket)
    assert found == dict(enumerate(used.ravel()[1:], 1 + late))


def test_the_use_that_a_restart_hides_is_unknown():
    found = use([10 * (hour % 24) for hour in range(72)])
    assert found == {hour: 10 for hour in range(72) if hour % 24}


@pytest.mark.parametrize("wrong", [{47: 99_999}, {48: 0}, {48: 0, 49: 0}, {24: 0, 48: 0, 72: 0}])
def test_a_glitch_at_midnight_is_no_restart(wrong):
    assert use([wrong.get(hour, 5000 + 10 * hour) for hour in range(96)]) == dict.fromkeys(range(1, 96), 10)


def test_a_gap_is_unknown():
    hours = [*range(6), *range(20, 26)]
    assert use([10 * hour for hour in hours], hours) == dict.fromkeys([*range(1, 6), *range(21, 26)], 10)


def test_max_gap_spreads_use_over_shorter_gaps():
    hours = [*range(6), *range(9, 12), 20]
    assert use([10 * hour for hour in hours], hours, max_gap=4) == dict.fromkeys(range(1, 12), 10)


def test_a_bucket_that_a_gap_cuts_into_is_unknown():
    hours = [quarter / 4 for quarter in range(24) if not 10 <= quarter < 14]
    assert use([4 * hour for hour in hours], hours) == {0: 3, 1: 4, 4: 4, 5: 4}


def test_a_gap_inside_a_bucket_loses_nothing():
    hours = [hour for hour in range(72) if not 30 <= hour < 40]
    assert use(hours, hours, bucket=24) == {0: 23, 1: 24, 2: 24}


def test_readings_just_before_the_hour():
    assert use([0, 10, 20, 30], [0, 0.9995, 2.0005, 2.9995]) == {1: 10, 2: 10, 3: 10}


def test_readings_by_hand_are_spread_over_their_days():
    found = use([381, 389, 514], [11.5, 24 * 4 + 17, 24 * 504 + 5], bucket=24, max_gap=math.inf, days=731)
    assert found == dict.fromkeys(range(1, 5), 2) | dict.fromkeys(range(5, 505), 0.25)


def test_meters_are_kept_apart_and_duplicates_count_once():
    assert use([7, 100, 5, 110, 7], [1, 0, 0, 1, 1], meters=list("ababa")) == {("a", 1): 2, ("b", 1): 10}


@given(seed=st.integers(0, 10**6), bucket=st.sampled_from([1, 6, 24]), every=st.sampled_from([0.25, 1, 5, 24]))
def test_a_day_needs_only_the_days_within_reach(seed, bucket, every):
    random = np.random.default_rng(seed)
    hours = np.arange(0, 24 * 9, every)
    hours = hours[np.repeat(random.random(len(hours)) > 0.2, 4)[: len(hours)]]
    readings = 1000 + np.cumsum(random.poisson(5, len(hours)))
    readings += random.choice([0, -2, -1000, 50_000], len(hours), p=[0.91, 0.03, 0.03, 0.03])
    near = np.abs(hours // 24 - 4) <= MeterRule("UTC", None, None, 1).reach
    if near.any():
        every_day, nearby = (use(readings[rows], hours[rows], bucket) for rows in (slice(None), near))
        that_day = range(96 // bucket, 120 // bucket)
        assert [every_day.get(index) for index in that_day] == [nearby.get(index) for index in that_day]
        assert min(every_day.values(), default=0) >= 0

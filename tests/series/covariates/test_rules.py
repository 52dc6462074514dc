"""The rules that need no Spark, some against a slow and obvious reference."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.series.batch import Customer
from offkilter.series.covariates.arrays import covariates_of
from offkilter.series.covariates.config import CovariateKeys
from offkilter.series.covariates.describing import describe, tally_of
from offkilter.series.covariates.frames import from_frames
from offkilter.series.covariates.lacking import Needed
from offkilter.series.covariates.merging import new_values
from offkilter.series.covariates.versions import Rewrite, step_of
from offkilter.series.grid import bucket_grid
from offkilter.store.manifest import SourceFile
from tests.series.covariates.conftest import day

HOUR = timedelta(hours=1)


@given(
    st.dictionaries(st.integers(0, 120), st.integers(-9, 9), min_size=1),
    st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kolkata"]),
    st.sampled_from([HOUR / 4, HOUR, 6 * HOUR, 24 * HOUR]),
)
def test_a_cell_has_the_mean_of_the_hours_that_it_touches(by_hour, zone, every):
    times = [datetime(2025, 10, 24, tzinfo=UTC) + hour * HOUR for hour in by_hour]  # Berlin's clocks go back
    frame = pd.DataFrame({"day": [each.date() for each in times], "time": times, "heat": list(by_hour.values())})
    batch = SimpleNamespace(covariates=from_frames(frame.assign(end=frame["time"] + HOUR)))
    grid, cells = bucket_grid(date(2025, 10, 25), date(2025, 10, 27), zone, every, "day"), defaultdict(list)
    for cell, start, end in zip(grid.cell, grid.start, grid.end, strict=True):
        cells[cell] += [v for t, v in zip(times, by_hour.values(), strict=True) if start - 3600 < t.timestamp() < end]
    found = covariates_of(batch, Customer("a", grid.first, zone), grid)["heat"].values
    expected = [np.mean(cells[cell]) if cells[cell] else np.nan for cell in range(grid.shape[0] * grid.shape[1])]
    np.testing.assert_allclose(found.ravel(), expected)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 5), st.sampled_from("xyz")), min_size=1))
def test_many_rows_give_their_mean_and_commonest_text_in_any_order(rows):
    who, numbers, texts = zip(*rows, strict=True)
    same = {"day": day(1), "time": None, "end": None, "file": 1, "modified": 1.0, "rows": 1, "count_0": 1}
    groups = pa.table({name: [value] * len(rows) for name, value in same.items()})
    groups = pa.table(groups.to_pydict() | {"customer": who, "sum_0": np.array(numbers, float), "text_0": texts})
    for name in ("time", "end"):
        groups = groups.drop_columns(name).append_column(name, pa.nulls(len(rows), pa.timestamp("us", "UTC")))
    found = {row["customer"]: (row["value"], row["text"]) for row in new_values(groups, ["c"]).to_pylist()}
    own = {each: [row for row in rows if row[0] == each] for each in who}
    commonest = {each: Counter(sorted(row[2] for row in theirs)).most_common(1)[0][0] for each, theirs in own.items()}
    assert found == {each: (np.mean([row[1] for row in theirs]), commonest[each]) for each, theirs in own.items()}


@pytest.mark.parametrize(
    ("old", "new", "replaced"),
    [
        ([1, 2, 3, 4], [3, 4, 5], [3, 4]),  # it rolls on
        ([1, 2, 3, 4], [1, 2, 3], [1, 2, 3, 4]),  # its last row is deleted
        ([1, 2, 3, 4], [2], [2]),  # a correction
        ([5, 6], [1, 2], []),  # older days
        ([-9000, 1, 2, 3], [-9000, 3, 4], [-9000, 3]),  # a mistyped year
        ([1, 2], [], []),
    ],
)
def test_which_days_a_new_version_replaces(old, new, replaced):
    versions = (SourceFile(uri="a", size=1, version=str(each), days=tuple(map(day, each))) for each in (old, new))
    assert Rewrite(*versions).replaced_days(is_timed=False) == set(map(day, replaced))


@pytest.mark.parametrize(
    ("local", "utc", "hours"),
    [([12], [10, 11], 24), (range(0, 24, 3), range(24), 3), ([14, 19], [14, 19], 1), (range(8, 18), range(8, 18), 1)],
)
def test_how_long_a_value_lasts(local, utc, hours):
    assert step_of([[hour * 3600 for hour in each] for each in (local, utc)]) == hours * 3600


def described(values, apart=1, *, is_alone=True, **keys):
    frame = pd.DataFrame({"day": [day(number * apart) for number in range(len(values))], "c": values})
    reader = SimpleNamespace(table=CovariateKeys(path="a", time="day", **keys), is_own=False)
    return describe("c", tally_of(from_frames(frame).rows), reader, 1, is_alone=is_alone)


def test_what_a_day_without_a_row_means():
    assert described([1, 1, 1], 10).zero
    assert described([1, 0, 1], 10).zero
    assert described([0.2, 0.3], 10, missing="zero").zero
    assert described(["Easter", "Christmas"], 200).levels == ["none", "Christmas", "Easter"]
    assert not described([1, 1, 1], 10, missing="unknown").zero
    assert not described([1, 0, 1]).zero
    assert not described([2.5, 3], 7).zero
    assert not described(["sun", "rain"] * 20).zero
    assert not described([1] * 60, is_alone=False).zero


def test_the_rarest_texts_share_a_level():
    texts = [f"t{number:02}" for number in range(40)] * 2 + ["t39"]
    assert described(texts).levels == ["t39", *texts[:30], "other"]


def test_a_closed_day_lacks_nothing_until_the_sources_values_end():
    open_days = [day(number) for number in range(-30, 16) if day(number).weekday() < 6 and number != 12]
    values = from_frames(pd.DataFrame({"customer": "a", "day": open_days, "own": 1.0, "other": 1.0}))
    activity = pa.table({"day": [each for each in open_days if each <= day(10) and each.weekday() < 6]})
    needed = Needed(frozenset(map(day, range(8, 19))), day(10), "day", ["own"], [])
    activity = activity.filter(pa.array([each >= needed.span[0] for each in activity["day"].to_pylist()]))
    activity = activity.append_column("customer", pa.repeat("a", activity.num_rows))
    found = needed.lacking([Customer("a", day(-30), "UTC")], activity, values)
    assert found == {"own": (1, {day(17), day(18)}), "other": (1, {day(12), day(17), day(18)})}


def test_a_customer_of_two_days_needs_values_for_the_weekdays_that_it_has_not_met():
    values = from_frames(pd.DataFrame({"customer": "old", "day": [day(11)], "promo": 1.0}))
    activity = pa.table({"customer": ["new"] * 2, "day": [day(9), day(10)]})
    needed = Needed(frozenset(map(day, range(11, 14))), day(10), "day", [], [])
    assert needed.lacking([Customer("new", day(9), "UTC")], activity, values) == {"promo": (1, needed.days)}

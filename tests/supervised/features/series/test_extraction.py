"""The flat-array features, against slow and obvious ones on each series alone."""

from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import find_peaks

from offkilter.errors import OffkilterError
from offkilter.supervised.failures import check_failures
from offkilter.supervised.features.series import packing
from offkilter.supervised.features.series.built_ins import BUILT_INS
from offkilter.supervised.features.series.extraction import FilesOverlap, series_features
from offkilter.supervised.features.series.readings import packed
from tests.supervised.cases import pipeline_with


def longest(flags):
    return max((len(list(run)) for holds, run in groupby(flags) if holds), default=0)


def off_hours(s):
    return s[(s.index.hour < 8) | (s.index.hour > 17)]


def between(s, first, last):
    return s[(s.index.hour >= first) & (s.index.hour <= last)]


def days(s):
    return s.groupby(s.index.date)


def slope(s):
    elapsed = (s.index - s.index[0]) / pd.Timedelta("1D")
    return np.polyfit(elapsed, s, 1)[0] if elapsed.max() else np.nan


REFERENCE = {
    "num_peaks": lambda s: len(find_peaks(s)[0]),
    "off_hours_max": lambda s: off_hours(s).max(),
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "sum": np.sum,
    "count": len,
    "std": lambda s: s.std(ddof=0),
    "median": np.median,
    "p10": lambda s: s.quantile(0.1),
    "p90": lambda s: s.quantile(0.9),
    "cv": lambda s: s.std(ddof=0) / s.mean(),
    "skew": lambda s: stats.skew(s) if s.nunique() > 1 else np.nan,
    "load_factor": lambda s: s.mean() / s.max(),
    "zero_share": lambda s: (s == 0).mean(),
    "longest_zero_run": lambda s: longest(s == 0),
    "longest_active_run": lambda s: longest(s > 0),
    "off_hours_mean": lambda s: off_hours(s).mean(),
    "off_hours_share": lambda s: off_hours(s).sum() / s.sum(),
    "night_mean": lambda s: between(s, 1, 4).mean(),
    "morning_share": lambda s: between(s, 6, 8).sum() / s.sum(),
    "evening_share": lambda s: between(s, 18, 22).sum() / s.sum(),
    "weekend_ratio": lambda s: np.float64(s[s.index.weekday >= 5].mean()) / s[s.index.weekday < 5].mean(),
    "peak_hour": lambda s: s.groupby(s.index.hour).mean().idxmax(),
    "daily_rhythm": lambda s: s.groupby(s.index.hour).transform("mean").var(ddof=0) / s.var(ddof=0),
    "base_load": lambda s: days(s).min().mean(),
    "daily_peak": lambda s: days(s).max().mean(),
    "daily_cv": lambda s: days(s).sum().std(ddof=0) / days(s).sum().mean(),
    "mean_abs_change": lambda s: s.diff().abs().mean(),
    "autocorrelation": lambda s: ((s - s.mean()) * (s.shift() - s.mean())).sum() / ((s - s.mean()) ** 2).sum(),
    "trend": slope,
}


def features_of(frame, functions, zone="UTC", chunks=1, modules=None, **features):
    pipeline = pipeline_with(
        source={"customer": "meter", "time": "at", "timezone": zone},
        features={"series": {"flow": functions}} | features,
    )
    table = pa.Table.from_pandas(
        frame, pa.schema({"meter": pa.string(), "at": pa.timestamp("us", "UTC"), "flow": pa.float64()})
    )
    size = -(-len(table) // chunks)
    packs = [rows for start in range(0, len(table), size) for _, rows in packed(table.slice(start, size))]
    found, failures = series_features(pipeline, pa.concat_tables(packs), modules or {})
    check_failures(failures, max_failed=0)
    return found.to_pandas().set_index("customer")


def hourly(values, meter="a", start="2025-03-01"):
    return pd.DataFrame(
        {"meter": meter, "at": pd.date_range(start, periods=len(values), freq="h", tz="UTC"), "flow": values}
    )


@pytest.mark.parametrize(("zone", "shuffled"), [("America/Chicago", False), ("Asia/Kolkata", True)])
def test_every_built_in_equals_its_reference(zone, shuffled, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_READINGS", 300)
    random, frames = np.random.default_rng(0), []
    for number, length in enumerate([1, 2, 3, 700, 5, 400, 96, 96, 30, 8]):
        times = pd.date_range("2025-03-07 21:00", periods=length, freq="15min", tz="UTC")  # Chicago's clocks change
        flow = random.integers(0, 4, length) * (number != 6) + 0.0 if number != 7 else np.full(length, 0.5)
        frame = pd.DataFrame({"meter": f"m{number}", "at": times, "flow": flow})
        frames.append(frame.sample(frac=0.8, random_state=0).sort_index() if number == 5 else frame)
    frame = pd.concat(frames, ignore_index=True)
    frame.loc[random.choice(np.arange(6, 700), 30), "flow"] = np.nan
    found = features_of(frame.sample(frac=1, random_state=1) if shuffled else frame, list(BUILT_INS), zone, chunks=4)
    assert len(found) == 10
    for meter, rows in frame.dropna().groupby("meter"):
        series = rows.set_index("at").flow.tz_convert(zone)
        for name in BUILT_INS:
            with np.errstate(all="ignore"):
                expected = float(REFERENCE[name](series))
            expected = expected if np.isfinite(expected) else np.nan
            assert found.loc[meter, f"flow_{name}"] == pytest.approx(expected, abs=1e-9, nan_ok=True), (meter, name)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=5), st.integers(1, 4))
def test_peaks_are_scipys_with_plateaus_and_never_span_customers(series, chunks):
    frame = pd.concat(hourly(np.array(values, float), str(number)) for number, values in enumerate(series))
    found = features_of(frame, ["num_peaks"], chunks=chunks).flow_num_peaks
    assert found.to_dict() == {str(number): len(find_peaks(values)[0]) for number, values in enumerate(series)}


def test_more_customers_than_16_bits_can_number_stay_apart():
    count = 70_000
    frame = pd.concat(
        pd.DataFrame(
            {
                "meter": np.arange(count).astype(str),
                "at": pd.Timestamp(hour * 3600, unit="s", tz="UTC"),
                "flow": np.arange(count) + hour,
            }
        )
        for hour in range(2)
    )
    found = features_of(frame, ["sum"]).flow_sum
    assert (found == 2 * found.index.astype(int) + 1).all() and len(found) == count


def test_off_hours_end_at_8_start_at_18_and_can_be_moved():
    rising, falling = hourly(np.arange(18.0), "rising"), hourly(24 - np.arange(8.0, 24), "falling", "2025-03-01 08:00")
    frame = pd.concat([rising, falling])
    assert features_of(frame, ["off_hours_max"]).flow_off_hours_max.to_dict() == {"rising": 7, "falling": 6}
    moved = features_of(frame, ["off_hours_max"], off_hours={"before": 6, "after": 20})
    assert moved.flow_off_hours_max.to_dict() == {"rising": 5, "falling": 3}


def test_a_customer_without_any_value_keeps_its_row():
    found = features_of(pd.concat([hourly([np.nan] * 3, "silent"), hourly([1.0], "other")]), ["count", "max"])
    assert found.flow_count.to_dict() == {"silent": 0, "other": 1}
    assert found.flow_max.isna().to_dict() == {"silent": True, "other": False}


def test_readings_at_one_instant_give_the_same_result_in_any_order():
    frame = pd.concat([hourly([0.0, 5, 0]), hourly([3.0, 1, 4])])
    assert features_of(frame, ["num_peaks"]).equals(features_of(frame[::-1], ["num_peaks"]))


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9)), min_size=1, max_size=5), min_size=1, max_size=3
    )
)
def test_an_instant_that_two_files_share_is_always_noticed(files):
    pipeline = pipeline_with(source={"customer": "meter", "time": "at"}, features={"series": {"flow": ["count"]}})
    tables = (pa.Table.from_pylist([{"meter": meter, "at": at, "flow": 1.0} for meter, at in rows]) for rows in files)
    packs = pa.concat_tables(rows for number, table in enumerate(tables) for _, rows in packed(table, number))
    if sum(len(set(rows)) for rows in files) > len(set().union(*files)):
        with pytest.raises(FilesOverlap):
            series_features(pipeline, packs, {})
    else:
        assert sum(series_features(pipeline, packs, {})[0]["flow_count"].to_pylist()) == sum(map(len, files))


def test_a_users_function_gets_its_own_copy_in_time_order_on_the_local_clock():
    code = b"""
from tools import first
def spoil(values): values.sort()
def opening(values): return first(values)
def hour(values, times, hours): return times[0].hour * 100 + hours[-1]
"""
    modules = {"mine.py": code, "tools.py": b"def first(values): return values[0]"}
    found = features_of(
        hourly([9.0, 1, 5])[::-1], ["mine:spoil", "mine:opening", "mine:hour"], "Asia/Tokyo", modules=modules
    )
    assert found.fillna(-1).loc["a"].tolist() == [-1, 9, 911]
    edited = features_of(hourly([9.0]), ["mine:opening"], modules={"mine.py": b"def opening(values): return 2"})
    assert edited.flow_opening.tolist() == [2]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "def f(v):\n return 1 / int(v[0])",
            r'mine:f failed for customer "O\'Neil" at line 2 of mine.py: ZeroDivisionError',
        ),
        ("def f(v): return v if v[0] == 0 else 1", r'returned a ndarray for customer "O\'Neil"'),
        ("def f(v): raise SystemExit(1)", "failed for customer .*SystemExit"),
        ("def f(v, when): return 1", 'takes "when"'),
        ("def ff(v): return 1", 'no function "f". Did you mean "ff"'),
        ("import absent", "importing \"mine\" failed with ModuleNotFoundError: No module named 'absent'"),
    ],
)
def test_a_faulty_function_is_named_with_its_customer(code, message):
    frame = pd.concat([hourly([1.0], "fine"), hourly([0.0], "O'Neil")])
    with pytest.raises(OffkilterError, match=message):
        features_of(frame, ["mine:f"], modules={"mine.py": code.encode()})

from datetime import date
from statistics import fmean

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.forecast.accuracy import accuracy, error_sums, evaluation_table, figures
from offkilter.forecast.tables import forecasts_schema


def row(customer, ahead, expected, actual, scale, metric="sales", width=1):
    keys = {"customer": customer, "metric": metric, "origin": date(2025, 1, 1), "ahead": ahead}
    bounds = {"low_80": expected - width, "high_80": expected + width}
    return keys | bounds | {"expected": expected, "actual": actual, "naive": 0, "scale": scale}


def table(rows):
    return pa.Table.from_pylist(rows, forecasts_schema([80, 95]))


ROWS = [
    row("a", 1, 11, 10, 2),
    row("a", 2, 13, 10, 2),
    row("b", 1, 16, 20, 8),
    row("b", 2, 50, None, 8),
    row("flat", 1, 12, 10, None),
]


def test_each_forecast_counts_once_in_mase_and_one_without_a_scale_not_at_all():
    [overall] = accuracy(table(ROWS), [80, 95])
    assert overall == {
        "buckets": 4,
        "mase": (2 / 2 + 4 / 8) / 2,
        "wape": 10 / 50,
        "bias": 2 / 50,
        "coverage_80": 1 / 4,
        "coverage_95": None,
        "naive_mase": (10 / 2 + 20 / 8) / 2,
    }
    assert [(each["ahead"], each["mase"]) for each in accuracy(table(ROWS), [80], ["ahead"])] == [(1, 0.5), (2, 1.5)]


def test_there_are_no_figures_before_the_first_actual():
    for rows in ([], [ROWS[3]]):
        assert accuracy(table(rows), [80]) == accuracy(table(rows), [80], ["ahead"]) == []
        assert not evaluation_table([error_sums(table(rows), [80], ["metric"])]).num_rows


def test_a_metric_in_large_units_does_not_drown_the_others():
    rows = table([row("a", 1, 1100, 1000, 100), row("a", 1, 3, 2, 2, "orders")])
    values = {
        each["metric"]: each["value"] for each in evaluation_table([error_sums(rows, [80], ["metric"])]).to_pylist()
    }
    assert (values["wape"], values["sales.wape"], values["orders.wape"], values["mase"]) == (0.3, 0.1, 0.5, 0.75)


@given(st.lists(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1), min_size=1), st.integers(0, 5))
def test_sums_of_any_split_give_the_textbook_mase(fleet, cut):
    customers = [[row(str(i), h, *pair, i + 1) for h, pair in enumerate(pairs)] for i, pairs in enumerate(fleet)]
    halves = (table([each for rows in half for each in rows]) for half in (customers[:cut], customers[cut:]))
    [overall] = figures([error_sums(half, [80], ["metric"]) for half in halves])
    textbook = fmean(fmean(abs(a - b) for a, b in pairs) / (i + 1) for i, pairs in enumerate(fleet))
    assert overall["mase"] == pytest.approx(textbook)

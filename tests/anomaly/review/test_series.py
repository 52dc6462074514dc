import warnings
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.anomaly.results import AnomalyResults
from offkilter.buckets import day_start, days_between
from offkilter.presentation.customers import NamedCustomer
from offkilter.review.series import ChartSeries, ChartWindow, by_day, part_of, read_series, usual_week
from offkilter.store import Store
from offkilter.store.manifest import Output, Scored
from tests.review.stores import LAST_DAY, ZONE, orders_pipeline, publish

ACME = NamedCustomer("acme", "acme", ZONE)
DAYS = days_between(LAST_DAY - timedelta(days=3), LAST_DAY)


def bucket(day, hour, actual, metric="orders", zone=ZONE, **more):
    time = day_start(day, zone) + timedelta(hours=hour)
    return {"customer": "acme", "metric": metric, "day": day, "time": time, "actual": actual} | more


def test_no_rows_is_zero_only_for_a_count_from_its_first_day_on_a_delivered_day(tmp_path):
    pipeline = orders_pipeline(tmp_path, metrics={"orders": "count(*)", "price": "avg(amount)"})
    rows = [bucket(DAYS[1], 5, 7.0, metric) for metric in pipeline.metrics]
    publish(pipeline, history=rows, scored=[DAYS[0], DAYS[1], DAYS[3]])
    windows = [ChartWindow(ACME, metric, DAYS[0], DAYS[-1]) for metric in pipeline.metrics]
    orders, price = read_series(AnomalyResults.latest(pipeline), windows, scored=False)
    np.testing.assert_equal(orders.actual, [np.nan] * 24 + [0] * 5 + [7] + [0] * 18 + [np.nan] * 24 + [0] * 24)
    np.testing.assert_equal(by_day(orders, total=True), [np.nan, 7, np.nan, 0])
    np.testing.assert_equal(by_day(price, total=False), [np.nan, 7, np.nan, np.nan])


def test_a_day_under_way_is_unknown_from_there_on_and_has_no_total(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    manifest = publish(pipeline, history=[bucket(day, 0, 7.0) for day in DAYS[-2:]], scored=DAYS)
    until_noon = {LAST_DAY: Scored(digest="", until=day_start(LAST_DAY, ZONE) + timedelta(hours=12))}
    results = AnomalyResults(pipeline, Store.of(pipeline), manifest.apply(Output(scored=until_noon)))
    [series] = read_series(results, [ChartWindow(ACME, "orders", *DAYS[-2:])], scored=False)
    np.testing.assert_equal(series.actual[24:], [7] + [0] * 11 + [np.nan] * 12)
    np.testing.assert_equal(by_day(series, total=True), [7, np.nan])


@pytest.mark.parametrize(("since", "until"), [(9, 12), (None, 12), (9, None), (None, None)])
def test_unknown_buckets_are_gaps_and_leave_their_day_without_a_total(tmp_path, since, until):
    pipeline, day = orders_pipeline(tmp_path), DAYS[1]
    start, end = (hour and day_start(day, ZONE) + timedelta(hours=hour) for hour in (since, until))
    unknown = [{"customer": "acme", "day": day, "start": start, "end": end}, {"customer": "other", "day": DAYS[2]}]
    history = [bucket(each, 10, 7.0) for each in DAYS]
    publish(pipeline, history=history, scores=[bucket(day, 11, 0.0)], unknown=unknown, scored=DAYS)
    for scored in (False, True):
        [series] = read_series(
            AnomalyResults.latest(pipeline), [ChartWindow(ACME, "orders", DAYS[0], LAST_DAY)], scored=scored
        )
        assert np.flatnonzero(np.isnan(series.actual)).tolist() == list(range(24 + (since or 0), 25 + (until or 23)))
        np.testing.assert_equal(by_day(series, total=True), [7, np.nan, 7, 7])


def test_a_customer_whose_rows_are_awaited_has_a_gap_and_a_silent_one_has_zeros(tmp_path):
    pipeline, quiet = orders_pipeline(tmp_path), NamedCustomer("quiet", "quiet", ZONE)
    history = [bucket(DAYS[2], 10, 7.0, customer=each) for each in ("acme", "quiet")]
    statuses = [
        {"customer": "acme", "day": LAST_DAY, "status": "unknown", "reason": "Awaited."},
        {"customer": "quiet", "day": LAST_DAY, "status": "scored"},
    ]
    manifest = publish(pipeline, history=history, customers=statuses, scored=DAYS)
    provisional = manifest.apply(Output(scored={LAST_DAY: Scored(digest="", provisional=True)}))
    windows = [ChartWindow(each, "orders", *DAYS[2:]) for each in (ACME, quiet)]
    series = read_series(AnomalyResults(pipeline, Store.of(pipeline), provisional), windows, scored=False)
    np.testing.assert_equal([by_day(each, total=True) for each in series], [[7, np.nan], [7, 0]])
    assert [list(each.gaps.values()) for each in series] == [["Awaited."], []]


def test_a_sum_that_could_not_be_computed_is_a_gap_and_one_of_blank_cells_is_zero(tmp_path):
    pipeline, buckets = orders_pipeline(tmp_path), [(7.0, 1), (None, None), (None, 1), (7.0, 1)]
    rows = [bucket(day, 9, actual, "spend", events=events) for day, (actual, events) in zip(DAYS, buckets, strict=True)]
    publish(pipeline, history=rows, scored=DAYS)
    [series] = read_series(
        AnomalyResults.latest(pipeline), [ChartWindow(ACME, "spend", DAYS[0], LAST_DAY)], scored=False
    )
    np.testing.assert_equal(by_day(series, total=True), [7, np.nan, 0, 7])


def test_days_before_the_first_scored_one_come_from_history(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    history = [bucket(day, 9, 5.0) for day in DAYS]
    publish(pipeline, history=history, scores=[bucket(LAST_DAY, 9, 5.0, expected=4.0, low=1.0, high=9.0)], scored=DAYS)
    [series] = read_series(
        AnomalyResults.latest(pipeline), [ChartWindow(ACME, "orders", DAYS[0], LAST_DAY)], scored=True
    )
    assert series.actual[9::24].tolist() == [5] * 4
    np.testing.assert_equal(series.high[9::24], [np.nan, np.nan, np.nan, 9])


@pytest.mark.parametrize(("value", "spend"), [("valves", 30), (None, 12), ("pumps", 0)])
def test_a_values_part_of_a_metric_comes_from_the_breakdown(tmp_path, value, spend):
    pipeline, row = orders_pipeline(tmp_path), bucket(LAST_DAY, 9, 42.0, "spend", dimension="product")
    breakdown = [row | {"value": "valves", "actuals": [3, 30]}, row | {"value": None, "actuals": [1, 12]}]
    publish(pipeline, history=[row], breakdown=breakdown, scored=[LAST_DAY])
    results = AnomalyResults.latest(pipeline)
    [series] = read_series(results, [ChartWindow(ACME, "spend", LAST_DAY, LAST_DAY)], scored=False)
    np.testing.assert_equal(part_of(results, series, "product", value), [0] * 9 + [spend] + [0] * 14)


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [(ZONE, date(2025, 3, 9), 23), (ZONE, date(2024, 11, 3), 25), ("Asia/Kolkata", date(2025, 3, 9), 24)],
)
def test_every_hour_of_a_local_day_has_its_own_bucket(tmp_path, zone, day, hours):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, history=[bucket(day, hour, float(hour), zone=zone) for hour in range(hours)], scored=[day])
    [series] = read_series(
        AnomalyResults.latest(pipeline),
        [ChartWindow(NamedCustomer("acme", "", zone), "orders", day, day)],
        scored=False,
    )
    assert series.actual.tolist() == list(range(hours))


@given(st.lists(st.none() | st.integers(-50, 50), min_size=1, max_size=40))
def test_the_usual_week_has_the_quartiles_of_each_weekday(values):
    window = ChartWindow(ACME, "orders", LAST_DAY - timedelta(days=len(values) - 1), LAST_DAY)
    actual, index = np.array(values, float), np.arange(len(values))
    series = ChartSeries(window, index, index, index, 0 * index, actual, actual, actual, actual, {})
    recent = list(zip(window.days, actual, strict=True))[-28:]
    with warnings.catch_warnings(action="ignore"):  # numpy warns of a weekday that has no value
        expected = [
            np.nanquantile([np.nan, *(value for day, value in recent if day.weekday() == weekday)], [0.25, 0.5, 0.75])
            for weekday in range(7)
        ]
    np.testing.assert_allclose(usual_week(series, timedelta(days=1), 4).T, expected)

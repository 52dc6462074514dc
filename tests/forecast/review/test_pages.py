"""The figures that a forecast pipeline's pages show."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pyarrow.compute as pc
import pytest

from offkilter.forecast.review import accuracy_views
from offkilter.forecast.review.fleet import fleet_of
from offkilter.review.pages import NotFound
from offkilter.review.report import write_report
from tests.counted_s3 import s3
from tests.forecast.review.stores import LAST_ORIGIN, demand_pipeline, publish_forecasts
from tests.review.reading import html_of, open_pages, text_of
from tests.review.stores import ODD_IDS

__all__ = ["s3"]
SHOPS = ["a", "b", "c"]
WEEK_BEFORE = LAST_ORIGIN - timedelta(days=7)


def published(folder, customers=SHOPS, keys=None, **how):
    pipeline = demand_pipeline(folder, **keys or {})
    publish_forecasts(pipeline, customers, **how)
    return pipeline


def text(pipeline, name, *arguments):
    return text_of(html_of(pipeline, name, *arguments))


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    failed = {"customer": "z", "status": "failed", "reason": "Its model broke."}
    return published(tmp_path_factory.mktemp("demand"), statuses=[failed])


def test_only_a_metric_that_adds_up_has_a_total_and_it_has_no_interval(pipeline):
    sales, price = text(pipeline, "forecast").split("price avg(amount)")
    assert "Expected in all 4,620 1 Sep to 7 Sep 2025 On the period before +10% which had 4,200" in sales
    assert "<i>promo</i>, +25%" in sales and "no forecast for 1 failed customer" in sales
    assert "% interval" not in sales and "no total" in price and "Expected in all" not in price


def test_a_large_total_is_rounded_to_fit_its_tile(tmp_path):
    pipeline = published(tmp_path, [f"c{number}" for number in range(60)], origins=1, history=7)
    assert "Expected in all 1.409M 1 Sep to 7 Sep 2025 On the period before +10% which had 1.281M" in text(
        pipeline, "forecast"
    )


def test_an_earlier_origin_shows_the_actuals_that_have_arrived(pipeline):
    assert "Actual 4,200 25 Aug to 31 Aug 2025" in text(pipeline, "forecast", WEEK_BEFORE)
    shown = text(pipeline, "customer", "b", LAST_ORIGIN - timedelta(days=4))
    assert "Actuals so far 4 of 7 Error (WAPE) 10% Error over the naive's 0.50 Within the 80% interval 75%" in shown
    assert "Thu 28 Aug 220 190 to 250 160 to 280 200 <i>promo</i>, +25% Fri 29 Aug" in shown
    assert "Mon 1 Sep 220 210 to 250 160 to 280 –" in shown
    assert "1,540 expected in all" in shown and "220 expected on average" in shown and "It won clearly." in shown


def test_the_list_has_the_failed_first_and_then_the_largest(pipeline):
    shown = text(pipeline, "customers")
    assert "z Failed Its model broke. – – – – – c Scored lightgbm 2,310 2,100 +10% 10% 0.50 b Scored" in shown
    assert "c Scored lightgbm 330 300 +10%" in text(pipeline, "customers", "C", "", "price")


def test_accuracy_by_horizon_stands_beside_the_naive_and_the_held_out_figures(pipeline):
    shown = text(pipeline, "accuracy")
    assert "9 origins, 22 Aug to 30 Aug 2025" in shown and "Held-out origins 0.61 1.22 7% -2.0% 78% 94%" in shown
    assert "3 days 0.4 0.8 10% +10% 100% 100% 21 4 days 0.4 0.8 10% +10% 0% 100% 18" in shown


def test_until_actuals_arrive_the_held_out_figures_serve(tmp_path):
    pipeline = published(tmp_path, origins=1)
    assert "No actuals have arrived" in text(pipeline, "accuracy") and "Held-out origins 0.61" in text(
        pipeline, "accuracy"
    )
    assert "7% on held-out origins" in text(pipeline, "forecast")
    assert "2,100 +10% 7% 0.70" in text(pipeline, "customers")


def test_a_large_store_is_judged_by_a_sample_of_recent_origins(tmp_path, monkeypatch):
    pipeline = published(tmp_path, origins=50)
    one = open_pages(pipeline).results.manifest.parts("forecasts")[0].size
    monkeypatch.setattr(accuracy_views, "_MOST_BYTES", 10 * one)
    shown = text(pipeline, "accuracy")
    assert "9 origins, 26 Jul to 27 Aug 2025" in shown and "a sample of 36" in shown


@pytest.mark.parametrize(
    ("every", "horizon", "buckets", "first", "step"),
    [
        ("15min", "2d", 192, "Mon 1 Sep 00:00", "2 days"),
        ("1h", "30h", 30, "Mon 1 Sep 00:00", "30 hours"),
        ("1d", "1d", 1, "Mon 1 Sep", "1 day"),
        ("1w", "3w", 3, "Week of 1 September 2025", "3 weeks"),
        ("1mo", "3mo", 3, "September 2025", "3 months"),
    ],
)
def test_any_bucket(tmp_path, every, horizon, buckets, first, step):
    pipeline = published(tmp_path, keys={"every": every, "horizon": horizon}, origins=5, history=40)
    assert f"Expected in all {660 * buckets:,}" in (shown := text(pipeline, "forecast"))
    assert f"+10% which had {600 * buckets:,}" in shown
    assert f"{330 * buckets:,} {300 * buckets:,} +10%" in text(pipeline, "customers")
    assert f"{first} 110 95 to 125" in text(pipeline, "customer", "a")
    assert f"{step} 0.4 0.8" in text(pipeline, "accuracy") and "Scored 3" in text(pipeline, "health")


@pytest.mark.parametrize("every", ["1h", "1d", "1w"])
def test_customers_in_other_zones_are_added_by_their_own_clocks(tmp_path, every):
    zones = [{"customer": "a", "timezone": "Asia/Tokyo"}, {"customer": "b", "timezone": "Pacific/Honolulu"}]
    pipeline = published(tmp_path, keys={"every": every}, origins=1, profiles=zones)
    total = fleet_of(open_pages(pipeline).results, "sales", LAST_ORIGIN).total
    assert np.allclose(total.expected[total.horizon], 660) and np.allclose(total.actual[: total.horizon[0]], 600)


def test_a_new_customer_has_no_period_before(tmp_path):
    is_open = (pc.field("customer") != "c") | (pc.field("day") > LAST_ORIGIN - timedelta(days=3))
    assert "c Scored lightgbm 2,310 – –" in text(published(tmp_path, keep=is_open), "customers")


def test_unknown_readings_and_lost_days_do_not_look_like_drops(tmp_path):
    metrics = {"sales": "sum(amount)", "use": {"sql": "sum(amount)", "missing": "unknown"}}
    unread = (pc.field("customer") == "a") & (pc.field("metric") == "use") & (pc.field("day") == date(2025, 8, 29))
    pipeline = published(tmp_path, keys={"metrics": metrics}, keep=~unread & (pc.field("day") != date(2025, 8, 30)))
    for metric in metrics:
        fleet = fleet_of(open_pages(pipeline).results, metric, LAST_ORIGIN)
        assert fleet.total.actual[fleet.total.horizon[0] - 3 :][:3] == pytest.approx([600, np.nan, 600], nan_ok=True)
        assert fleet.customers.sort_by("customer")["before"].to_pylist() == pytest.approx([700, 1400, 2100])
        assert fleet.is_scaled == (metric == "use")


def test_pages_follow_a_file_that_has_changed_since_the_run(tmp_path):
    published(tmp_path)
    pipeline = demand_pipeline(
        tmp_path, levels=[50, 95], horizon="3d", metrics={"sales": "sum(amount)", "new": "count(*)"}
    )
    assert "4,620" in (shown := text(pipeline, "forecast")) and "No customer has a forecast of it" in shown
    assert "Mon 1 Sep 110 – to – 80 to 140" in text(pipeline, "customer", "a")
    assert "Published 0.4 0.8 10% +10% – 100%" in text(pipeline, "accuracy")
    assert "a Scored – – –" in text(pipeline, "customers", "", "", "new")


def test_before_the_first_run_every_page_says_so(tmp_path):
    pipeline = demand_pipeline(tmp_path)
    assert all("No results yet" in text(pipeline, tab) for tab in open_pages(pipeline).tabs)
    write_report(pipeline, tmp_path / "report.html")
    with pytest.raises(NotFound, match="No forecast was published yet"):
        text(pipeline, "customer", "a")


def test_what_is_not_there_is_named(pipeline):
    assert "It has no forecast from this origin." in text(pipeline, "customer", "z")
    for arguments, message in [
        (("customer", "nobody"), 'no customer "nobody"'),
        (("forecast", date(2020, 1, 1)), "from 2020-01-01 or before"),
        (("customers", "", "", "salse"), 'no metric "salse"'),
    ]:
        with pytest.raises(NotFound, match=message):
            text(pipeline, *arguments)


def test_users_text_stays_text(tmp_path):
    pipeline = published(tmp_path, ODD_IDS, {"metrics": {"<u>sales</u>": "sum(amount)"}}, origins=3)
    write_report(pipeline, tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not any(markup in report for markup in ("<b>x</b>", "<u>", "<i>promo")) and "{{ 7 * 7 }}" in report
    rows = list(csv.DictReader(io.StringIO(open_pages(pipeline).forecasts_csv("=1+1").body.decode())))
    assert [(row["customer"], row["origin"]) for row in rows] == [("'=1+1", "2025-08-31")] * 7


def test_a_warm_page_only_asks_s3_what_has_changed_and_shows_the_next_run(s3, aws, tmp_path):
    pipeline = published(tmp_path, keys={"store": aws}, origins=3, history=30)
    for page in [("forecast",), ("customers",), ("customer", "a"), ("accuracy",), ("health",)]:
        first = html_of(pipeline, *page)
        with s3.counting() as seen:
            assert html_of(pipeline, *page) == first
        assert len(seen) <= 5 and {each.kind for each in seen} == {"LIST"}, (page, seen)
    publish_forecasts(pipeline, ["a"], 3, 30)
    assert "Expected in all 770" in text(pipeline, "forecast")


def test_a_cold_page_reads_no_origin_that_it_does_not_show(s3, aws, tmp_path):
    pipeline = published(tmp_path, keys={"store": aws}, origins=4, history=30)
    with s3.counting() as seen:
        html_of(pipeline, "customer", "a")
    assert sum("/forecasts-" in str(each) for each in seen) == 1

"""A forecast's pages and report in a real browser."""

import csv

import pytest
from playwright.sync_api import expect

from offkilter.review.report import write_report
from tests.forecast.review.stores import demand_pipeline, publish_forecasts
from tests.review.legibility import assert_legible
from tests.review.stores import ODD_IDS

PROFILES = [{"customer": "a/b", "name": "Müller & Søn", "owner": "east"}, {"customer": "NA", "name": "Unbroken" * 8}]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    pipeline = demand_pipeline(tmp_path_factory.mktemp("reading"))
    unknown = {"customer": "lost", "status": "unknown", "reason": "Its feed is missing."}
    publish_forecasts(pipeline, [*ODD_IDS, *(f"c{n}" for n in range(50))], profiles=PROFILES, statuses=[unknown])
    return pipeline


@pytest.fixture
def site(server, pipeline):
    server.pipeline = pipeline
    return server


@pytest.mark.parametrize(
    "view", ["?day=2025-08-24", "customers", "customer?id=NA&day=2025-08-28", "accuracy", "health"]
)
def test_a_view_can_be_read_at_any_width_in_light_and_dark(site, page, view):
    assert_legible(site.open(page, view))


def test_a_keyboard_leads_from_the_list_to_an_earlier_forecast_and_its_numbers(site, page):
    site.open(page, "customers").get_by_label("Customer", exact=True).fill("muller")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Müller & Søn").press("Enter")
    expect(page.locator("h1")).to_contain_text("Müller & Søn")
    page.get_by_label("Origin").press("ArrowDown")
    expect(page.locator(".facts")).to_contain_text("From data through Sat 30 Aug 2025")
    expect(page.get_by_label("Origin")).to_be_focused()
    page.get_by_text("sales, bucket by bucket").press("Enter")
    expect(page.locator("tbody tr:visible").first).to_contain_text("Sun 31 Aug330285 to 375240 to 420300")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8").splitlines()))
    assert (len(rows), {(row["customer"], row["origin"]) for row in rows}) == (14, {("a/b", "2025-08-30")})


def test_a_fan_has_a_band_for_each_level_and_tells_its_numbers(site, page):
    chart = site.open(page, "customer?id=..%2Fx").locator("figure").first
    expect(chart.locator(".legend li")).to_have_text(["95% interval", "80% interval", "Expected", "Actual", "Forecast"])
    wide, narrow = (each.bounding_box() for each in chart.locator(".chart path.range").all())
    assert wide["y"] < narrow["y"] and wide["y"] + wide["height"] > narrow["y"] + narrow["height"]
    page.mouse.move(wide["x"] + wide["width"] - 3, wide["y"] + 5)
    expect(page.locator("#tip")).to_have_text("Sun 7 Sep Expected 440 80%: 420 to 500 95%: 320 to 560")


def test_the_next_page_keeps_the_metric_and_the_origin(site, page):
    site.open(page, "customers?day=2025-08-25").get_by_label("Metric").select_option("price")
    expect(page.locator(".facts")).to_contain_text("Mean of price, 26 Aug to 1 Sep 2025")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr").last).to_contain_text("000123Scoredlightgbm110100+10%")
    page.get_by_role("link", name="<b>x</b>").click()
    expect(page.locator(".facts")).to_contain_text("Mon 25 Aug 2025")


def test_the_report_has_an_earlier_origin_and_finds_what_it_does_not_list(pipeline, page, tmp_path):
    write_report(pipeline, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_role("link", name="Earlier forecast").click()
    expect(page.locator(".facts:visible")).to_contain_text("Sun 24 Aug 2025")
    page.get_by_role("navigation").get_by_role("link", name="Customers").click()
    expect(page.locator("tbody tr:visible")).to_have_count(50)
    page.get_by_label("Customer", exact=True).fill("SON")
    expect(page.locator("tbody tr:visible")).to_contain_text(["Müller & Søn"])
    page.get_by_label("Customer", exact=True).fill("c49")
    page.get_by_role("link", name="c49").click()
    page.get_by_role("link", name="Earlier forecast").click()
    expect(page.locator("aside:visible").first).to_contain_text("7 of 7")
    assert page.problems == []

"""What the pages and the report let a reader find, and whether it can be read."""

import csv
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.anomaly.review import report
from offkilter.buckets import day_start, days_between
from offkilter.review.report import write_report
from offkilter.store import Store
from offkilter.store.timings import record_timing
from tests.review.browser import PHONE
from tests.review.legibility import assert_legible
from tests.review.stores import LAST_DAY, ZONE, incident, orders_pipeline, publish, publish_fleet

DAYS = days_between(LAST_DAY - timedelta(days=3), LAST_DAY)
PROFILES = [
    {"customer": "c0", "name": "Harbor Supply", "owner": "east"},
    {"customer": "c1", "name": "Harbor Supply", "holidays": "IE"},
    {"customer": "c2", "name": "Müller & Søn"},
    {"customer": "c3", "name": "Unbroken" * 8},
]
VIEWS = ["?days=7", "incidents/long", "incidents/fleet", "incidents/a", "customers", "customer?id=c0", "health"]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    pipeline = orders_pipeline(tmp_path_factory.mktemp("reading"), calendar={"dates": [DAYS[2]]})
    customers = [f"c{number}" for number in range(60)]
    incidents = [
        *(incident("long", "c0", day, surprise=20.0 - abs(age - 1)) for age, day in enumerate(DAYS)),
        incident("a", "c1", surprise=12.0),
        incident("fleet", None, kind="drop", surprise=9.0),
        incident("m1", "c2", parent="fleet", kind="silence", surprise=8.0),
        incident("m2", "c3", parent="fleet", kind="drop"),
    ]
    breakdown = [
        {"customer": "c1", "dimension": "product", "day": day, "time": time, "value": "valves", "events": 1}
        for day in DAYS
        for time in [day_start(day, ZONE) + timedelta(hours=9)]
    ]
    publish_fleet(pipeline, customers, 30, incidents, profiles=PROFILES, breakdown=breakdown)
    statuses = [
        {"customer": each, "day": LAST_DAY, "status": "scored", "surprise": float(rank)}
        for rank, each in enumerate(customers[:-1])
    ]
    unknown = {"customer": customers[-1], "day": LAST_DAY, "status": "unknown", "reason": "Its feed is missing."}
    gap = {"customer": "c1", "day": DAYS[1], "reason": "Most of its amounts can not be read. " * 4}
    publish(pipeline, customers=[*statuses, unknown], unknown=[gap])
    store = Store.of(pipeline)
    record_verdict(store, "m1", "real", "ann")
    record_verdict(store, "a", "false_alarm", "ann")
    record_verdict(store, "long", "mute", "ann", LAST_DAY)
    for stage in ("features", "train", "evaluate", "score", "publish", "cluster"):
        record_timing(store, "run", LAST_DAY, stage, "success", 100)
    return pipeline


@pytest.fixture
def site(server, pipeline):
    server.pipeline = pipeline
    return server


@pytest.fixture(scope="module")
def report_file(pipeline, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(pipeline, path)
    return path.as_uri()


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    return list(csv.DictReader(download.value.path().read_text(encoding="utf-8").splitlines()))


def filter_by(page, label, value):
    field = page.get_by_label(label, exact=True).filter(visible=True)
    if label == "Customer":
        field.fill(value), field.press("Enter")
    else:
        field.select_option(value)


FINDS_A_MEMBER = [("Kind", "silence"), ("Verdict", "real"), ("Customer", "muller"), ("Customer", "SON")]


@pytest.mark.parametrize(("label", "value"), FINDS_A_MEMBER)
def test_a_filter_and_its_csv_find_a_member_of_a_fleet_incident(site, page, label, value):
    filter_by(site.open(page), label, value)
    expect(page.locator(".card h2 a")).to_have_text(["Müller & Søn"])
    assert [(row["id"], row["parent"]) for row in downloaded(page)] == [("m1", "fleet")]


@pytest.mark.parametrize(("label", "value"), FINDS_A_MEMBER)
def test_the_report_finds_a_member_of_a_fleet_incident(report_file, page, label, value):
    page.goto(report_file)
    expect(page.locator(".card:visible")).to_have_count(3)
    filter_by(page, label, value)
    expect(page.locator(".card:visible h2 a")).to_have_text(["Müller & Søn"])
    page.locator(".card:visible h2 a").click()
    expect(page.locator("h1:visible")).to_contain_text("Müller & Søn")


def test_the_report_finds_a_customer_that_it_does_not_list(report_file, page):
    page.goto(f"{report_file}#customers")
    expect(page.locator("tbody tr:visible")).to_have_count(50)
    filter_by(page, "Customer", " MULLER ")
    expect(page.locator("tbody tr:visible")).to_contain_text(["Müller & Søn"])
    filter_by(page, "Customer", "")
    expect(page.locator("tbody tr:visible")).to_have_count(50)


def test_the_report_finds_incidents_past_its_pages_and_says_what_it_has_no_room_for(
    pipeline, page, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "MOST_INCIDENTS", 1)
    monkeypatch.setattr(report, "MOST_SEARCHED", 4)
    write_report(pipeline, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    filter_by(page, "Customer", "unbroken")
    expect(page.locator(".card:visible h2")).to_contain_text(["Unbroken"])
    expect(page.get_by_text("no room for the 3 least surprising rows")).to_be_visible()


def test_an_incident_opens_on_the_day_that_was_clicked(site, report_file, page):
    site.open(page, f"?day={DAYS[2]}").keyboard.press("o")
    expect(page.locator(".lead")).to_contain_text("Sun 30 Mar 2025, day 3 of 4")
    expect(page.locator(".lead .sentence")).to_contain_text("Sun 09:00")
    assert page.get_by_role("link", name="Copy link").get_attribute("href").endswith(f"?day={DAYS[2]}")
    page.get_by_role("link", name="Sat 29 Mar 2025").click()
    expect(page.get_by_role("link", name="Incidents of Sat 29 Mar 2025")).to_be_visible()

    page.goto(report_file)
    filter_by(page, "Day", str(DAYS[2]))
    page.locator(".card:visible h2 a").click()
    expect(page.locator(".lead:visible .sentence")).to_contain_text("Sun 09:00")


def test_a_link_without_a_day_shows_the_day_that_was_announced(site, page):
    expect(site.open(page, "incidents/long").locator(".lead")).to_contain_text("Fri 28 Mar 2025, day 1 of 4")


def test_an_incident_is_shaded_only_in_its_own_hours(site, page):
    expect(site.open(page, "incidents/long").locator("figure").first.locator("rect.incident")).to_have_count(4)


def test_an_incidents_table_and_csv_row_cover_all_its_days(site, page):
    site.open(page, "incidents/long").get_by_text("bucket by bucket").click()
    rows = page.locator(".figures tbody tr")
    expect(rows).to_have_count(3 * 24 + 3)
    expect(rows.last).to_contain_text("Mon 31 Mar 11:00")
    [row] = downloaded(site.open(page, "?customer=c0"))
    assert (row["start"], row["end"], row["days"]) == ("2025-03-28T14:00:00Z", "2025-03-31T17:00:00Z", "4")
    assert (float(row["actual"]), row["description"].count("412 orders")) == (4 * 412, 4)


def test_customers_with_one_name_show_their_ids(site, page):
    titles = ["Harbor Supply (c0)", "Harbor Supply (c1)", "2 customers at once"]
    expect(site.open(page).locator(".card h2 a")).to_have_text(titles)


@pytest.mark.parametrize(("customer", "holidays"), [("c0", 1), ("c1", 2)])
def test_a_customers_holidays_are_marked(site, page, customer, holidays):
    history = site.open(page, f"customer?id={customer}").locator("figure").first
    expect(history.locator("rect.holiday")).to_have_count(holidays)
    expect(history.locator(".legend")).to_contain_text("Holiday")
    box = history.locator("rect.holiday").last.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 5)
    expect(page.locator("#tip")).to_contain_text("Sun 30 Mar 2025, a holiday")


def test_a_customer_whose_data_is_missing_is_called_unknown(site, page):
    site.open(page).locator(".banner").get_by_role("link", name="1 customer").click()
    expect(page.get_by_label("Status")).to_have_value("unknown")
    expect(page.locator("tbody tr")).to_contain_text(["Unknown Its feed is missing."])
    expect(site.open(page, "customers").locator("tbody tr").first).to_contain_text("Unknown")
    expect(site.open(page, "health").locator(".tile", has_text="Unknown").locator("b")).to_have_text("1")


@pytest.mark.parametrize("view", ["?customer=c1", "incidents/a", "customer?id=c1"])
def test_a_chart_has_a_gap_where_the_data_is_damaged_and_says_why(site, page, view):
    page.set_viewport_size(PHONE)
    chart = site.open(page, view).locator("figure").first
    assert chart.locator(".chart path.actual").get_attribute("d").count("M") == 2
    expect(chart.locator(".legend")).to_contain_text("Unknown")
    chart.locator("rect.unknown").hover(force=True)
    expect(page.locator("#tip")).to_contain_text("Unknown. Most of its amounts can not be read.")
    expect(page.locator("#tip")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_can_be_read_at_any_width_in_light_and_dark(site, page, view):
    assert_legible(site.open(page, view))

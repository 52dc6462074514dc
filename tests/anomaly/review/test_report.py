from datetime import timedelta

import pytest
from playwright.sync_api import expect

from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.review.report import write_report
from offkilter.store import Store
from tests.review.stores import LAST_DAY, ODD_IDS, incident, orders_pipeline, publish_fleet


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    pipeline = orders_pipeline(folder)
    incidents = [
        incident("a", "<b>x</b>", surprise=9.0),
        incident("b", "../x", LAST_DAY - timedelta(days=2), kind="silence", surprise=8.0),
        incident("fleet", None),
        incident("m1", "東京", parent="fleet"),
        incident("m2", "NA", parent="fleet"),
    ]
    publish_fleet(pipeline, ODD_IDS, 9, incidents, profiles=[{"customer": "123", "name": "A long name " * 20}])
    record_verdict(Store.of(pipeline), "b", "real", "someone")
    write_report(pipeline, folder / "new folder" / "report.html")
    return (folder / "new folder" / "report.html").as_uri()


def test_every_view_is_reached_from_the_one_file(page, report):
    asked = set()
    page.on("request", lambda request: asked.add(request.url))
    page.goto(report)
    expect(page.locator(".card:visible h2 a")).to_have_text(["<b>x</b>", "../x", "2 customers at once"])
    page.keyboard.press("o")
    expect(page.locator("h1:visible")).to_contain_text("<b>x</b>")
    page.locator(".chart:visible").first.hover()
    expect(page.locator("#tip")).to_contain_text("expected")
    page.get_by_role("link", name="Customer's history").click()
    expect(page.get_by_role("heading", name="What it relies on")).to_have_count(2)
    expect(page.locator("nav [aria-current]")).to_have_text("Customers")
    page.get_by_role("link", name="Health").click()
    expect(page.get_by_role("heading", name="Alerts against the budget")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="Past incidents")).to_be_visible()
    assert page.evaluate("[...document.links].filter((a) => !document.getElementById(a.hash.slice(1))).length") == 0
    assert page.get_by_role("button", include_hidden=True).count() == 0
    assert (asked, page.problems) == ({report}, [])


@pytest.mark.parametrize(("label", "value"), [("Day", "2025-03-29"), ("Kind", "silence"), ("Verdict", "real")])
def test_incidents_are_filtered_in_the_page(page, report, label, value):
    page.goto(report)
    page.get_by_role("combobox", name=label).select_option(value)
    expect(page.locator(".card:visible h2 a")).to_have_text(["../x"])
    page.get_by_role("searchbox").fill("nobody")
    expect(page.get_by_role("heading", name="No incident matches")).to_be_visible()


def test_a_kind_is_not_taken_for_another_whose_name_holds_its_own(page, tmp_path):
    pipeline, kinds = orders_pipeline(tmp_path), ["drop", "price_drop"]
    publish_fleet(pipeline, kinds, 1, [incident(kind, kind, kind=kind) for kind in kinds])
    write_report(pipeline, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    for kind in kinds:
        page.get_by_role("combobox", name="Kind").select_option(kind)
        expect(page.locator(".card:visible h2 a")).to_have_text([kind])


def test_views_fit_a_small_laptop_in_light_and_dark(page, report):
    page.set_viewport_size({"width": 960, "height": 640})
    page.goto(report)
    overflowing = "boxes => boxes.filter((box) => box.scrollWidth > box.clientWidth).length"
    for view in page.eval_on_selector_all(".view", "views => views.map((view) => view.id)"):
        page.goto(f"{report}#{view}")
        assert page.eval_on_selector_all("html, .panel", overflowing) == 0, view
    for scheme, colour in (("light", "rgb(245, 246, 249)"), ("dark", "rgb(12, 18, 32)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)

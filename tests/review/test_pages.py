"""Kinds of pipeline that the pages have never heard of, through the real routes and in the report."""

import re

import httpx
import pyarrow as pa
import pytest

from offkilter.review.report import write_report
from offkilter.store.timings import record_timing
from tests.review.reading import text_of
from tests.review.stores import LAST_DAY, publish
from tests.review.toys import toy_pipeline


@pytest.fixture
def margins(site, tmp_path, monkeypatch):
    site.pipeline = toy_pipeline("margins", tmp_path, monkeypatch)
    publish(site.pipeline, margins=pa.table({"customer": ["<b>acme</b>", "bolt"], "margin": [0.4, 0.1]}))
    return site


def report_of(pipeline, folder):
    write_report(pipeline, folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    return re.findall(r'class="view" id="(.*?)"', page), text_of(page)


def test_a_kind_without_pages_has_health_and_a_report(site, tmp_path, monkeypatch):
    site.pipeline = toy_pipeline("plain", tmp_path, monkeypatch)
    assert "No results yet" in httpx.get(site.url).text
    publish(site.pipeline)
    record_timing(site.store, "run", LAST_DAY, "publish", "success", 12)
    anchors, report = report_of(site.pipeline, tmp_path)
    assert anchors == ["health"]
    for text in (text_of(httpx.get(site.url).text), text_of(httpx.get(f"{site.url}health").text), report):
        assert "31 Mar Published 12 s" in text and "No results yet" not in text
    assert httpx.get(f"{site.url}customers").status_code == 404


def test_a_kinds_own_page_is_served_and_is_in_the_navigation_and_the_report(margins, tmp_path):
    home = httpx.get(margins.url).text
    assert "<b>acme</b> 40% bolt 10%" in text_of(home)
    assert re.findall(r'href="/offkilter/orders/(\w*)" data-tab', home) == ["margins", "health"]
    assert "bolt" not in httpx.get(f"{margins.url}margins?least=0.2&other=1").text
    anchors, report = report_of(margins.pipeline, tmp_path)
    assert anchors == ["margins", "health"] and "bolt 10%" in report


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "margins?least=much", 400, "least: "),
        ("GET", "margins/", 307, ""),
        ("GET", "render", 404, "Not Found"),
        ("POST", "margins", 405, "Not Allowed"),
        ("POST", "incidents/a/verdict", 404, "Not Found"),
    ],
)
def test_only_what_a_kind_lists_is_served(margins, method, path, status, words):
    reply = httpx.request(method, margins.url + path, headers={"X-Requested-With": "offkilter", "Cookie": "user=ann"})
    assert reply.status_code == status and words in reply.text

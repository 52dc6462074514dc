"""The review page and notices in a real Airflow, over HTTP and in a browser."""

import re
from datetime import date
from pathlib import Path

import pytest
from playwright.sync_api import expect

from offkilter.anomaly.incidents.verdicts import current_verdicts, verdict_log
from offkilter.anomaly.review.pages import AnomalyPages
from offkilter.config import load_pipeline
from offkilter.sample import PLANTED, account_name
from offkilter.store import Store
from tests.airflow.review_site import client_of, site
from tests.airflow.server import eventually
from tests.review.browser import browser, page

__all__ = ["browser", "client_of", "page", "site"]  # fixtures

OURS = {"X-Requested-With": "offkilter"}
VERDICT = "/orders/incidents/i9/verdict"


@pytest.fixture(scope="module")
def routes():
    """Every (method, path) that the page serves, so that a new route is tested without anyone remembering to."""
    own = [*(("GET", path) for path in ("", *AnomalyPages.tabs)), *AnomalyPages.routes]
    return [("GET", "/"), *((method, f"/orders/{path.format(id='i9')}") for method, path in own)]


def statuses(client, routes):
    keys = {"headers": OURS, "json": {"verdict": "real"}, "params": {"id": "NA"}}
    return {(method, path): client.request(method, path, **keys).status_code for method, path in routes}


@pytest.fixture
def nothing_written(site):
    before = verdict_log(Store.of(site.orders))
    yield
    assert verdict_log(Store.of(site.orders)) == before


def test_someone_who_is_not_logged_in_gets_nothing(client_of, routes, nothing_written):
    assert set(statuses(client_of(None), routes).values()) == {401}


def test_a_reader_sees_everything_and_judges_nothing(client_of, routes, nothing_written):
    viewer = client_of("viewer")
    assert statuses(viewer, routes) == {route: 200 if route[0] == "GET" else 403 for route in routes}
    assert "False alarm <kbd" not in viewer.get("/orders/").text


def test_an_editor_judges_and_undoes_under_their_own_name(site, client_of):
    admin = client_of("admin")
    assert "by admin" in admin.post(VERDICT, headers=OURS, json={"verdict": "real", "user": "another"}).text
    assert 'data-verdict="open"' in admin.delete(VERDICT, headers=OURS).text


@pytest.mark.parametrize(
    "headers",
    [
        {},
        OURS | {"Sec-Fetch-Site": "cross-site"},
        OURS | {"Sec-Fetch-Site": "same-site"},
        OURS | {"Origin": "http://127.0.0.1:9"},
        OURS | {"Origin": "null"},
    ],
)
def test_a_write_that_another_site_could_have_caused_is_refused(client_of, headers, nothing_written):
    admin = client_of("admin")
    assert admin.post(VERDICT, headers=headers, json={"verdict": "real"}).status_code == 403
    assert admin.delete(VERDICT, headers=headers).status_code == 403


def test_only_airflow_may_frame_the_page(client_of):
    assert "frame-ancestors 'self'" in client_of("viewer").get("/orders/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nope/", 404, "no offkilter pipeline"),
        ("/offkilter_reaper/", 404, "no offkilter pipeline"),
        ("/orders/incidents/nope", 404, "no such incident"),
        ("/orders/customer?id=<b>nope</b>", 404, "&lt;b&gt;nope"),
        ("/orders/?day=yesterday", 400, "day: "),
        ("/orders/?day=0001-01-01", 400, "day: "),
        ("/orders/?day=&kind=&page=99", 200, "10 incidents"),
        ("/broken/", 200, "No results yet"),
    ],
)
def test_an_odd_address_gets_a_page_that_explains(client_of, path, status, words):
    reply = client_of("viewer").get(path)
    assert reply.status_code == status and re.search(words, reply.text)


@pytest.mark.parametrize(
    ("body", "words"),
    [({"verdict": "mute"}, "last day"), ({"verdict": "mute", "until": "soon"}, "until: "), ({}, "verdict: ")],
)
def test_a_bad_verdict_is_answered_in_words(client_of, body, words, nothing_written):
    reply = client_of("admin").post(VERDICT, headers=OURS, json=body)
    assert reply.status_code == 400 and words in reply.text


def current(pipeline):
    rows = current_verdicts(Store.of(pipeline)).to_pylist()
    return {row["customer"]: (row["verdict"], row["until"], row["user"]) for row in rows}


def messages(site, pipeline):
    mail = [message for _, message in site.mail.received if message["Subject"].startswith(pipeline)]
    return mail, [body for _, body in site.hook.received if body["pipeline"] == pipeline]


def test_a_morning_from_the_trigger_button_to_a_verdict(site, page):
    server, silent = site.server, account_name(PLANTED.index("silence"))
    server.log_in(page)
    page.goto(f"{server.url}/dags/payments")
    page.get_by_role("button", name="Trigger").first.click()
    page.get_by_role("dialog").get_by_role("region").get_by_role("textbox").fill("2025-06-17")
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    [run] = [each["dag_run_id"] for each in eventually(lambda: server.runs("payments"), "the run")]
    page.goto("about:blank")  # Airflow's own page polls, and would slow the run
    assert server.finish("payments", run) == "success", server.states("payments", run)

    [email], [posted] = messages(site, "payments")
    assert all(account_name(index) in email.get_body().get_content() for index in range(len(PLANTED)))
    assert [each["customer"] for each in posted["incidents"]] == [silent]
    links = server.call("GET", f"{server.run_path('payments', run)}/taskInstances/publish/links")["extra_links"]
    assert links["Review"] == "/offkilter/payments/?day=2025-06-17&days=1"
    assert f"Found {len(PLANTED)} incidents." in server.log("payments", run, "score")
    assert "no Spark job" in server.log("payments", run, "terminate_cluster")
    server.clear("payments", run, "publish", downstream=False)
    assert server.finish("payments", run) == "success"
    assert [each["extra"]["manifest"] for each in server.call("GET", "/assets/events")["asset_events"]] == [1]

    page.goto(server.url)
    page.get_by_role("link", name="Incidents").click()
    review = page.frame_locator("iframe")
    review.get_by_role("link", name="payments").click()
    review.get_by_role("link", name=silent).click()
    expect(review.locator(".lead .sentence")).to_have_text(posted["incidents"][0]["description"])
    page.keyboard.press("r")
    expect(review.locator(".verdict")).to_contain_text("by admin")
    assert current(load_pipeline(site.folder / "payments.yaml")) == {silent: ("real", None, "admin")}

    page.goto(posted["incidents"][0]["url"])
    expect(page.locator(".verdict .tag")).to_have_text("Real")
    kept = [path for folder in ("store", ".offkilter/airflow/logs") for path in (site.folder / folder).rglob("*")]
    assert not [path for path in kept if path.is_file() and site.secret.encode() in path.read_bytes()]


def test_a_failed_run_stays_red_and_sends_one_notice(site):
    run = site.server.trigger("broken", date="2025-06-17")
    assert site.server.finish("broken", run) == "failed"

    def dag_callback_ran():
        logs = (site.server.home / "logs" / "dag_processor").rglob("broken*.log")
        return any("dag callback" in log.read_text() for log in logs)

    eventually(dag_callback_ran, "the DAG's own callback", seconds=120)
    [email], [posted] = eventually(lambda: all(found := messages(site, "broken")) and found, "the notices")
    assert email["Subject"] == "broken: a run failed"
    assert posted["status"] == "failed" and re.match(r'check_source: .*no column "at"', posted["error"])
    health = site.server.api.get(f"{site.server.url}/offkilter/broken/health").text
    assert "no column &#34;at&#34;" in health and '/tasks/check_source" target="_top">Open its log' in health


def test_a_typo_in_the_pipeline_file_hides_no_result(site, client_of):
    file, admin = Path(site.orders.file), client_of("admin")
    text = file.read_text()
    assert "# metrics:" in site.server.call("GET", "/dagSources/orders")["content"]
    try:
        file.write_text(text.replace("metrics", "metrix"))
        eventually(lambda: site.server.call("GET", "/importErrors")["import_errors"], "the import error", 300, 2)
        page = admin.get("/orders/")
        assert (page.status_code, "metrix" in page.text, "/orders/incidents/i0" in page.text) == (200, True, True)
        assert "/offkilter/orders/" in admin.get("/").text
    finally:
        file.write_text(text)


def test_keys_judge_one_incident_after_another(site, page):
    site.server.log_in(page)
    page.goto(f"{site.server.url}/offkilter/orders/")
    page.get_by_role("searchbox").press_sequentially("rf")  # in a field, keys are text
    page.get_by_role("heading", level=1).click()
    page.keyboard.type("rfjnm")
    expect(page.locator("[data-open]")).to_have_text("6")
    assert current(site.orders) == {
        "000123": ("real", None, "admin"),
        "123": ("false_alarm", None, "admin"),
        "../x": ("new_normal", None, "admin"),
        "O'Neil": ("mute", date(2025, 4, 7), "admin"),
    }
    page.keyboard.press("z")
    expect(page.locator("[data-open]")).to_have_text("7")
    assert "O'Neil" not in current(site.orders)

    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox", name="Verdict").select_option("new_normal")
    expect(page.locator(".card h2 a")).to_have_text(["../x"])
    page.locator(".card h2 a").click()
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="False alarm").click()
    expect(page.locator(".verdict .tag")).to_have_text("False alarm")
    page.get_by_role("link", name="Customer's history").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("../x")

    page.go_back()
    page.context.clear_cookies()
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_have_text("Not saved. Log in to Airflow, then try again.")
    assert page.problems == []


def test_a_shared_link_leads_through_the_login_to_its_incident(site, page):
    page.goto(f"{site.server.url}/offkilter/orders/incidents/i5")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(site.server.password)
    page.locator("button[type=submit]").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("<b>x</b>")
    page.evaluate("localStorage.setItem('theme', 'dark')")  # as Airflow's own switch does
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 18, 32)")

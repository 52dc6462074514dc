"""`offkilter up`: a real scheduler, driven from a real browser."""

import shutil
import subprocess
import sys

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import offkilter
from offkilter.sample import write_sample
from offkilter_airflow.standalone.up import dag_files
from tests.airflow.server import airflow_up, eventually

_FOLLOWER = """\
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG("follower", schedule=[Asset("offkilter/payments")]) as dag:
    EmptyOperator(task_id="follow")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my pipelines")
    file = write_sample(folder, customers=4, days=45)
    (folder / "broken.yaml").write_text(file.read_text().replace("payments", "broken").replace("metrics", "metrix"))
    file.write_text(file.read_text() + "schedule: null\n")
    (folder / "follower.py").write_text(_FOLLOWER)
    return folder


@pytest.fixture(scope="module")
def airflow(folder):
    with airflow_up(folder) as server:
        yield server
        services = psutil.Process(server.process.pid).children(recursive=True)
    assert not psutil.wait_procs(services, timeout=30)[1]


def test_a_broken_pipeline_file_is_an_import_error_beside_working_dags(airflow):
    [error] = eventually(lambda: airflow.call("GET", "/importErrors")["import_errors"], "the import error")
    assert 'broken.yaml: unknown key "metrix". Did you mean "metrics"?' in error["stack_trace"]
    for dag in ("payments", "follower", "offkilter_reaper"):
        airflow.wait_for_dag(dag)


def test_it_listens_on_loopback_alone_and_asks_for_its_own_password(airflow):
    services = psutil.Process(airflow.process.pid).children(recursive=True)
    ours = {process.pid for process in services}
    listening = {each.laddr.ip for each in psutil.net_connections() if each.pid in ours and each.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert httpx.get(f"{airflow.url}/api/v2/dags").status_code == 401
    assert (airflow.home / "passwords.json").stat().st_mode & 0o077 == 0


def test_a_second_one_for_the_folder_is_refused(airflow, folder):
    done = subprocess.run([sys.executable, "-m", "offkilter", "up", folder], capture_output=True, text=True)
    assert (done.returncode, "already running" in done.stderr) == (1, True)


def test_the_form_starts_a_run_whose_results_another_dag_follows(airflow, folder):
    for dag in ("payments", "follower"):
        airflow.wait_for_dag(dag)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(180_000)
        airflow.log_in(page)
        page.goto(f"{airflow.url}/dags/payments")
        page.get_by_test_id("trigger-dag-button").click()
        page.locator("input[name=element_date]").fill("2025-06-17")
        page.locator("label:has(input[name=element_force])").click()
        expect(page.locator("input[name=element_force]")).to_be_checked()
        page.screenshot(path=folder / "form.png")
        page.get_by_test_id("trigger-dag-submit").click()
        [run] = eventually(lambda: airflow.runs("payments"), "the run", 120)
        page.goto("about:blank")  # its polling would slow the run
        assert run["conf"] == {"date": "2025-06-17", "force": True, "score_only": False}
        assert airflow.finish("payments", run["dag_run_id"]) == "success"
        page.goto(f"{airflow.url}/dags/payments/runs/{run['dag_run_id']}")
        expect(page.get_by_text("terminate_cluster").first).to_be_visible(timeout=180_000)
        page.wait_for_timeout(2000)
        page.screenshot(path=folder / "run.png")
        browser.close()
    assert list(airflow.states("payments", run["dag_run_id"]).values()) == ["success"] * 10
    assert "off_hours" in offkilter.read(folder / "payments.yaml", "incidents")["kind"].to_pylist()
    [event] = airflow.call("GET", "/assets/events")["asset_events"]
    assert event["extra"]["days"] == ["2025-06-17"]
    assert eventually(lambda: airflow.runs("follower"), "the follower")[0]["run_type"] == "asset_triggered"
    assert airflow.finish("follower", airflow.runs("follower")[0]["dag_run_id"]) == "success"
    assert airflow.call("GET", "/dags/follower")["relative_fileloc"] == "follower.py"


def test_each_pipeline_gets_one_dag_file_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes.yaml").write_text("todo: []")
    (tmp_path / "script.py").write_text("print('nothing to do with airflow or a dag')")
    with pytest.raises(offkilter.OffkilterError, match="has no pipeline files"):
        dag_files(tmp_path)
    for name in ("a.yaml", "data.yaml"):
        (tmp_path / name).write_text("kind: anomaly")
    (tmp_path / "own.py").write_text('from offkilter_airflow import build_dag\ndag = build_dag("data.yaml")')
    assert set(dag_files(tmp_path)) == {"own.py", "a.yaml.py", "offkilter_reaper.py"}

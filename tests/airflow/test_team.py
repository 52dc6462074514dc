"""The review page under the FAB auth manager, which teams use, and which gives permissions for single DAGs."""

import os
import subprocess

import httpx
import pytest

from offkilter.anomaly.incidents.verdicts import current_verdicts
from offkilter.store import Store
from offkilter_airflow.standalone.home import AIRFLOW, environment
from tests.airflow.server import eventually, free_port
from tests.review.stores import incident, orders_pipeline, publish_fleet

OURS = {"X-Requested-With": "offkilter"}
_SET_UP = """
from airflow.dag_processing.bundles.manager import DagBundlesManager
from airflow.dag_processing.dagbag import BundleDagBag, sync_bag_to_db
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

bundles = DagBundlesManager()
bundles.sync_bundles_to_db()
bundle = bundles.get_bundle("dags-folder")
sync_bag_to_db(BundleDagBag(bundle.path, bundle_path=bundle.path, bundle_name=bundle.name), bundle.name, None)
with get_application_builder() as builder:
    for user, actions in {"reader": ["can_read"], "analyst": ["can_read", "can_edit"]}.items():
        role = builder.sm.add_role(user)
        for action, resource in [("can_read", "Website"), *((each, "DAG:orders") for each in actions)]:
            builder.sm.add_permission_to_role(role, builder.sm.create_permission(action, resource))
        builder.sm.add_user(user, user, "Test", f"{user}@example.com", role, password=user)
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Gives a client for a user. Both users have rights to `orders`, and none to `refunds`."""
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    url, pipelines = f"http://127.0.0.1:{port}", [orders_pipeline(folder, name=name) for name in ("orders", "refunds")]
    (folder / "dags").mkdir()
    for pipeline in pipelines:
        publish_fleet(pipeline, ["acme"], 9, [incident("i0", "acme")])
        text = f"from offkilter_airflow import build_dag\ndag = build_dag({pipeline.file!r})\n"
        (folder / "dags" / f"{pipeline.name}.py").write_text(text)
    settings = environment(folder) | {
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__API__BASE_URL": url,
    }
    for command in ([*AIRFLOW, "db", "migrate"], [AIRFLOW[0], "-c", _SET_UP]):
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

    def log_in(user):
        try:
            return httpx.post(f"{url}/auth/token", json={"username": user, "password": user}, timeout=120)
        except httpx.ConnectError:
            assert server.poll() is None, (folder / "server.log").read_text()

    def client(user):
        token = eventually(lambda: log_in(user), "the API server").raise_for_status().json()["access_token"]
        return httpx.Client(base_url=f"{url}/offkilter", cookies={"_token": token}, headers=OURS, timeout=120)

    client.stores = [Store.of(pipeline) for pipeline in pipelines]
    with (folder / "server.log").open("wb") as log:
        command = [*AIRFLOW, "api-server", "--host", "127.0.0.1", "--port", str(port)]
        server = subprocess.Popen(command, env=settings, stdout=log, stderr=log, start_new_session=True)
    yield client
    os.killpg(server.pid, 9)
    server.wait()


@pytest.mark.parametrize(("user", "judging"), [("reader", 403), ("analyst", 200)])
def test_a_right_to_one_dag_reaches_that_pipeline_alone(team, user, judging):
    client, verdict = team(user), {"verdict": "real"}
    home = client.get("/", follow_redirects=True)
    assert (home.status_code, home.url.path, "refunds" in home.text) == (200, "/offkilter/orders/", False)
    assert ("False alarm <kbd" in home.text) == (judging == 200)
    for path in ("", "incidents.csv", "incidents/i0", "customers", "customer?id=acme", "health"):
        assert [client.get(f"/{name}/{path}").status_code for name in ("orders", "refunds")] == [200, 403]
    assert client.get("/refunds/", params={"dag_id": "orders"}).status_code == 403
    answers = [client.post(f"/{name}/incidents/i0/verdict", json=verdict) for name in ("orders", "refunds")]
    assert [each.status_code for each in answers] == [judging, 403]
    judges = [current_verdicts(store)["user"].to_pylist() for store in team.stores]
    assert (user in judges[0], judges[1]) == (judging == 200, [])

"""One real Airflow for all tests of the review page."""

import json
from types import SimpleNamespace

import httpx
import pytest
import yaml

from offkilter.sample import write_sample
from tests.airflow.server import airflow_up
from tests.notify.receivers import mail_server, web_server
from tests.pipelines import write_pipeline
from tests.review.stores import ODD_IDS, incident, orders_pipeline, publish_fleet

SECRET = "s3cr3t-path"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`orders` has results. `payments` has data, and `broken` a file that lacks a column. Both notify."""
    folder = tmp_path_factory.mktemp("review")
    orders = orders_pipeline(folder, schedule=None)
    incidents = [incident(f"i{rank}", id, surprise=20.0 - rank) for rank, id in enumerate(ODD_IDS)]
    publish_fleet(orders, ODD_IDS, 9, incidents)

    routes = [{"connection": "mail", "to": "team@example.com"}, {"connection": "hook", "where": "kind = 'silence'"}]
    sample = write_sample(folder, customers=5, days=42)
    sample.write_text(yaml.safe_dump(yaml.safe_load(sample.read_text()) | {"schedule": None, "notify": routes}))
    (folder / "wrong.csv").write_text("account,when\nacme,2025-06-17 09:00:00\n")
    write_pipeline(folder, {"path": "wrong.csv"}, name="broken", schedule=None, notify=routes)

    with mail_server() as mail, web_server() as hook:
        settings = {
            "AIRFLOW_CONN_MAIL": mail.connection,
            "AIRFLOW_CONN_HOOK": f"{hook.url}/{SECRET}",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer",
        }
        with airflow_up(folder, settings) as server:
            for dag in ("orders", "payments", "broken"):
                server.wait_for_dag(dag)
            yield SimpleNamespace(server=server, folder=folder, orders=orders, mail=mail, hook=hook, secret=SECRET)


@pytest.fixture
def client_of(site):
    """Gives a client that holds a user's login cookie, as a browser does. None is nobody."""

    def client(user):
        cookies = {}
        if user:
            login = {"username": user, "password": json.loads((site.server.home / "passwords.json").read_text())[user]}
            cookies["_token"] = httpx.post(f"{site.server.url}/auth/token", json=login, timeout=120).json()[
                "access_token"
            ]
        return httpx.Client(base_url=f"{site.server.url}/offkilter", cookies=cookies, timeout=120)

    return client

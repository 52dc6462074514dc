"""The real routes on a server of their own, which a test can slow down or break. A cookie stands in for the login."""

import asyncio
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse

from offkilter.anomaly.incidents.verdicts import current_verdicts
from offkilter.config import Pipeline
from offkilter.review.pages import pages_of
from offkilter.store import Store
from tests.airflow.server import eventually, free_port
from tests.review.stores import orders_pipeline


@dataclass
class Site:
    url: str
    pipeline: Pipeline | None = None
    holding: bool = False  # writes wait while this is set
    broken: set[str] = field(default_factory=set)  # incidents whose writes get a proxy's error page

    @property
    def store(self):
        return Store.of(self.pipeline)

    @property
    def verdicts(self):
        return {row["incident"]: row["verdict"] for row in current_verdicts(self.store).to_pylist()}

    @contextmanager
    def slow(self):
        self.holding = True
        try:
            yield
        finally:
            self.holding = False

    def open(self, page, path="", user="ann"):
        page.context.add_cookies([{"name": "user", "value": user, "url": self.url}])
        page.goto(f"{self.url}{path}")
        return page


@contextmanager
def serving():
    from offkilter_airflow.review import routes

    port, app = free_port(), FastAPI()
    site = Site(f"http://127.0.0.1:{port}/offkilter/orders/")
    app.mount("/offkilter", routes.app)

    @app.middleware("http")
    async def disturb(request, answer):
        if request.method != "GET":
            while site.holding:
                await asyncio.sleep(0.01)
            if request.url.path.split("/")[-2] in site.broken:
                return HTMLResponse("<h1>Bad gateway</h1>", 502)
        return await answer(request)

    def user_of(request: Request):
        return SimpleNamespace(get_name=lambda: request.cookies["user"])

    @contextmanager
    def open_pages(dag_id, root, **fields):
        yield pages_of(site.pipeline, root, **fields)

    permissions = {each.dependency: lambda: None for each in (routes.CAN_READ, routes.CAN_EDIT)}
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes.app, "dependency_overrides", permissions | {routes.get_user: user_of})
        patch.setattr(routes, "open_pages", open_pages)
        patch.setattr(routes, "readable_pipelines", lambda user: ["orders", "refunds"])
        patch.setattr(routes, "run_states", lambda dag_id: [])
        patch.setattr(routes, "may_edit", lambda user, dag_id: True)
        thread.start()
        try:
            eventually(lambda: server.started, "the server", seconds=60, every=0.05)
            yield site
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def server():
    with serving() as site:
        yield site


@pytest.fixture
def site(server, tmp_path):
    """Serves a pipeline that has published nothing yet."""
    server.pipeline, server.broken = orders_pipeline(tmp_path), set()
    return server

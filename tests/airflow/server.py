"""A real Airflow for tests: `offkilter up` on a folder, and its REST API."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import quote

import httpx

PATIENCE_SECONDS = 900


def eventually(check, what, seconds=PATIENCE_SECONDS, every=0.5):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(every)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Server:
    def __init__(self, url, password, home, process=None):
        self.url, self.password, self.home, self.process = url, password, home, process
        token = httpx.post(f"{url}/auth/token", json={"username": "admin", "password": password}, timeout=120)
        headers = {"Authorization": f"Bearer {token.raise_for_status().json()['access_token']}"}
        self.api = httpx.Client(base_url=f"{url}/api/v2", headers=headers, timeout=120)

    def call(self, method, path, **keys):
        reply = self.api.request(method, path, **keys)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def wait_for_dag(self, dag):
        eventually(lambda: self.api.get(f"/dags/{dag}").is_success, f"the DAG {dag}", every=1)

    def trigger(self, dag, logical_date=None, **conf):
        self.wait_for_dag(dag)
        return self.call("POST", f"/dags/{dag}/dagRuns", json={"logical_date": logical_date, "conf": conf})[
            "dag_run_id"
        ]

    def run_path(self, dag, run):
        return f"/dags/{dag}/dagRuns/{quote(run, safe='')}"

    def runs(self, dag):
        return self.call("GET", f"/dags/{dag}/dagRuns")["dag_runs"]

    def state(self, dag, run):
        return self.call("GET", self.run_path(dag, run))["state"]

    def finish(self, dag, run):
        eventually(lambda: self.state(dag, run) in {"success", "failed"}, f"the end of {dag}, {run}", every=1)
        return self.state(dag, run)

    def tasks(self, dag, run):
        found = self.call("GET", f"{self.run_path(dag, run)}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found}

    def states(self, dag, run):
        return {name: task["state"] for name, task in self.tasks(dag, run).items()}

    def wait_for_task(self, dag, run, task, state):
        def reached():
            over, states = self.state(dag, run) in {"success", "failed"}, self.states(dag, run)
            assert states[task] == state or not over, states
            return states[task] == state

        eventually(reached, f"{task} to be {state}", every=1)

    def clear(self, dag, run, task, *, downstream):
        chosen = {"dag_run_id": run, "task_ids": [task], "include_downstream": downstream}
        self.call("POST", f"/dags/{dag}/clearTaskInstances", json=chosen | {"dry_run": False, "only_failed": False})

    def log(self, dag, run, task):
        folder = self.home / "logs" / f"dag_id={dag}" / f"run_id={run}" / f"task_id={task}"
        return "".join(path.read_text() for path in sorted(folder.glob("*.log")))

    def log_in(self, page, user="admin"):
        page.goto(self.url)
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(json.loads((self.home / "passwords.json").read_text())[user])
        page.locator("button[type=submit]").click()
        page.wait_for_url(lambda url: "/auth/" not in url)


@contextmanager
def airflow_up(folder, env=None):
    port, home, said = free_port(), folder / ".offkilter" / "airflow", folder / "up.log"
    with said.open("wb") as sink:
        command = [sys.executable, "-m", "offkilter", "up", str(folder), "--port", str(port)]
        process = subprocess.Popen(command, env=os.environ | (env or {}), stdout=sink, stderr=sink)
    try:
        eventually(lambda: "Ctrl-C stops" in said.read_text() or process.poll() is not None, "Airflow to start")
        assert process.poll() is None, said.read_text()
        password = json.loads((home / "passwords.json").read_text())["admin"]
        server = Server(f"http://127.0.0.1:{port}", password, home, process)
        with server.api:
            yield server
    finally:
        process.terminate()
        process.wait(120)

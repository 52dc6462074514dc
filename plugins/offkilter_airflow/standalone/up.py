"""Airflow's four services for a folder of pipeline files, on loopback. Does not import Airflow."""

import fcntl
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from offkilter.dag_file import REAPER_FILE_TEXT
from offkilter.errors import OffkilterError
from offkilter.kinds import KINDS
from offkilter_airflow.standalone.home import AIRFLOW, environment, prepare_home
from offkilter_airflow.standalone.names import CLAIMS, require_distinct_names

USER = "admin"
_HOST = "127.0.0.1"
# Left to themselves, the scheduler and the triggerer serve task logs on every interface.
_SERVICES = {
    "api-server": (),
    "scheduler": ("--skip-serve-logs",),
    "triggerer": ("--skip-serve-logs",),
    "dag-processor": (),
}
_DEFAULTS = {
    "AIRFLOW__CORE__PARALLELISM": "4",  # waiting tasks are deferred, and each slot is a process
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "10",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
}
# Runs the user's file where it lies. It keeps its own `__file__`: Airflow drops a DAG whose file is outside its folder.
_WRAPPER = """\
# Airflow runs the DAG file {path!r} through this one.
import pathlib
import sys

sys.path.append({folder!r})
scope = {{"__name__": __name__, "__file__": {path!r}}}
exec(compile(pathlib.Path({path!r}).read_bytes(), {path!r}, "exec"), scope)
globals().update(scope, __file__=__file__)
"""
_START_SECONDS = 600
_STOP_SECONDS = 20


def dag_files(folder: Path) -> dict[str, str]:
    """What goes in the DAGs folder, by name. That is not `folder` itself, below which Airflow would run every file."""
    own = {path: path.read_text(errors="replace") for path in sorted(folder.glob("*.py"))}
    own = {path: text for path, text in own.items() if re.search(r"^(from|import) (offkilter_)?airflow\b", text, re.M)}
    texts = {path.name: _as_comments(path) + _WRAPPER.format(path=str(path), folder=str(folder)) for path in own}
    for path in _pipeline_files(folder):
        builders = [each for each, text in own.items() if re.search(rf"[\"'/]{re.escape(path.name)}[\"']", text)]
        for each in builders:
            texts[each.name] = _as_comments(path) + texts[each.name]
        if not builders:
            built = f"from offkilter_airflow import build_dag\n\ndag = build_dag({str(path)!r})\n"
            texts[f"{path.name}.py"] = _as_comments(path) + built
    if not any("build_dag" in text for text in (*texts.values(), *own.values())):
        raise OffkilterError(f"{folder} has no pipeline files. `offkilter init DATA` writes one.")
    if not any("build_reaper" in text for text in own.values()):
        texts["offkilter_reaper.py"] = REAPER_FILE_TEXT
    return texts


def _as_comments(path: Path) -> str:
    """A file as comments, for Airflow's Code tab. Python would obey a `coding:` in the first two lines."""
    lines = [path.name, "", *path.read_text("utf-8-sig", errors="replace").replace("\0", "").splitlines()]
    return "\n\n" + "".join(f"# {line}".rstrip() + "\n" for line in "\n".join(lines).splitlines()) + "\n"


def _pipeline_files(folder: Path) -> list[Path]:
    keys = rf"\b(source|metrics)\W?:|\bkind\W?:\W*({'|'.join(KINDS.addresses)})".encode()
    found = sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")])
    return [path for path in found if re.search(keys, path.read_bytes())]


@dataclass
class StandaloneAirflow:
    folder: Path
    port: int
    services: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        return self.folder / ".offkilter" / "airflow"

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    @property
    def password_file(self) -> Path:
        return self.home / "passwords.json"

    @property
    def password(self) -> str:
        return json.loads(self.password_file.read_text())[USER]

    def log(self, service: str) -> Path:
        return self.home / f"{service}.log"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Entered once the web server answers and the DAG files are being read."""
        dag_files(self.folder)
        require_distinct_names(_pipeline_files(self.folder))
        self.home.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._claim(stack)
            shutil.rmtree(self.home / "names", ignore_errors=True)
            with self.log("setup").open("wb") as log:
                prepare_home(self.home, log)
            self.refresh()
            stack.callback(self._stop)
            settings = self._environment()
            for name, arguments in _SERVICES.items():
                with self.log(name).open("wb") as log:
                    self.services[name] = subprocess.Popen(
                        [*AIRFLOW, name, *arguments],
                        env=settings,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
            deadline = time.monotonic() + _START_SECONDS
            while not self._is_healthy():
                if time.monotonic() > deadline:
                    raise OffkilterError(f"Airflow did not start in {_START_SECONDS} s. Its logs are in {self.home}.")
                time.sleep(1)
                self.refresh()
            yield

    def refresh(self) -> None:
        """Follow the folder's files as they come and go, and notice a service that has died."""
        for name, process in self.services.items():
            if process.poll() is not None:
                raise OffkilterError(f"Airflow's {name} has stopped. Its log is {self.log(name)}.")
        with suppress(OffkilterError, FileNotFoundError):  # an editor may be in the middle of saving
            wanted = dag_files(self.folder)
            for path in (self.home / "dags").glob("*.py"):
                if path.name not in wanted:
                    path.unlink()
            for name, text in wanted.items():
                path = self.home / "dags" / name
                if not path.exists() or path.read_text(encoding="utf-8") != text:
                    path.write_text(text, encoding="utf-8")

    def _claim(self, stack: ExitStack) -> None:
        try:
            fcntl.flock(stack.enter_context((self.home / "up.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OffkilterError(f"`offkilter up` is already running for {self.folder}.") from None
        try:
            socket.create_server((_HOST, self.port)).close()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise OffkilterError(f"Port {self.port} can not be used: {reason}. Choose another with --port.") from None

    def _environment(self) -> dict[str, str]:
        from cryptography.fernet import Fernet

        _secret_file(self.password_file, {USER: secrets.token_urlsafe(12)})
        # Made here, since four services that start together would each make up their own.
        fresh = {
            "AIRFLOW__CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "AIRFLOW__API__SECRET_KEY": secrets.token_urlsafe(32),
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
        }
        fixed = {
            "AIRFLOW__API__HOST": _HOST,
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.password_file),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "false",
            "AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK": "false",
            CLAIMS: str(self.home / "names"),
        }
        return _DEFAULTS | environment(self.home) | _secret_file(self.home / "keys.json", fresh) | fixed

    def _is_healthy(self) -> bool:
        try:
            health = httpx.get(f"{self.url}/api/v2/monitor/health", trust_env=False, timeout=30).json()
        except (httpx.HTTPError, ValueError):
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer", "dag_processor"))

    def _stop(self) -> None:
        for process in self.services.values():
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        try:
            for process in self.services.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for process in self.services.values():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _secret_file(path: Path, fresh: dict[str, str]) -> dict[str, str]:
    """What the file holds. It is written once, for its owner alone."""
    if not path.exists():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as sink:
            json.dump(fresh, sink)
    return json.loads(path.read_text())

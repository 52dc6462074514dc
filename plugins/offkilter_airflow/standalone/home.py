"""An Airflow home of offkilter's own, for `up` and for embedded runs. Does not import Airflow."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from offkilter.cache import cached
from offkilter.errors import OffkilterError
from offkilter_airflow.clusters.local.supervisor import OWNER

AIRFLOW = (sys.executable, "-P", "-m", "airflow")


def environment(home: Path) -> dict[str, str]:
    """The user's own, apart from whatever would lead to another Airflow's files or database."""
    foreign = (
        "AIRFLOW_CONFIG",
        "AIRFLOW__DATABASE__",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE",
        "_AIRFLOW_PROCESS_CONTEXT",
    )
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return inherited | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(home / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
        "NO_COLOR": "1",
        OWNER: str(os.getpid()),
    }


def prepare_home(home: Path, log: IO[bytes]) -> None:
    """Give the home a database of the installed Airflow's version."""
    (home / "dags").mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    installed, stamp = version("apache-airflow-core"), home / "airflow-version"
    if not (home / "airflow.db").exists():
        shutil.copyfile(
            cached(f"airflow-{installed}.db", lambda target: _empty_database(target, log)), home / "airflow.db"
        )
    elif not stamp.exists() or stamp.read_text() != installed:
        _migrate(home, log)
    stamp.write_text(installed)


def _empty_database(target: Path, log: IO[bytes]) -> None:
    with TemporaryDirectory() as folder:
        _migrate(Path(folder), log)
        with closing(sqlite3.connect(Path(folder, "airflow.db"))) as made, closing(sqlite3.connect(target)) as copy:
            made.backup(copy)


def _migrate(home: Path, log: IO[bytes]) -> None:
    if subprocess.run([*AIRFLOW, "db", "migrate"], env=environment(home), stdout=log, stderr=log).returncode:
        raise OffkilterError(f"Airflow could not set up its database. The details are in {log.name}.")

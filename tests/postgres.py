"""A real PostgreSQL on loopback, for a test session."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "s3cr3t/p@ss word"


@contextmanager
def running_postgres():
    """Gives its port."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def call(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--username=tester", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off -c TimeZone=Pacific/Kiritimati"
        call("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        try:
            yield port
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


@dataclass(frozen=True)
class Warehouse:
    port: int
    name: str

    def uri(self, password=PASSWORD):
        """As an Airflow connection."""
        return f"postgres://tester:{quote(password, safe='')}@127.0.0.1:{self.port}/{self.name}"

    def connect(self):
        import psycopg

        return psycopg.connect(self.uri(), autocommit=True, options="-c TimeZone=UTC")

    def run(self, statement, values=None):
        with self.connect() as session:
            cursor = session.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def copy(self, table, rows):
        """From a DataFrame."""
        with self.connect() as session, session.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as sink:
            sink.write(rows.to_csv(index=False, header=False))


@pytest.fixture(scope="session")
def postgres_port():
    with running_postgres() as port:
        yield port


@pytest.fixture
def warehouse(postgres_port, monkeypatch):
    """An empty database, which is the connection `warehouse`."""
    found = Warehouse(postgres_port, f"test_{uuid.uuid4().hex[:8]}")
    Warehouse(postgres_port, "postgres").run(f"CREATE DATABASE {found.name}")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", found.uri())
    return found

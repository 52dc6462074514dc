"""Fixtures for the conftest files of the tests that use the rehearsal."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from offkilter_airflow.aws import aws_client
from tests.deploy.account import default_account
from tests.rehearsal.emr import Emr
from tests.rehearsal.script import Script

_clients = {}


def _shared_client(*arguments, **config):
    """Making a client takes longer than all that a task does with it, and a run makes dozens."""
    key = str((arguments, config, [each for each in os.environ.items() if each[0].startswith("AWS_ENDPOINT")]))
    return _clients.get(key) or _clients.setdefault(key, aws_client(*arguments, **config))


@pytest.fixture(scope="session")
def emr_service():
    service = Emr()
    yield service
    service.close()


@pytest.fixture
def emr(emr_service, aws, monkeypatch):
    """An empty account, whose steps are scripted until a test sets another `runner`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL_EMR", emr_service.endpoint)
    default_account()
    emr_service.runner = Script()
    yield emr_service
    emr_service.reset()


@pytest.fixture(autouse=True)
def no_noted_jobs():
    """Tests share one Airflow, whose reaper would ask a later test's services about this one's jobs."""
    yield
    database = Path(os.environ["AIRFLOW_HOME"], "airflow.db")
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        connection.execute("DELETE FROM variable WHERE key LIKE 'offkilter_job_%'")


@pytest.fixture
def fast_polling(monkeypatch):
    shorten_waits(monkeypatch)


def shorten_waits(monkeypatch):
    """Shortens the waits of the operators that run in this process."""
    monkeypatch.setattr("offkilter_airflow.clusters.emr.api.LISTING_LAG_SECONDS", 2.0)
    monkeypatch.setattr("offkilter_airflow.clusters.emr.api.BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr("offkilter_airflow.clusters.emr.cluster.SPACING_SECONDS", 0.0)
    for module in ("aws", "clusters.emr.api", "clusters.aws.lookups"):
        monkeypatch.setattr(f"offkilter_airflow.{module}.aws_client", _shared_client)
    monkeypatch.setattr("offkilter_airflow.triggers.TICK_SECONDS", 0.1)

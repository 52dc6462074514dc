"""Fixtures for the conftest files of the tests that use the rehearsal."""

import pytest

from tests.rehearsal.emr import Emr
from tests.rehearsal.script import Script


@pytest.fixture(scope="session")
def emr_service():
    service = Emr()
    yield service
    service.close()


@pytest.fixture
def emr(emr_service, aws, monkeypatch):
    """An empty account, whose steps are scripted until a test sets another `runner`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL_EMR", emr_service.endpoint)
    emr_service.runner = Script()
    yield emr_service
    emr_service.reset()


@pytest.fixture
def hurried(monkeypatch):
    """Shortens the waits of the operators that run in this process."""
    monkeypatch.setattr("offkilter_airflow.clusters.emr.api.SETTLE_SECONDS", 2.0)
    monkeypatch.setattr("offkilter_airflow.clusters.emr.api.BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr("offkilter_airflow.clusters.emr.cluster.SPACING_SECONDS", 0.0)
    monkeypatch.setattr("offkilter_airflow.triggers.TICK_SECONDS", 0.1)

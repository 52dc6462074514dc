import pytest

from tests.series.history.source import Source
from tests.sources.tables.writers import Delta, Iceberg, Postgres


@pytest.fixture
def source(tmp_path, spark):
    return Source(tmp_path, spark)


@pytest.fixture(params=["delta", "iceberg", "postgres"])
def table(request, tmp_path):
    if request.param == "postgres":
        return Postgres(request.getfixturevalue("warehouse"), lookback="30d")
    return {"delta": Delta, "iceberg": Iceberg}[request.param](tmp_path / "lake", ["account"])


@pytest.fixture
def s3_for_tasks(spark, moto_endpoint, monkeypatch):
    monkeypatch.setitem(spark.sparkContext.environment, "AWS_ENDPOINT_URL", moto_endpoint)

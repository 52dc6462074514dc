"""Keeps every test on loopback, and shares one Spark session."""

import logging
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "AIRFLOW"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",  # nothing listens here; the `aws` fixture points it at moto
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",  # keeps Azure's chain from asking the metadata service
    AZURE_AUTHORITY_HOST="https://127.0.0.1:9",
    AIRFLOW_CONN_AWS_DEFAULT="aws://",
    AIRFLOW_HOME=tempfile.mkdtemp(prefix="airflow-"),
    AIRFLOW__CORE__LOAD_EXAMPLES="false",
    SPARK_LOCAL_IP="127.0.0.1",
    # Tests' jobs are too short to gain from the optimising compiler. Without it, the default code cache is too small.
    JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC",
)
pytest_plugins = ["tests.shop_fixtures", "tests.postgres", "tests.azurite"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def _prepare_airflow():
    """Before any test: the first to open a database that is not there would leave an empty one for the rest."""
    from offkilter_airflow.standalone.home import prepare_home

    home = Path(os.environ["AIRFLOW_HOME"])
    with (home / "migration.log").open("wb") as log:
        prepare_home(home, log)


_prepare_airflow()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from offkilter_spark.session import local_session

    logging.getLogger("py4j").setLevel(logging.WARNING)  # Airflow's import turns INFO on
    session = local_session("local[2]", {}, tmp_path_factory.mktemp("spark") / "spark.log")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def moto_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(moto_endpoint, monkeypatch):
    """Simulated AWS on loopback. Gives the address of an empty bucket."""
    import uuid

    import boto3

    from offkilter import files

    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    files.use_s3_client(None)
    bucket = f"test-{uuid.uuid4().hex[:8]}"
    boto3.client("s3").create_bucket(Bucket=bucket)
    yield f"s3://{bucket}"
    files.use_s3_client(None)

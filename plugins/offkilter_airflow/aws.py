"""boto3 clients from a pipeline's Airflow connection."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from offkilter import files
from offkilter.config import Pipeline
from offkilter.config.cluster import Cluster, EmrConfig
from offkilter.errors import OffkilterError

_KEEP_SECONDS = 300  # a long-lived process sees an edited connection after this long


def aws_client(service: str, connection: str, region: str | None, **config: Any) -> Any:
    # The provider takes longer to import than twenty DAGs take to build.
    from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook
    from botocore.config import Config
    from botocore.exceptions import NoRegionError

    hook = AwsBaseHook(aws_conn_id=connection, region_name=region, client_type=service)
    # The hook would go on with the machine's own credentials, which may be those of another account.
    if connection != hook.default_conn_name and not hook.conn_config:
        raise OffkilterError(
            f'cluster.connection: Airflow has no connection "{connection}". '
            f"Add it there, or set AIRFLOW_CONN_{connection.upper()}."
        )
    try:
        return hook.get_client_type(
            region_name=hook.conn_config.region_name, config=hook.config.merge(Config(**config))
        )
    except NoRegionError:
        raise OffkilterError(f'cluster.region: is required, since the connection "{connection}" has none.') from None


def use_connection(pipeline: Pipeline) -> None:
    """From now on this process reaches S3 through the pipeline's connection. For a task, which has its own process."""
    cluster = pipeline.cluster
    if isinstance(cluster, EmrConfig):
        files.use_s3_client(partial(aws_client, "s3", cluster.connection, cluster.region))
    else:
        files.use_s3_client(None)


def s3_client(cluster: Cluster) -> Any:
    """None for a local cluster, whose Spark job has only the machine's own credentials."""
    if not isinstance(cluster, EmrConfig):
        return None
    return _kept_s3_client(cluster.connection, cluster.region, time.monotonic() // _KEEP_SECONDS)


@lru_cache(maxsize=32)
def _kept_s3_client(connection: str, region: str | None, period: float) -> Any:
    return aws_client("s3", connection, region)


@contextmanager
def connected(cluster: Cluster) -> Iterator[None]:
    """As `use_connection`, for one thread of a process that serves many pipelines."""
    with files.through_s3_client(s3_client(cluster)):
        yield

"""The keys of `type: local`, and its checks for `doctor`."""

import platform
import re
import socket
from collections.abc import Iterator
from importlib import import_module
from typing import ClassVar, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from offkilter.archive import Archive
from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.java import require_java
from offkilter_airflow.clusters.base import Cluster, ClusterConfig, ClusterRun, DoctorCheck

_CONNECT_SECONDS = 5
_MASTER_PORT = 7077  # Spark's default


class LocalConfig(ClusterConfig):
    master: str = "local[*]"

    archive_in_store: ClassVar[bool] = False  # spark-submit serves it to the executors

    @model_validator(mode="after")
    def _can_ship_requirements(self) -> Self:
        if self.requirements and self.archive() is None:
            raise ValueError(f"requirements are not shipped to {self.master}. Install them beside offkilter.")
        return self

    def open(self, run: ClusterRun) -> Cluster:
        from offkilter_airflow.clusters.local.cluster import LocalCluster

        return LocalCluster(run)

    def archive(self) -> Archive | None:
        """The executors of a master such as local[4] run this very Python."""
        return None if re.fullmatch(r"local(\[.*\])?", self.master) else super().archive()

    def in_process_master(self) -> str | None:
        return self.master

    def checks(self, pipeline: Pipeline) -> Iterator[DoctorCheck]:
        yield "java", require_java
        yield "libraries", _libraries
        yield "master", lambda: _master(self.master)


def _libraries() -> str:
    try:
        return f"LightGBM {import_module('lightgbm').__version__} on Python {platform.python_version()}"
    except OSError as error:
        raise OffkilterError(f"LightGBM does not load: {error}. Install libgomp1, or on macOS libomp.") from None


def _master(master: str) -> str:
    if master.startswith("spark://"):
        address = urlsplit(master.partition(",")[0])
        try:
            socket.create_connection((address.hostname, address.port or _MASTER_PORT), _CONNECT_SECONDS).close()
        except OSError as error:
            raise OffkilterError(f"cluster.master: {master} does not answer: {error}.") from None
    return master

"""Where a run's Spark job goes. Operators know only the `Cluster` interface."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from offkilter.config import Pipeline
from offkilter.config.cluster import EmrConfig
from offkilter.errors import OffkilterError

if TYPE_CHECKING:
    from offkilter_airflow.clusters.base import Cluster, ClusterRun


def open_cluster(run: ClusterRun) -> Cluster:
    if isinstance(run.cluster, EmrConfig):
        from offkilter_airflow.clusters.emr.cluster import EmrCluster

        return EmrCluster(run, run.cluster)
    from offkilter_airflow.clusters.local.cluster import LocalCluster

    return LocalCluster(run, run.cluster)


def require_reachable_data(pipeline: Pipeline) -> None:
    if not isinstance(pipeline.cluster, EmrConfig):
        return
    # The pipeline's other files travel with the plan.
    for key, value in {"store": pipeline.store, "source.path": pipeline.source.address}.items():
        if not value.startswith("s3://"):
            name = Path(pipeline.file).name
            raise OffkilterError(f"{name}: {key}: an EMR cluster can not reach {value}. Give an s3:// address.")

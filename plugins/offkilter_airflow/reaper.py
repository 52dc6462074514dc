"""The DAG that ends the EMR clusters that a teardown missed."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, BaseOperator, CronTriggerTimetable

if TYPE_CHECKING:
    from airflow.sdk import Context

    from offkilter_airflow.clusters.emr.deployment import AwsAccount

log = logging.getLogger(__name__)

REAPER = "offkilter_reaper"
# A cluster made this long after the request in its tags is someone's clone. AWS refuses clocks that are further off.
_CLONED_AFTER = timedelta(minutes=20)

_ON_CALL = """\
Ends this Airflow's EMR clusters whose run is over, or that have passed `cluster.max_life`. Keep it switched on.

**If it fails**, a cluster may be running that nobody needs. The log names the connection and the cause.
For a connection that is gone for good, delete the `offkilter_deployment_...` Variable that names it.
"""


def build_reaper(**options: Any) -> DAG:
    """`options` go to Airflow's `DAG`."""
    settings: dict[str, Any] = {
        "description": "Ends EMR clusters that outlived their run",
        "doc_md": _ON_CALL,
        "schedule": CronTriggerTimetable("*/10 * * * *", timezone="UTC"),
        "catchup": False,
        "max_active_runs": 1,
        "is_paused_upon_creation": False,
    }
    with DAG(REAPER, **settings | options) as dag:
        ReapOperator(task_id="reap", execution_timeout=timedelta(minutes=30))
    return dag


class ReapOperator(BaseOperator):
    def execute(self, context: Context) -> None:
        from offkilter_airflow.clusters.emr.deployment import known_deployments

        def is_active(dag: str, run: str) -> bool:
            return context["ti"].get_dr_count(dag, run_ids=[run], states=["queued", "running"]) > 0

        deployments, problems = known_deployments(), []
        for account in sorted(set(deployments.values())):
            try:
                problems += reap(account, set(deployments), is_active)
            except Exception as error:  # one broken account must not shield the clusters of the others
                problems.append(f"{' in '.join(account)}: {error}")
        if problems:
            raise RuntimeError(" ".join(problems))


def reap(account: AwsAccount, deployments: set[str], is_active: Callable[[str, str], bool]) -> list[str]:
    """Returns what went wrong with single clusters."""
    from offkilter import files
    from offkilter.store import Store
    from offkilter_airflow.aws import aws_client
    from offkilter_airflow.clusters.base import record_cluster_time
    from offkilter_airflow.clusters.emr import requests
    from offkilter_airflow.clusters.emr.api import EmrApi, seconds_lived, tags_of
    from offkilter_airflow.clusters.emr.deployment import this_airflow

    api, problems = EmrApi(*account), []
    for cluster in api.live_clusters(lambda name: name.startswith(requests.NAME_PREFIX)):
        tags, lived = tags_of(cluster), seconds_lived(cluster)
        if tags.get(requests.DEPLOYMENT) not in deployments:
            continue
        try:
            created = cluster["Status"]["Timeline"]["CreationDateTime"].timestamp()
            if created - float(tags.get(requests.ASKED, created)) > _CLONED_AFTER.total_seconds():
                continue
            too_old = lived > int(tags[requests.MAX_LIFE])
            elsewhere = tags.get(requests.AIRFLOW, this_airflow()) != this_airflow()
            if not too_old and (elsewhere or is_active(tags[requests.DAG], tags[requests.RUN])):
                continue
            api.terminate([cluster["Id"]])
            why = "it passed cluster.max_life" if too_old else "its run is over"
            log.warning("Terminated %s of %s, %s: %s.", cluster["Id"], tags[requests.DAG], tags[requests.RUN], why)
            if len(tags[requests.STORE]) < requests.TAG_CHARACTERS:  # else the tag holds only a part of the address
                with files.through_s3_client(aws_client("s3", *account)):
                    record_cluster_time(Store(tags[requests.STORE]), tags[requests.RUN], None, cluster["Id"], lived)
        except Exception as error:
            problems.append(f"{cluster['Id']}: {error}")
    return problems

"""The DAG that ends the clusters that a teardown missed."""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, BaseOperator, Context, CronTriggerTimetable

from offkilter.config.cluster import CLUSTERS

REAPER = "offkilter_reaper"

_ON_CALL = """\
Ends this Airflow's clusters whose run is over, or that have passed `cluster.max_life`. Keep it switched on.

**If it fails**, a cluster may be running that nobody needs. The log names the connection and the cause.
For a connection that is gone for good, delete the `offkilter_deployment_...` Variable that names it.
"""


def build_reaper(**options: Any) -> DAG:
    """`options` go to Airflow's `DAG`."""
    settings: dict[str, Any] = {
        "description": "Ends clusters that outlived their run",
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
        def is_active(dag: str, run: str) -> bool:
            return context["ti"].get_dr_count(dag, run_ids=[run], states=["queued", "running"]) > 0

        problems = []
        for name in CLUSTERS.addresses:
            try:
                problems += CLUSTERS[name].reap(is_active)
            except Exception as error:  # one type's failure must not shield the clusters of the others
                self.log.exception("Could not look for clusters of type %s.", name)
                problems.append(f"{name}: {error}")
        if problems:
            raise RuntimeError(" ".join(problems))

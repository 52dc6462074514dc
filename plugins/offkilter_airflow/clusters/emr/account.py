"""What can be known of a new cluster before it is paid for. `doctor` and every run make the same checks."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from offkilter.errors import OffkilterError
from offkilter.run.folder import plan_uri
from offkilter.run.plan import load_plan
from offkilter.store.manifest import SourceFile
from offkilter_airflow.clusters.base import ClusterRun, DoctorWarning
from offkilter_airflow.clusters.emr import network, roles
from offkilter_airflow.clusters.emr.config import EmrConfig
from offkilter_airflow.clusters.emr.launch import Launch

log = logging.getLogger(__name__)

_OLDEST_RELEASE = 7  # the first with Spark 3.5, and with a glibc that the archive's libraries load on

# Each says what it found, or raises: an OffkilterError for a certain fault, a DoctorWarning for a doubt.
# None calls EMR, whose rate limit the whole account shares. RunJobFlow refuses a wrong release or type by itself.
LAUNCH_CHECKS: dict[str, Callable[[Launch], str]] = {
    "service role": roles.service_role,
    "instance profile": roles.instance_profile,
    "cleanup role": roles.cleanup_role,
    "spot role": roles.spot_role,
    "subnets": network.subnets,
    "security groups": network.security_groups,
    "network tags": network.tags,
    "route to S3": network.route_to_s3,
    "EMR endpoint": network.emr_endpoint,
    "idle timeout": network.idle_timeout,
    "own permissions": roles.own_permissions,
    "EMR's permissions": roles.service_permissions,
    "nodes' permissions": roles.node_permissions,
}


def require_recent_release(label: str) -> None:
    if (network.major_release(label) or _OLDEST_RELEASE) < _OLDEST_RELEASE:
        raise OffkilterError(f"cluster.release: {label} has no Spark 3.5 or later.")


def _planned_files(run: ClusterRun) -> list[Sequence[SourceFile]]:
    plan = load_plan(plan_uri(run.store, run.id))
    return [*(table.files for table in plan.covariates), plan.files]


def checked_request(run: ClusterRun, config: EmrConfig, deployment: str) -> dict[str, Any]:
    """For RunJobFlow. Raises an OffkilterError for what is certain to waste the cluster, and logs any doubt."""
    launch = Launch(run, config, deployment, lambda: _planned_files(run))
    passed = set()
    faults: list[str] = []
    doubts: dict[str, str] = {}  # each once, with the first check that raised it
    require_recent_release(launch.request["ReleaseLabel"])
    for name, check in LAUNCH_CHECKS.items():
        try:
            check(launch)
            passed.add(check)
        except OffkilterError as fault:
            faults.append(str(fault))
        except DoctorWarning as warning:
            doubts.setdefault(str(warning), name)
        except Exception as error:  # a check that can't be made is no reason to miss a run
            doubts.setdefault(f"Not checked: {error!r}", name)
    for doubt, name in doubts.items():
        log.warning("%s: %s", name, doubt)
    if faults:
        raise OffkilterError(f"No cluster was started. {' '.join(dict.fromkeys(faults))}")
    # Where the idle timeout may not work, only the end of its last step ends a cluster while Airflow is down.
    stays = {"KeepJobFlowAliveWhenNoSteps": network.idle_timeout in passed}
    return launch.request | {"Instances": launch.request["Instances"] | stays}

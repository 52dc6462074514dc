"""What `cluster:` comes to as RunJobFlow and AddJobFlowSteps requests."""

import time
from datetime import UTC, datetime
from typing import Any

from offkilter import archive
from offkilter.errors import OffkilterError
from offkilter.hashing import digest
from offkilter.run.folder import run_key
from offkilter_airflow.clusters.base import ClusterRun, SparkJob, conf_arguments
from offkilter_airflow.clusters.emr.config import EmrConfig
from offkilter_airflow.clusters.emr.deployment import this_airflow
from offkilter_airflow.clusters.emr.sizing import sized_settings

NAME_PREFIX = "offkilter/"
DEPLOYMENT, AIRFLOW, ASKED, DAG, RUN, STORE, MAX_LIFE = (
    f"offkilter:{key}" for key in ("deployment", "airflow", "asked", "dag", "run", "store", "max-life")
)
MANAGED_POLICIES_TAG = "for-use-with-amazon-emr-managed-policies"
TAG_CHARACTERS = 256
_STEP_CHARACTERS = 10_240


def cluster_name(run: ClusterRun) -> str:
    """Listings have names but no tags. The store tells apart deployments whose DAGs and runs are named alike."""
    return f"{NAME_PREFIX}{run.dag}/{run_key(run.id)}/{digest(run.shared_store)[:8]}"


def step_name(run: ClusterRun, job: SparkJob) -> str:
    return f"{NAME_PREFIX}{run.dag}/{run_key(run.id)}/{job.name}"


def cluster_request(run: ClusterRun, config: EmrConfig, deployment: str) -> dict[str, Any]:
    tags = {MANAGED_POLICIES_TAG: "true", **config.tags, DEPLOYMENT: deployment, DAG: run.dag, RUN: run.id}
    tags |= {STORE: run.store.root[:TAG_CHARACTERS], MAX_LIFE: str(round(config.lifetime_limit.total_seconds()))}
    tags |= {AIRFLOW: this_airflow(), ASKED: str(round(time.time()))}
    groups = config.security_groups
    instances = {
        "InstanceFleets": _fleets(config),
        "Ec2SubnetIds": config.subnets,
        "EmrManagedMasterSecurityGroup": groups.primary,
        "EmrManagedSlaveSecurityGroup": groups.workers,
        "ServiceAccessSecurityGroup": groups.service,
        "AdditionalMasterSecurityGroups": groups.additional,
        "AdditionalSlaveSecurityGroups": groups.additional,
    }
    if "InstanceGroups" in config.overrides.get("Instances", {}):  # EMR takes groups or fleets, and groups one subnet
        instances |= {"InstanceFleets": None, "Ec2SubnetIds": None, "Ec2SubnetId": next(iter(config.subnets), None)}
    request = {
        "Name": cluster_name(run),
        "ReleaseLabel": config.release,
        "Applications": [{"Name": "Spark"}],
        "LogUri": f"{run.shared_store}/_logs/{run.dag}/" if config.logs is True else config.logs,
        "Instances": _given(instances) | {"KeepJobFlowAliveWhenNoSteps": True, "TerminationProtected": False},
        "ManagedScalingPolicy": _scaling(config),
        "AutoTerminationPolicy": {"IdleTimeout": round(config.idle_timeout.total_seconds())},
        "ServiceRole": config.service_role,
        "JobFlowRole": config.instance_profile,
        "SecurityConfiguration": config.security_configuration,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    merged = _merged(_given(request), config.overrides)
    if config.task:
        merged["Configurations"] = _with_driver_on_core(merged.get("Configurations", []))
    return merged


# Core nodes are always on demand, so the driver never sits on a node that AWS can take back.
_DRIVER_ON_CORE: dict[str, Any] = {
    "Classification": "yarn-site",
    "Properties": {"yarn.node-labels.enabled": "true", "yarn.node-labels.am.default-node-label-expression": "CORE"},
}


def _with_driver_on_core(configurations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """EMR refuses a classification that comes twice."""
    theirs = next((each for each in configurations if each.get("Classification") == "yarn-site"), {})
    return [_merged(_DRIVER_ON_CORE, theirs), *(each for each in configurations if each is not theirs)]


def _fleets(config: EmrConfig) -> list[dict[str, Any]]:
    fleets = [_fleet("MASTER", config.primary_types, 1), _fleet("CORE", config.core_types, config.core.count)]
    if config.task and not config.task.spot:
        fleets.append(_fleet("TASK", config.task_types, config.task.count))
    elif config.task:
        fallback = {
            "TimeoutDurationMinutes": round(config.task.spot_wait.total_seconds() / 60),
            "TimeoutAction": "SWITCH_TO_ON_DEMAND",
            "AllocationStrategy": "price-capacity-optimized",
        }
        spot = {"TargetSpotCapacity": config.task.count, "LaunchSpecifications": {"SpotSpecification": fallback}}
        fleets.append(_fleet("TASK", config.task_types, 0) | spot)
    return fleets


def _fleet(role: str, types: list[str], on_demand: int) -> dict[str, Any]:
    return {
        "InstanceFleetType": role,
        "TargetOnDemandCapacity": on_demand,
        "InstanceTypeConfigs": [{"InstanceType": name, "WeightedCapacity": 1} for name in types],
    }


def _scaling(config: EmrConfig) -> dict[str, Any] | None:
    if config.max_nodes is None:
        return None
    limits = {
        "UnitType": "Instances" if "InstanceGroups" in config.overrides.get("Instances", {}) else "InstanceFleetUnits",
        "MinimumCapacityUnits": config.nodes,
        "MaximumCapacityUnits": config.max_nodes,
        "MaximumCoreCapacityUnits": config.core.count if config.task else config.max_nodes,
        "MaximumOnDemandCapacityUnits": config.core.count if config.task and config.task.spot else config.max_nodes,
    }
    return {"ComputeLimits": limits}


def _given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if value}


def _merged(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, anything else replaces, and null removes."""
    merged = dict(ours)
    for key, value in theirs.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both else value
    return {key: value for key, value in merged.items() if value is not None}


def step_request(run: ClusterRun, config: EmrConfig, job: SparkJob) -> dict[str, Any]:
    shipped = config.archive()
    settings = {
        "spark.pyspark.python": archive.PYTHON,
        "spark.yarn.maxAppAttempts": "1",  # Airflow does the retrying, and knows when it is of no use
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }
    words = ["spark-submit", "--master", "yarn", "--deploy-mode", "cluster", "--name", step_name(run, job)]
    words += conf_arguments(settings | sized_settings(config, barrier=run.barrier) | config.spark)
    words += ["--archives", f"{shipped.uri(run.shared_store)}#{archive.FOLDER}"]
    words += [shipped.script_uri(run.shared_store), *job.arguments(run)]
    if sum(map(len, words)) > _STEP_CHARACTERS:
        raise OffkilterError(
            f"cluster.spark: an EMR step holds {_STEP_CHARACTERS:,} characters, and these settings need more. "
            "Move some to a spark-defaults classification under cluster.overrides."
        )
    for word in words:
        if "{{" in word or "}}" in word:
            raise OffkilterError(f'cluster: YARN rewrites double braces, so "{word}" would not arrive as it is.')
    return {
        "Name": step_name(run, job),
        "ActionOnFailure": "CONTINUE",
        "HadoopJarStep": {"Jar": "command-runner.jar", "Args": words},
    }


def require_valid_step(run: ClusterRun, config: EmrConfig) -> None:
    """A step that EMR would refuse must come to light before there is a cluster to pay for."""
    step_request(run, config, SparkJob(name="0" * 8, plan="", cluster="", asked=datetime.now(UTC)))

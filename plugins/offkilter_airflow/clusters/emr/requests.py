"""What `cluster:` comes to as RunJobFlow and AddJobFlowSteps requests."""

import time
from typing import Any

from offkilter import archive
from offkilter.archive import Archive
from offkilter.config.cluster import EmrConfig
from offkilter.errors import OffkilterError
from offkilter.hashing import digest
from offkilter.run.plan import run_key
from offkilter_airflow.clusters.base import ClusterRun, SparkJob, conf_arguments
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


def cluster_request(run: ClusterRun, spec: EmrConfig, deployment: str) -> dict[str, Any]:
    tags = {MANAGED_POLICIES_TAG: "true", **spec.tags, DEPLOYMENT: deployment, DAG: run.dag, RUN: run.id}
    tags |= {STORE: run.store.root[:TAG_CHARACTERS], MAX_LIFE: str(round(spec.life.total_seconds()))}
    tags |= {AIRFLOW: this_airflow(), ASKED: str(round(time.time()))}
    groups = spec.security_groups
    instances = {
        "InstanceFleets": _fleets(spec),
        "Ec2SubnetIds": spec.subnets,
        "EmrManagedMasterSecurityGroup": groups.primary,
        "EmrManagedSlaveSecurityGroup": groups.workers,
        "ServiceAccessSecurityGroup": groups.service,
        "AdditionalMasterSecurityGroups": groups.additional,
        "AdditionalSlaveSecurityGroups": groups.additional,
    }
    if "InstanceGroups" in spec.overrides.get("Instances", {}):  # EMR takes groups or fleets, and groups one subnet
        instances |= {"InstanceFleets": None, "Ec2SubnetIds": None, "Ec2SubnetId": next(iter(spec.subnets), None)}
    request = {
        "Name": cluster_name(run),
        "ReleaseLabel": spec.release,
        "Applications": [{"Name": "Spark"}],
        "LogUri": f"{run.shared_store}/_logs/{run.dag}/" if spec.logs is True else spec.logs,
        "Instances": _given(instances) | {"KeepJobFlowAliveWhenNoSteps": True, "TerminationProtected": False},
        "Configurations": [_DRIVER_ON_CORE] if spec.task else None,
        "ManagedScalingPolicy": _scaling(spec),
        "AutoTerminationPolicy": {"IdleTimeout": round(spec.idle_timeout.total_seconds())},
        "ServiceRole": spec.service_role,
        "JobFlowRole": spec.instance_profile,
        "SecurityConfiguration": spec.security_configuration,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    merged = _merged(_given(request), spec.overrides)
    if spec.task and "Configurations" in spec.overrides:
        merged["Configurations"] = _with_driver_on_core(spec.overrides["Configurations"])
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


def _fleets(spec: EmrConfig) -> list[dict[str, Any]]:
    fleets = [_fleet("MASTER", spec.primary_types, 1), _fleet("CORE", spec.core_types, spec.core.count)]
    if spec.task and not spec.task.spot:
        fleets.append(_fleet("TASK", spec.task_types, spec.task.count))
    elif spec.task:
        fallback = {
            "TimeoutDurationMinutes": round(spec.task.spot_wait.total_seconds() / 60),
            "TimeoutAction": "SWITCH_TO_ON_DEMAND",
            "AllocationStrategy": "price-capacity-optimized",
        }
        spot = {"TargetSpotCapacity": spec.task.count, "LaunchSpecifications": {"SpotSpecification": fallback}}
        fleets.append(_fleet("TASK", spec.task_types, 0) | spot)
    return fleets


def _fleet(role: str, types: list[str], on_demand: int) -> dict[str, Any]:
    return {
        "InstanceFleetType": role,
        "TargetOnDemandCapacity": on_demand,
        "InstanceTypeConfigs": [{"InstanceType": name, "WeightedCapacity": 1} for name in types],
    }


def _scaling(spec: EmrConfig) -> dict[str, Any] | None:
    if spec.max_nodes is None:
        return None
    limits = {
        "UnitType": "Instances" if "InstanceGroups" in spec.overrides.get("Instances", {}) else "InstanceFleetUnits",
        "MinimumCapacityUnits": spec.nodes,
        "MaximumCapacityUnits": spec.max_nodes,
        "MaximumCoreCapacityUnits": spec.core.count if spec.task else spec.max_nodes,
        "MaximumOnDemandCapacityUnits": spec.core.count if spec.task and spec.task.spot else spec.max_nodes,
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


def step_request(run: ClusterRun, spec: EmrConfig, shipped: Archive, job: SparkJob) -> dict[str, Any]:
    settings = {
        "spark.pyspark.python": archive.PYTHON,
        "spark.yarn.maxAppAttempts": "1",  # Airflow does the retrying, and knows when it is of no use
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }
    words = ["spark-submit", "--master", "yarn", "--deploy-mode", "cluster", "--name", step_name(run, job)]
    words += conf_arguments(settings | sized_settings(spec, barrier=run.barrier) | spec.spark)
    words += ["--archives", f"{shipped.uri(run.shared_store)}#{archive.FOLDER}"]
    words += [shipped.script_uri(run.shared_store), *job.arguments(run, shipped)]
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

"""Checks of an AWS account that start nothing."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from botocore.validate import validate_parameters

from offkilter.archive import Archive
from offkilter.config import Pipeline
from offkilter.config.cluster import EmrConfig
from offkilter.errors import OffkilterError, did_you_mean
from offkilter_airflow.aws import aws_client
from offkilter_airflow.clusters.base import ClusterRun, SparkJob
from offkilter_airflow.clusters.emr import requests
from offkilter_airflow.clusters.emr.api import EmrApi, is_live

Check = tuple[str, Callable[[], str]]  # a name, and what says that all is well or raises

_OLDEST_SPARK = (3, 5)
PATIENCE_SECONDS = 10  # with an EMR that does not answer: someone is waiting at a terminal


class Advice(Exception):
    """Not certain to be a fault."""


def credentials(spec: EmrConfig) -> str:
    client = aws_client("sts", spec.connection, spec.region, retries={"total_max_attempts": 2}, connect_timeout=10)
    region = EmrApi(spec.connection, spec.region).client.meta.region_name
    return f"{client.get_caller_identity()['Arn']} in {region}"


def account_checks(pipeline: Pipeline, spec: EmrConfig) -> Iterator[Check]:
    run, api = ClusterRun.of(pipeline, "doctor"), EmrApi(spec.connection, spec.region, PATIENCE_SECONDS)
    client = cache(lambda service: aws_client(service, spec.connection, spec.region))
    yield "requests", lambda: _requests(api, run, spec)
    if spec.id:
        yield "cluster", lambda: _existing(api, spec.id or "")
        return
    yield "release", lambda: _release(api, spec.release)
    yield "instance types", lambda: _instance_types(api, spec)
    yield "service role", lambda: _service_role(client("iam"), spec.service_role)
    yield "instance profile", lambda: _instance_profile(client("iam"), spec.instance_profile)
    yield "subnets", lambda: _subnets(client("ec2"), spec)
    groups = spec.security_groups
    if named := [name for name in (groups.primary, groups.workers, groups.service, *groups.additional) if name]:
        yield "security groups", lambda: _security_groups(client("ec2"), named)
    if name := spec.security_configuration:
        yield "security configuration", lambda: api.call("describe_security_configuration", Name=name)["Name"]
    yield "reaper", lambda: _reaper(Path(pipeline.file).parent)


def _requests(api: EmrApi, run: ClusterRun, spec: EmrConfig) -> str:
    job = SparkJob(name="0" * 8, plan="", cluster="", asked=datetime.now(UTC))
    requests.step_request(run, spec, Archive(spec.python, spec.cpu), job)
    shape = api.client.meta.service_model.operation_model("RunJobFlow").input_shape
    validate_parameters(requests.cluster_request(run, spec, "doctor"), shape)
    return f"well formed, for Python {spec.python} on {spec.cpu}"


def _existing(api: EmrApi, cluster_id: str) -> str:
    cluster = api.describe(cluster_id)
    if not is_live(cluster):
        raise OffkilterError(f"cluster.id: {cluster_id} is {cluster['Status']['State']}.")
    return f"{cluster_id} is {cluster['Status']['State']}"


def _release(api: EmrApi, release: str) -> str:
    applications = api.call("describe_release_label", ReleaseLabel=release)["Applications"]
    spark = next((each["Version"] for each in applications if each["Name"] == "Spark"), "0.0")
    if tuple(int(number) for number in spark.split(".")[:2]) < _OLDEST_SPARK:
        raise OffkilterError(f"cluster.release: {release} has no Spark 3.5 or later.")
    return f"{release}, with Spark {spark}"


def _instance_types(api: EmrApi, spec: EmrConfig) -> str:
    listing = api.listing("list_supported_instance_types", "SupportedInstanceTypes", ReleaseLabel=spec.release)
    supported = [each["Type"] for each in listing]
    wanted = list(dict.fromkeys([*spec.primary_types, *spec.core_types, *spec.task_types]))
    for name in wanted:
        if name not in supported:
            raise OffkilterError(f"{spec.release} does not run on {name} here.{did_you_mean(name, supported)}")
    return ", ".join(wanted)


def _require_trust(role: dict[str, Any], service: str) -> str:
    if f"{service}.amazonaws.com" not in str(role["AssumeRolePolicyDocument"]):
        raise OffkilterError(f"{role['RoleName']} does not let {service}.amazonaws.com assume it.")
    return role["Arn"]


def _service_role(iam: Any, name: str) -> str:
    return _require_trust(iam.get_role(RoleName=name.rpartition("/")[2])["Role"], "elasticmapreduce")


def _instance_profile(iam: Any, name: str) -> str:
    roles = iam.get_instance_profile(InstanceProfileName=name.rpartition("/")[2])["InstanceProfile"]["Roles"]
    if not roles:
        raise OffkilterError(f"The instance profile {name} has no role.")
    return _require_trust(roles[0], "ec2")


def _subnets(ec2: Any, spec: EmrConfig) -> str:
    if not spec.subnets:
        raise Advice("None is given, so EMR will use the default VPC. Most accounts need cluster.subnets.")
    subnets = ec2.describe_subnets(SubnetIds=spec.subnets)["Subnets"]
    if len({subnet["VpcId"] for subnet in subnets}) > 1:
        raise OffkilterError("cluster.subnets: must all be in one VPC.")
    if max(subnet["AvailableIpAddressCount"] for subnet in subnets) <= (spec.max_nodes or spec.nodes):
        raise OffkilterError("cluster.subnets: none has an address free for each node.")
    _require_tag(subnets, "SubnetId")
    return ", ".join(f"{subnet['SubnetId']} in {subnet['AvailabilityZone']}" for subnet in subnets)


def _security_groups(ec2: Any, names: list[str]) -> str:
    _require_tag(ec2.describe_security_groups(GroupIds=list(dict.fromkeys(names)))["SecurityGroups"], "GroupId")
    return ", ".join(names)


def _require_tag(resources: list[dict[str, Any]], id_key: str) -> None:
    tag = {"Key": requests.MANAGED_POLICIES_TAG, "Value": "true"}
    if untagged := [each[id_key] for each in resources if tag not in each.get("Tags", [])]:
        raise Advice(f"EMR's managed service policy needs the tag {tag['Key']}=true on {', '.join(untagged)}.")


def _reaper(folder: Path) -> str:
    for path in folder.glob("*.py"):
        if b"build_reaper" in path.read_bytes():
            return path.name
    raise Advice("No DAG file here calls build_reaper(). `offkilter up` adds one; any other Airflow needs it.")

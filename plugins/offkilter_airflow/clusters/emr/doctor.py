"""Checks of an AWS account that start nothing."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from botocore.validate import validate_parameters

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError, did_you_mean
from offkilter_airflow.aws import aws_client
from offkilter_airflow.clusters.base import ClusterRun, DoctorCheck, DoctorWarning
from offkilter_airflow.clusters.emr import requests
from offkilter_airflow.clusters.emr.api import EmrApi, is_live
from offkilter_airflow.clusters.emr.config import EmrConfig

_OLDEST_SPARK = (3, 5)
RETRY_SECONDS = 10  # with an EMR that does not answer: someone is waiting at a terminal


def account_checks(pipeline: Pipeline, config: EmrConfig) -> Iterator[DoctorCheck]:
    yield "credentials", lambda: _credentials(config)
    run, api = ClusterRun.of(pipeline, "doctor"), EmrApi(config.connection, config.region, RETRY_SECONDS)
    client = cache(lambda service: aws_client(service, config.connection, config.region))
    yield "requests", lambda: _requests(api, run, config)
    if config.id:
        yield "cluster", lambda: _existing(api, config.id or "")
        return
    yield "release", lambda: _release(api, config.release)
    yield "instance types", lambda: _instance_types(api, config)
    yield "service role", lambda: _service_role(client("iam"), config.service_role)
    yield "instance profile", lambda: _instance_profile(client("iam"), config.instance_profile)
    yield "subnets", lambda: _subnets(client("ec2"), config)
    groups = config.security_groups
    if named := [name for name in (groups.primary, groups.workers, groups.service, *groups.additional) if name]:
        yield "security groups", lambda: _security_groups(client("ec2"), named)
    if name := config.security_configuration:
        yield "security configuration", lambda: api.call("describe_security_configuration", Name=name)["Name"]
    yield "reaper", lambda: _reaper(Path(pipeline.file).parent)


def _credentials(config: EmrConfig) -> str:
    client = aws_client("sts", config.connection, config.region, retries={"total_max_attempts": 2}, connect_timeout=10)
    region = EmrApi(config.connection, config.region).client.meta.region_name
    return f"{client.get_caller_identity()['Arn']} in {region}"


def _requests(api: EmrApi, run: ClusterRun, config: EmrConfig) -> str:
    requests.require_valid_step(run, config)
    shape = api.client.meta.service_model.operation_model("RunJobFlow").input_shape
    validate_parameters(requests.cluster_request(run, config, "doctor"), shape)
    return f"well formed, for Python {config.python} on {config.cpu}"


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


def _instance_types(api: EmrApi, config: EmrConfig) -> str:
    listing = api.listing("list_supported_instance_types", "SupportedInstanceTypes", ReleaseLabel=config.release)
    supported = [each["Type"] for each in listing]
    wanted = list(dict.fromkeys([*config.primary_types, *config.core_types, *config.task_types]))
    for name in wanted:
        if name not in supported:
            raise OffkilterError(f"{config.release} does not run on {name} here.{did_you_mean(name, supported)}")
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


def _subnets(ec2: Any, config: EmrConfig) -> str:
    if not config.subnets:
        raise DoctorWarning("None is given, so EMR will use the default VPC. Most accounts need cluster.subnets.")
    subnets = ec2.describe_subnets(SubnetIds=config.subnets)["Subnets"]
    if len({subnet["VpcId"] for subnet in subnets}) > 1:
        raise OffkilterError("cluster.subnets: must all be in one VPC.")
    if max(subnet["AvailableIpAddressCount"] for subnet in subnets) <= (config.max_nodes or config.nodes):
        raise OffkilterError("cluster.subnets: none has an address free for each node.")
    _require_tag(subnets, "SubnetId")
    return ", ".join(f"{subnet['SubnetId']} in {subnet['AvailabilityZone']}" for subnet in subnets)


def _security_groups(ec2: Any, names: list[str]) -> str:
    _require_tag(ec2.describe_security_groups(GroupIds=list(dict.fromkeys(names)))["SecurityGroups"], "GroupId")
    return ", ".join(names)


def _require_tag(resources: list[dict[str, Any]], id_key: str) -> None:
    tag = {"Key": requests.MANAGED_POLICIES_TAG, "Value": "true"}
    if untagged := [each[id_key] for each in resources if tag not in each.get("Tags", [])]:
        raise DoctorWarning(f"EMR's managed service policy needs the tag {tag['Key']}=true on {', '.join(untagged)}.")


def _reaper(folder: Path) -> str:
    for path in folder.glob("*.py"):
        if b"build_reaper" in path.read_bytes():
            return path.name
    raise DoctorWarning("No DAG file here calls build_reaper(). `offkilter up` adds one; any other Airflow needs it.")

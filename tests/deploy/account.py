"""What `doctor` looks for, made in moto."""

import json
import uuid

import boto3

_TAG = {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}


def ready_account():
    """Returns the keys of `cluster:` that name its parts."""
    iam, ec2, name = boto3.client("iam"), boto3.client("ec2"), uuid.uuid4().hex[:8]
    for service in ("elasticmapreduce", "ec2"):
        trust = {"Effect": "Allow", "Principal": {"Service": f"{service}.amazonaws.com"}, "Action": "sts:AssumeRole"}
        document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
        iam.create_role(RoleName=f"{service}-{name}", AssumeRolePolicyDocument=document)
    iam.create_instance_profile(InstanceProfileName=name)
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=f"ec2-{name}")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    group = ec2.create_security_group(GroupName=name, Description="nodes", VpcId=vpc)["GroupId"]
    ec2.create_tags(Resources=[subnet, group], Tags=[_TAG])
    return {
        "service_role": f"elasticmapreduce-{name}",
        "instance_profile": name,
        "subnets": subnet,
        "security_groups": {"additional": group},
        "security_configuration": "encrypted",
    }

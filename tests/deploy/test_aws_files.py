"""The IAM policy and the CloudFormation template."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from botocore.client import BaseClient

from offkilter.cli.commands.doctor import run_checks
from offkilter.config import load_pipeline
from offkilter_airflow.clusters.emr.reaper import reap_account
from tests.airflow.runs import pipeline_dag, run
from tests.deploy.account import ready_account
from tests.rehearsal.account import DAY, emr_pipeline

ROOT = Path(__file__).parents[2]
POLICY = json.loads((ROOT / "deploy/iam-policy.json").read_text())
TEMPLATE = ROOT / "deploy/cloudformation.yaml"
# The permissions of the calls that are not named after theirs.
_NEEDS = {
    "s3:HeadObject": {"s3:GetObject"},
    "s3:HeadBucket": {"s3:ListBucket"},
    "s3:ListObjectsV2": {"s3:ListBucket"},
    "s3:DeleteObjects": {"s3:DeleteObject"},
    "elasticmapreduce:RunJobFlow": {"elasticmapreduce:RunJobFlow", "elasticmapreduce:AddTags", "iam:PassRole"},
    "sts:GetCallerIdentity": set(),
}


def allowed(wanted):
    return {action for statement in POLICY["Statement"] if wanted(statement["Sid"]) for action in statement["Action"]}


@pytest.mark.usefixtures("fast_polling")
def test_the_policy_allows_exactly_the_calls_that_we_make(emr, aws, tmp_path, monkeypatch):
    file, used, call = emr_pipeline(tmp_path, aws, **ready_account()), set(), BaseClient._make_api_call

    def recorded(client, operation, parameters):
        if client is not emr.runner.s3:  # the nodes have a role of their own
            action = f"{client.meta.service_model.endpoint_prefix}:{operation}"
            used.update(_NEEDS.get(action, {action}))
        return call(client, operation, parameters)

    monkeypatch.setattr(BaseClient, "_make_api_call", recorded)
    dag = pipeline_dag(file)
    # A poll that is refused makes the first try cancel its step.
    emr.runner.hold("features")
    emr.mishaps["DescribeStep"].append("deny")
    assert run(dag, date=str(DAY)).state == "success"
    emr.add_cluster("offkilter/stray", next(iter(emr.clusters.values())).tags | {"offkilter:deployment": "ours"})
    assert (reap_account(("aws_default", "us-east-1"), {"ours"}, lambda *_: False), emr.live()) == ([], [])
    assert used == allowed(lambda sid: not sid.startswith("DoctorOnly"))

    list(run_checks(load_pipeline(file)))
    assert used == allowed(lambda sid: True)


def test_no_emr_call_in_the_source_is_left_out_of_the_policy():
    source = "".join(path.read_text() for path in (ROOT / "plugins").rglob("*.py"))
    called = {name.title().replace("_", "") for name in re.findall(r'\.(?:call|listing)\(\s*"(\w+)"', source)}
    assert {f"elasticmapreduce:{name}" for name in {*called, "AddTags"}} == {
        action for action in allowed(lambda sid: True) if action.startswith("elasticmapreduce:")
    }


def test_the_template_holds_that_policy():
    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("!Sub", lambda loader, node: node.value)
    for name in ("!GetAtt", "!Ref"):
        Loader.add_constructor(name, lambda loader, node: f"${{{node.value}}}")
    assert (
        yaml.load(TEMPLATE.read_text(), Loader)["Resources"]["AirflowPolicy"]["Properties"]["PolicyDocument"] == POLICY
    )


def test_the_template_passes_cfn_lint():
    done = subprocess.run([Path(sys.executable).with_name("cfn-lint"), TEMPLATE], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")

import subprocess
import sys

import pytest

from offkilter import files
from offkilter.cli.commands.doctor import run_checks
from offkilter.config import load_pipeline
from offkilter.dag_file import REAPER_FILE_TEXT
from tests.deploy.account import Account
from tests.pipelines import day_of_orders, write_pipeline, write_rows
from tests.rehearsal.account import DAY


def problems(file, verdicts=("note", "FAILED")):
    return {name: detail for verdict, name, detail in run_checks(load_pipeline(file)) if verdict in verdicts}


def test_a_ready_account_passes_and_is_left_as_it_was(emr, aws, tmp_path):
    account = Account(aws)
    file = account.pipeline(
        tmp_path, security_groups={"additional": account.group()}, security_configuration="encrypted"
    )
    assert list(problems(file)) == ["reaper"]
    (tmp_path / "reaper.py").write_text(REAPER_FILE_TEXT)
    before = list(files.walk(f"s3://{account.store}"))
    assert problems(file) == {}
    assert (list(files.walk(f"s3://{account.store}")), emr.clusters) == (before, {})


@pytest.mark.parametrize(
    ("wrong", "check", "message"),
    [
        ({"connection": "aws_prod"}, "credentials", "AIRFLOW_CONN_AWS_PROD"),
        ({"release": "emr-9.9"}, "release", "emr-9.9"),
        ({"core": {"types": "m7g.3xlarge"}}, "instance types", "does not run on m7g.3xlarge"),
        ({"service_role": "Nobody"}, "service role", "Nobody"),
        ({"instance_profile": "Nobody"}, "instance profile", "Nobody"),
        ({"subnets": "subnet-00000000"}, "subnets", "subnet-00000000"),
        ({"security_configuration": "plain"}, "security configuration", "plain"),
        ({"overrides": {"EbsRootVolume": 50}}, "requests", "EbsRootVolume"),
        ({"source": {"customer": "acount"}}, "data", 'Did you mean "account"?'),
    ],
)
def test_each_fault_is_named(emr, aws, tmp_path, wrong, check, message):
    found = problems(Account(aws).pipeline(tmp_path, **wrong), ["FAILED"])
    assert list(found) == [check]
    assert message in found[check]


def test_a_source_that_the_nodes_may_not_read_is_named(emr, aws, tmp_path):
    found = problems(Account(aws, SourcePrefix="other/").pipeline(tmp_path), ["FAILED"])
    assert list(found) == ["nodes' permissions"]
    assert "may not call s3:GetObject" in found["nodes' permissions"]


def test_covariates_that_the_nodes_may_not_read_or_that_lack_a_column_are_named(emr, aws, tmp_path):
    files.write(f"{aws}/plans/promo.csv", b"account,day,promo\na,2025-03-01,1\n")
    file, table = Account(aws).pipeline(tmp_path), f"path: '{aws}/plans', customer: account, time: day, columns: prom"
    file.write_text(f"{file.read_text()}covariates: [{{{table}}}]\n")
    found = problems(file, ["FAILED"])
    assert list(found) == ["nodes' permissions", "covariates"]
    assert "plans/promo.csv" in found["nodes' permissions"]
    assert 'Did you mean "promo"?' in found["covariates"]


def test_it_says_what_it_was_not_permitted_to_check(emr, aws, tmp_path, monkeypatch):
    account = Account(aws, AirflowRole="")
    account.act_as_airflow(emr, monkeypatch)
    file = account.pipeline(tmp_path)
    assert problems(file, ["FAILED"]) == {}
    assert f"may not call iam:SimulatePrincipalPolicy on {account.airflow_role}" in problems(file)["own permissions"]


def test_an_existing_cluster_needs_a_policy_of_its_own(emr, aws, tmp_path, monkeypatch):
    account = Account(aws)
    account.keys = {"id": emr.add_cluster("theirs").id}
    account.act_as_airflow(emr, monkeypatch)
    found = problems(account.pipeline(tmp_path))
    assert list(found) == ["own permissions"]
    assert "may not call elasticmapreduce:AddJobFlowSteps" in found["own permissions"]


def test_an_emr_that_does_not_answer_is_not_waited_for(emr, aws, tmp_path, monkeypatch):
    monkeypatch.setattr("offkilter_airflow.clusters.emr.doctor.RETRY_SECONDS", 0)
    file = Account(aws).pipeline(tmp_path)
    emr.mishaps["DescribeReleaseLabel"].append("error")
    assert "DescribeReleaseLabel" in problems(file)["release"]


def test_a_missing_bucket_is_named(emr, aws, tmp_path):
    file = write_pipeline(tmp_path, {"path": f"{aws}/data"}, store="s3://no-such-bucket", cluster="emr")
    assert "NoSuchBucket" in problems(file)["store"]


def test_the_command_fails_without_java(tmp_path, monkeypatch):
    write_rows(tmp_path, "day", day_of_orders(DAY, ["a"]))
    file = write_pipeline(tmp_path)
    assert problems(file) == {}
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    done = subprocess.run([sys.executable, "-m", "offkilter", "doctor", file], capture_output=True, text=True)
    assert done.returncode == 1
    assert [line.split()[:2] for line in done.stdout.splitlines() if not line.startswith("ok")] == [["FAILED", "java"]]


def test_a_misspelt_function_is_noted_and_sparks_own_are_not(tmp_path):
    write_rows(tmp_path, "day", day_of_orders(DAY, ["a"]))
    metrics = {"spend": "summ(amount)", "large": "count_if(tinyint(nvl(amount, 0)) > 5)", "odd": "sum(if(true, 1, 0))"}
    assert problems(write_pipeline(tmp_path, metrics=metrics)) == {
        "SQL": "metrics.spend: summ() is not a known function of Spark, so a run would probably fail. "
        'Did you mean "sum"?'
    }

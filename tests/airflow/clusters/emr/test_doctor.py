import subprocess
import sys

import pytest

from offkilter import files
from offkilter.cli.commands.doctor import run_checks
from offkilter.config import load_pipeline
from offkilter.dag_file import REAPER_FILE_TEXT
from tests.deploy.account import ready_account
from tests.pipelines import day_of_orders, write_pipeline, write_rows
from tests.rehearsal.account import DAY, emr_pipeline


def problems(file):
    return {name: detail for verdict, name, detail in run_checks(load_pipeline(file)) if verdict != "ok"}


def test_a_ready_account_passes_and_is_left_as_it_was(emr, aws, tmp_path):
    file = emr_pipeline(tmp_path, aws, **ready_account())
    assert list(problems(file)) == ["reaper"]
    (tmp_path / "reaper.py").write_text(REAPER_FILE_TEXT)
    before = list(files.walk(aws))
    assert problems(file) == {}
    assert (list(files.walk(aws)), emr.clusters) == (before, {})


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
    (tmp_path / "reaper.py").write_text(REAPER_FILE_TEXT)
    found = problems(emr_pipeline(tmp_path, aws, **ready_account() | wrong))
    assert list(found) == [check]
    assert message in found[check]


def test_an_emr_that_does_not_answer_is_not_waited_for(emr, aws, tmp_path, monkeypatch):
    monkeypatch.setattr("offkilter_airflow.clusters.emr.doctor.RETRY_SECONDS", 0)
    file = emr_pipeline(tmp_path, aws, **ready_account())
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
    assert [line.split()[:2] for line in done.stderr.splitlines() if not line.startswith("ok")] == [["FAILED", "java"]]

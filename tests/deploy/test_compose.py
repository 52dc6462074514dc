"""docker-compose.yml without Docker: its rules, and its services as plain processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from offkilter.archive import package_folder
from tests.deploy.services import COMPOSE, ROOT, check_the_sample_pipeline, fresh_checkout


def test_ports_are_on_loopback_and_every_secret_is_made_afresh(tmp_path):
    services = yaml.safe_load(COMPOSE)["services"].values()
    assert {port.partition(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    settings = [pair for service in services for pair in service.get("environment", {}).items()]
    assert all("${" in value for key, value in settings if re.search("PASSWORD|KEY|SECRET|CONN", key))
    one, other = fresh_checkout(tmp_path / "one"), fresh_checkout(tmp_path / "other")
    assert set(one) == set(re.findall(r"\$\{(\w+):\?", COMPOSE)) == set(re.findall(r"\$\{(\w+)", COMPOSE))
    assert [key for key in one if one[key] == other[key]] == ["USER_ID"]
    assert (tmp_path / "one/.env").stat().st_mode & 0o077 == 0


def test_the_image_copies_only_what_exists_and_is_let_in():
    let_in = [line[1:].rstrip("/") for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] == "!"]
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)
    assert {path.split("/")[0] for line in copies for path in line.split() if (ROOT / path).exists()} == set(let_in)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose, though no Docker engine")
def test_compose_accepts_the_file_only_with_its_secrets(tmp_path):
    fresh_checkout(tmp_path)
    assert subprocess.run(["docker-compose", "config", "-q"], cwd=tmp_path).returncode == 0
    (tmp_path / ".env").unlink()
    assert (
        "run docker/make-env"
        in subprocess.run(["docker-compose", "config"], cwd=tmp_path, capture_output=True, text=True).stderr
    )


@pytest.mark.slow
def test_its_services_run_the_pipeline_as_plain_processes(tmp_path):
    image = os.environ | {
        "PATH": f"{tmp_path}/docker:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(sys.path),
        "SPARK_HOME": str(package_folder("pyspark")),
        "TMPDIR": str(tmp_path),
    }

    def launch(service, settings):
        return service["command"], image | settings

    check_the_sample_pipeline(tmp_path, fresh_checkout(tmp_path), launch, home=tmp_path)
    assert len(list(tmp_path.glob("tmp.*/app-*"))) == 2  # each worker ran an executor

"""Builds docker/Dockerfile with buildah, on a base made from Debian's packages, and runs offkilter in the image."""

import csv
import json
import os
import re
import shutil
import ssl
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from offkilter.sample import PLANTED, account_name
from tests.deploy.services import COMPOSE, ROOT, check_the_sample_pipeline, fresh_checkout

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.getuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")),
        reason="needs root, buildah and mmdebstrap",
    ),
]

BUILD = yaml.safe_load(COMPOSE)["x-image"]["build"]
USER_ID = 1234  # not root, and not the Dockerfile's default
CERTIFICATES = "/etc/host-certificates.pem"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def from_host(*prefixes):
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def flags(option, settings):
    return [f"{option}={name}={value}" for name, value in settings.items()]


def package_index_settings():
    """How this machine reaches PyPI, as variables for pip and uv. buildah passes proxies on by itself."""
    pip = dict(re.findall(r"^[^.]+\.([\w-]+)='(.*)'$", output("sh", "-c", "pip config list || true"), re.MULTILINE))
    settings = from_host("UV_INDEX", "UV_DEFAULT_INDEX", "UV_HTTP", "PIP_INDEX_URL")
    if index := settings.get("PIP_INDEX_URL") or pip.get("index-url"):
        settings = {"PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index} | settings
    return settings | {"PIP_CERT": CERTIFICATES, "SSL_CERT_FILE": CERTIFICATES}


def make_base(buildah, folder):
    """Like python:3.11-slim-bookworm: no compiler, no manuals, and a Python into which pip may install."""
    (folder / "apt.conf").write_text(output("apt-config", "dump", "Acquire") + "\n")
    output(
        "mmdebstrap",
        "--variant=minbase",
        "--include=ca-certificates,netbase,tzdata,python3-pip,python3-venv,python-is-python3",
        f"--aptopt={folder}/apt.conf",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        '--customize-hook=rm -rf "$1"/usr/share/man/* "$1"/usr/lib/python3.11/EXTERNALLY-MANAGED',
        "bookworm",
        folder / "base.tar",
    )
    base = output(*buildah, "from", "scratch")
    output(*buildah, "add", base, folder / "base.tar", "/")
    output(*buildah, "copy", base, Path(ssl.get_default_verify_paths().cafile).resolve(), CERTIFICATES)
    settings = {"PATH": "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
    output(*buildah, "config", *flags("--env", settings | package_index_settings()), base)
    name = re.search(r"^FROM (\S+)", (ROOT / BUILD["dockerfile"]).read_text(), re.MULTILINE)[1]
    output(*buildah, "commit", "--rm", base, f"docker.io/library/{name}")


@pytest.fixture(scope="module")
def container():
    """Builds the image. Gives a function that makes a container, and returns the words that run a command in it."""
    with tempfile.TemporaryDirectory(prefix="image-") as folder:
        buildah = ["buildah", f"--root={folder}/storage", f"--runroot={folder}/state"]
        # A chroot needs no cgroups, so it also works where the tests are themselves in a container.
        isolation = "--isolation=chroot"

        def create(settings=None, volumes=()):
            name = output(*buildah, "from", "--pull-never", "offkilter")
            env = flags("--env", from_host("AWS_", "SPARK_LOCAL_IP", "JAVA_TOOL_OPTIONS") | (settings or {}))
            mounts = [f"--volume={volume}" for volume in volumes]
            return [*buildah, "run", isolation, "--hostname=localhost", *env, *mounts, name, "--"]

        try:
            make_base(buildah, Path(folder))
            assert list(BUILD["args"]) == ["USER_ID"]
            build = [*buildah, "build", isolation, "--pull-never", f"--build-arg=USER_ID={USER_ID}", "--tag=offkilter"]
            subprocess.run([*build, f"--file={ROOT / BUILD['dockerfile']}", ROOT / BUILD["context"]], check=True)
            yield create
        finally:
            output(*buildah, "rm", "--all")


def test_it_holds_the_locked_versions_and_no_development_tools(container):
    run = container()
    listed = json.loads(output(*run, "pip", "list", "--local", "--format=json", "--disable-pip-version-check"))
    versions = {canonicalize_name(package["name"]): package["version"] for package in listed}
    pins = (ROOT / "requirements.lock").read_text()
    unpinned = {name for name, _ in versions.items() - set(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE))}
    assert unpinned - {"pip", "setuptools", "wheel"} == {"offkilter"}
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["dev"]
    assert not versions.keys() & {Requirement(tool).name for tool in tools}
    # The demo fits no boosted trees, and these load native libraries.
    output(*run, "python", "-c", "import lightgbm, xgboost")


def test_the_demo_finds_the_planted_incidents_as_the_hosts_user(container):
    run = container()
    assert output(*run, "id", "-u") == str(USER_ID)
    print(output(*run, "offkilter", "demo"))
    output(*run, "offkilter", "export", "offkilter-demo/payments.yaml", "incidents", "--out", "incidents.csv")
    incidents = csv.DictReader(output(*run, "cat", "incidents.csv").splitlines())
    planted = {(account_name(index), kind) for index, kind in enumerate(PLANTED)}
    assert planted <= {(incident["customer"], incident["kind"]) for incident in incidents}
    assert account_name(0) in output(*run, "cat", "offkilter-demo/report.html")


def test_the_services_of_compose_run_the_pipeline_from_it(container, tmp_path):
    secrets = fresh_checkout(tmp_path)
    (tmp_path / "airflow").mkdir()
    output("chown", "-R", str(USER_ID), tmp_path / "dags", tmp_path / "airflow")
    addresses = (f"127.0.0.{host}" for host in range(2, 255))

    def launch(service, settings):
        if "spark-worker" in service["command"]:
            # Executors at one address would look for each other's shuffle files on their own disk.
            settings = settings | {"SPARK_LOCAL_IP": next(addresses)}
        volumes = [tmp_path / volume for volume in service.get("volumes", [])]
        return [*container(settings, volumes), *service["command"]], None

    check_the_sample_pipeline(tmp_path, secrets, launch)

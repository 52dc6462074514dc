"""Really runs an EMR step, as YARN's cluster mode would: in a folder of its own, on a Python that has no packages."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from contextlib import suppress
from pathlib import Path

import boto3
import psutil

from offkilter.archive import package_folder
from offkilter.cache import cached

# Two executors of one core each, in processes of their own.
_SMALL = {
    "spark.driver.memory": "1g",
    "spark.executor.memory": "1g",
    "spark.executor.cores": "1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "4",
}
_PASSED_ON = ("AWS_", "JAVA_", "SPARK_LOCAL_IP", "HOME")


def installed(requirement):
    """A package that only tests need, without its dependencies, in the machine's cache."""

    def install(draft):
        with tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
            uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
            subprocess.run([*uv, "--target", f"{scratch}/site", requirement], check=True)
            Path(scratch, "site").rename(draft)

    return cached(f"tests/{requirement}", install)


def _s3a_settings(endpoint):
    """pyspark has no S3 connector. AWS's sagemaker-pyspark carries Hadoop's."""
    package = installed("sagemaker-pyspark==1.4.5")
    jars = ":".join(str(next(package.rglob(name))) for name in ("hadoop-aws-*.jar", "aws-java-sdk-bundle-*.jar"))
    s3a = {
        "endpoint": endpoint,
        "path.style.access": "true",
        "connection.ssl.enabled": "false",
        "aws.credentials.provider": "com.amazonaws.auth.EnvironmentVariableCredentialsProvider",
        "threads.keepalivetime": "60",
        "connection.establish.timeout": "30000",
        "connection.timeout": "200000",
        "multipart.purge.age": "86400",
    }
    return {
        "spark.driver.extraClassPath": jars,
        "spark.executor.extraClassPath": jars,
        "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        **{f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()},
    }


def spark_home(folder, pyspark=None):
    """A Spark installation whose executors leave their files in `folder`."""
    home = folder / "spark"
    home.mkdir(parents=True)
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to((pyspark or package_folder("pyspark")) / name)
    (home / "RELEASE").touch()
    return home


def bare_path(folder):
    """A PATH whose Python has none of our dependencies."""
    venv.create(folder / "python", symlinks=True)
    return f"{folder}/python/bin:{Path(shutil.which('java')).parent}:/usr/bin:/bin"


class Yarn:
    """A runner for the rehearsal EMR. `tamper` is given the driver's unpacked archive."""

    def __init__(self, folder, pyspark=None, tamper=None):
        self.folder, self.tamper, self.process = folder, tamper, None
        self.endpoint, self.s3 = os.environ["AWS_ENDPOINT_URL"], boto3.client("s3")
        self.settings = _SMALL | _s3a_settings(self.endpoint)
        self.env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        self.env |= {"PATH": bare_path(folder), "SPARK_HOME": str(spark_home(folder, pyspark))}
        scala = next(Path(self.env["SPARK_HOME"], "jars").glob("scala-library-*")).name.split("-")[2]
        self.env["SPARK_SCALA_VERSION"] = scala.rpartition(".")[0].rpartition(".")[0]

    def log(self, step):
        return (self.folder / f"{step.id}.log").read_text(errors="replace")

    def processes(self, word):
        """The running step's processes that have this word in their command."""
        found = []
        with suppress(psutil.Error):
            for process in psutil.Process(self.process.pid).children(recursive=True) if self.process else ():
                with suppress(psutil.Error):
                    found += [process] * any(each.endswith(word) for each in process.cmdline())
        return found

    def _fetch(self, uri, folder):
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        path = folder / key.rpartition("/")[2]
        path.write_bytes(self.s3.get_object(Bucket=bucket, Key=key)["Body"].read())
        return path

    def _command(self, words, container):
        assert words[0] == "spark-submit"
        words, options, settings = words[1:], {}, {}
        while words[0].startswith("--"):
            option, value, *words = words
            options[option] = value
            if option == "--conf":
                settings.update([value.split("=", 1)])
        assert (options["--master"], options["--deploy-mode"]) == ("yarn", "cluster")
        uri, _, alias = options["--archives"].partition("#")
        packed = self._fetch(uri, container)
        (container / alias).mkdir()
        subprocess.run(["tar", "-xzf", packed, "-C", container / alias], check=True)
        if self.tamper:
            self.tamper(container / alias)
        confs = [word for key, value in (settings | self.settings).items() for word in ("--conf", f"{key}={value}")]
        submit = [f"{self.env['SPARK_HOME']}/bin/spark-submit", "--master", "local-cluster[2,1,1024]", *confs]
        # What --archives comes to for executors. The option itself would unpack it for the driver a second time.
        shipped = ["--conf", f"spark.app.initial.archive.urls={packed.as_uri()}#{alias}"]
        return [*submit, *shipped, str(self._fetch(words[0], container)), *words[1:]]

    def __call__(self, step):
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as container,
            (self.folder / f"{step.id}.log").open("wb") as log,
        ):
            command, env = self._command(step.args, Path(container)), self.env | {"SPARK_LOCAL_DIRS": container}
            self.process = process = subprocess.Popen(
                command, cwd=container, env=env, stdout=log, stderr=log, start_new_session=True
            )
            while process.poll() is None and not step.killed.wait(0.2):
                pass
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
        shutil.rmtree(Path(self.env["SPARK_HOME"], "work"), ignore_errors=True)
        return f"Application finished with failed status, exit code {code}" if code else None

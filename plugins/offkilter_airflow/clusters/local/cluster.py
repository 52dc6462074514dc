"""A Spark job under a supervisor on the Airflow worker."""

import os
import subprocess
import sys
import time
from pathlib import Path

from offkilter import archive, files
from offkilter.config.cluster import client_settings
from offkilter.errors import OffkilterError
from offkilter.java import require_java
from offkilter_airflow.clusters.base import Cluster, PollResult, SparkJob, conf_arguments
from offkilter_airflow.clusters.local import supervisor
from offkilter_airflow.clusters.local.config import LocalConfig

_SILENT_SECONDS = 12 * supervisor.HEARTBEAT_SECONDS
_CANCEL_SECONDS = 15
_LOG_LINES = 40


class LocalCluster(Cluster):
    """The job outlives the task that submits it, and reports through the store, so any worker can follow it."""

    config: LocalConfig

    def prepare(self) -> str:
        if self.archive is None:
            return f"{self.config.master} runs this Python, so there is nothing to ship."
        return f"The executors get {self.archive.build()}."

    def start(self) -> str:
        require_java()
        return self.config.master

    def command(self, job: SparkJob) -> list[str]:
        settings = {
            "spark.pyspark.driver.python": sys.executable,
            "spark.pyspark.python": archive.PYTHON if self.archive else sys.executable,
            "spark.log.level": "WARN",
        }
        master = self.config.master
        command = [str(_spark_home() / "bin/spark-submit"), "--master", master, "--name", f"offkilter {self.run.dag}"]
        command += conf_arguments(settings | client_settings(master) | self.config.spark)
        if self.archive:
            command += ["--archives", f"{self.archive.build().as_uri()}#{archive.FOLDER}"]
        return [*command, str(archive.launch_script()), *job.arguments(self.run), "--client"]

    def submit(self, job: SparkJob, *, again: bool) -> str:
        loopback = {"SPARK_LOCAL_IP": "127.0.0.1"} if self.config.master.startswith("local") else {}
        # A second supervisor for the same job finds the first one's heartbeat, and leaves.
        subprocess.run(
            [sys.executable, "-P", "-m", supervisor.__name__, self._uri(job), *self.command(job)],
            env=loopback | os.environ | {"SPARK_HOME": str(_spark_home())},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
        return job.name

    def status(self, job: SparkJob) -> PollResult:
        last, log = supervisor.last_heartbeat(self._uri(job)), f"{self._uri(job)}.log"
        if last and last.code == 0:
            return PollResult(waiting=False)
        if last and last.code is not None:
            tail = "\n".join(files.read(log).decode(errors="replace").splitlines()[-_LOG_LINES:])
            return PollResult(False, f"spark-submit ended with code {last.code}. Its log is {log}\n{tail}")
        if time.time() - (last.beat if last else job.asked.timestamp()) > _SILENT_SECONDS:
            return PollResult(False, f"Nothing has been heard of the Spark job for {_SILENT_SECONDS} s. It was killed.")
        return PollResult(waiting=True)

    def cancel(self, job: SparkJob) -> None:
        """The supervisor acts on the job's stop file. This waits for it."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while supervisor.last_heartbeat(self._uri(job)) and self.status(job).waiting and time.monotonic() < deadline:
            time.sleep(0.2)

    def _uri(self, job: SparkJob) -> str:
        return job.stop_uri(self.run).removesuffix(".stop")


def _spark_home() -> Path:
    home = Path(os.environ.get("SPARK_HOME") or archive.package_folder("pyspark"))
    if not (home / "bin/spark-submit").exists():
        raise OffkilterError(f"SPARK_HOME: {home} has no bin/spark-submit. Unset it to use the installed pyspark.")
    return home

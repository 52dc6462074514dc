"""`type: local`: spark-submit from the Airflow worker, to any master."""

import os
import subprocess
import sys
import time
from pathlib import Path

from offkilter import archive, files
from offkilter.archive import Archive
from offkilter.config.cluster import LocalConfig
from offkilter.errors import OffkilterError
from offkilter.java import require_java
from offkilter_airflow.clusters.base import ClusterRun, PollResult, SparkJob, conf_arguments
from offkilter_airflow.clusters.local import supervisor

_SILENT_SECONDS = 12 * supervisor.HEARTBEAT_SECONDS
_CANCEL_SECONDS = 15
_LOG_LINES = 40


class LocalCluster:
    """The job outlives the task that submits it, and reports through the store, so any worker can follow it."""

    poll_seconds = 1.0
    spacing_seconds = 0.0

    def __init__(self, run: ClusterRun, spec: LocalConfig) -> None:
        self.run, self.spec, self.archive = run, spec, Archive.of(spec)

    def prepare(self) -> str:
        if self.archive is None:
            return f"{self.spec.master} runs this Python, so there is nothing to ship."
        return f"The executors get {self.archive.build()}."

    def start(self) -> str:
        require_java()
        return self.spec.master

    def readiness(self, cluster_id: str) -> PollResult:
        return PollResult(waiting=False)

    def submit(self, job: SparkJob, *, again: bool) -> str:
        home = Path(os.environ.get("SPARK_HOME") or archive.package_folder("pyspark"))
        if not (home / "bin/spark-submit").exists():
            raise OffkilterError(f"SPARK_HOME: {home} has no bin/spark-submit. Unset it to use the installed pyspark.")
        settings = {
            "spark.pyspark.driver.python": sys.executable,
            "spark.pyspark.python": archive.PYTHON if self.archive else sys.executable,
            "spark.log.level": "WARN",
        }
        command = [str(home / "bin/spark-submit"), "--master", self.spec.master, "--name", f"offkilter {self.run.dag}"]
        command += conf_arguments(settings | self.spec.settings())
        if self.archive:
            command += ["--archives", f"{self.archive.build().as_uri()}#{archive.FOLDER}"]
        command += [str(archive.launch_script()), *job.arguments(self.run, self.archive), "--client"]
        loopback = {"SPARK_LOCAL_IP": "127.0.0.1"} if self.spec.master.startswith("local") else {}
        # A second keeper for the same job finds the first one's report, and leaves.
        subprocess.run(
            [sys.executable, "-P", "-m", supervisor.__name__, self._uri(job), *command],
            env=loopback | os.environ | {"SPARK_HOME": str(home)},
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
        """The keeper acts on the job's stop file, which is written by now."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while supervisor.last_heartbeat(self._uri(job)) and self.status(job).waiting and time.monotonic() < deadline:
            time.sleep(0.2)

    def stop(self) -> None:
        """The master is not ours to stop."""

    def links(self, cluster_id: str) -> dict[str, str]:
        return {}

    def _uri(self, job: SparkJob) -> str:
        return job.stop_uri(self.run).removesuffix(".stop")

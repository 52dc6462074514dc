"""`type: local`: spark-submit from the Airflow worker, to any master."""

import os
import subprocess
import sys
import time
from pathlib import Path

from offkilter import archive, files
from offkilter.archive import Archive
from offkilter.config.cluster import LocalCluster
from offkilter.errors import OffkilterError
from offkilter.java import require_java
from offkilter_airflow.clusters import supervisor
from offkilter_airflow.clusters.interface import ClusterRun, Job, Status, conf_arguments

_SILENT_SECONDS = 12 * supervisor.BEAT_SECONDS
_CANCEL_SECONDS = 15
_LOG_LINES = 40


class Local:
    """The job outlives the task that submits it, and reports through the store, so any worker can follow it."""

    poll_seconds = 1.0
    spacing_seconds = 0.0

    def __init__(self, run: ClusterRun, spec: LocalCluster) -> None:
        self.run, self.spec, self.archive = run, spec, Archive.of(spec)

    def prepare(self) -> str:
        if self.archive is None:
            return f"{self.spec.master} runs this Python, so there is nothing to ship."
        return f"The executors get {self.archive.build()}."

    def start(self) -> str:
        require_java()
        return self.spec.master

    def readiness(self, cluster_id: str) -> Status:
        return Status(waiting=False)

    def submit(self, job: Job, *, again: bool) -> str:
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

    def status(self, job: Job) -> Status:
        report = supervisor.read_report(self._uri(job))
        if report and report.code == 0:
            return Status(waiting=False)
        if report and report.code is not None:
            tail = "\n".join(files.read(self._uri(job) + ".log").decode(errors="replace").splitlines()[-_LOG_LINES:])
            return Status(False, f"spark-submit ended with code {report.code}. Its log is {self._uri(job)}.log\n{tail}")
        if time.time() - (report.beat if report else job.asked.timestamp()) > _SILENT_SECONDS:
            return Status(False, f"Nothing has been heard of the Spark job for {_SILENT_SECONDS} s. It was killed.")
        return Status(waiting=True)

    def cancel(self, job: Job) -> None:
        """The keeper acts on the job's stop file, which is written by now."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while supervisor.read_report(self._uri(job)) and self.status(job).waiting and time.monotonic() < deadline:
            time.sleep(0.2)

    def stop(self) -> None:
        """The master is not ours to stop."""

    def links(self, cluster_id: str) -> dict[str, str]:
        return {}

    def _uri(self, job: Job) -> str:
        return job.stop_uri(self.run).removesuffix(".stop")

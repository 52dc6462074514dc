"""What operators ask of a cluster. Every method may be called again after a crash at any point."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Protocol, Self

from offkilter import files
from offkilter.archive import Archive
from offkilter.config import Pipeline, cluster
from offkilter.run.plan import SPARK_STAGES, plan_uri, run_uri
from offkilter.store import Store
from offkilter.store.manifest import Record
from offkilter.store.timings import record_timing

LAUNCH_RECORD = "cluster.json"  # in the folder of a run that has asked for a cluster of its own


class ClusterRun(Record):
    """A DAG run, as far as its cluster is concerned. Small enough to hand to a trigger."""

    dag: str
    id: str
    day: date | None
    shared_store: str  # the folder above each pipeline's own
    cluster: cluster.Cluster
    barrier: bool = False  # the job may have a barrier stage, as XGBoost does, which rules out dynamic allocation

    @classmethod
    def of(cls, pipeline: Pipeline, run_id: str, day: date | None = None) -> Self:
        shared = pipeline.store.rstrip("/")
        barrier = pipeline.uses_barrier
        return cls(
            dag=pipeline.name, id=run_id, day=day, shared_store=shared, cluster=pipeline.cluster, barrier=barrier
        )

    @property
    def store(self) -> Store:
        return Store(f"{self.shared_store}/{self.dag}")

    def uri(self, name: str) -> str:
        return run_uri(self.store, self.id, name)


class SparkJob(Record):
    """One Spark application, which runs every stage that is still to do."""

    name: str
    plan: str
    cluster: str
    asked: datetime
    id: str | None = None  # None until the cluster is known to have it

    def stop_uri(self, run: ClusterRun) -> str:
        """Once this file exists, the job ends itself and no task attaches to it."""
        return run.uri(f"jobs/{self.name}.stop")

    def arguments(self, run: ClusterRun, archive: Archive | None) -> list[str]:
        """Those of offkilter_spark/launch.py."""
        limits = ["--stop", self.stop_uri(run), "--seconds", str(round(run.cluster.step_timeout.total_seconds()))]
        target = ["--python", archive.python, "--architecture", archive.architecture] if archive else []
        return [plan_uri(run.store, run.id), SPARK_STAGES[-1], *limits, *target]


@dataclass(frozen=True)
class PollResult:
    """Of a cluster that is starting, or of a job."""

    waiting: bool
    problem: str | None = None
    final: bool = False  # trying again will not help, or is not wanted


class Cluster(Protocol):
    poll_seconds: float  # between two questions from one task
    spacing_seconds: float  # between two questions from all the tasks of a triggerer

    def prepare(self) -> str:
        """Put the job's dependencies where the cluster will find them, and say what was done."""

    def start(self) -> str:
        """The id of the run's live cluster, which is started if there is none."""

    def readiness(self, cluster_id: str) -> PollResult: ...

    def submit(self, job: SparkJob, *, again: bool) -> str:
        """The job's id. With `again`, an earlier try may have submitted it already."""

    def status(self, job: SparkJob) -> PollResult: ...

    def cancel(self, job: SparkJob) -> None: ...

    def stop(self) -> None:
        """End every cluster that was started for the run."""

    def links(self, cluster_id: str) -> dict[str, str]: ...


def record_cluster_time(store: Store, run: str, day: date | None, name: str, seconds: float) -> None:
    """Once for each name, however many tasks see that cluster end."""
    if files.create(run_uri(store, run, f"counted/{name}"), b""):
        record_timing(store, run, day, "cluster", "success", seconds)


def conf_arguments(settings: dict[str, str]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]

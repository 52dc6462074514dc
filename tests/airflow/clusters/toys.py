"""Two types of cluster as a newcomer would write them: one from scratch, and one that extends `local`."""

import shutil

from offkilter.config.section import Names
from offkilter_airflow.clusters.base import Cluster, ClusterConfig, PollResult
from offkilter_airflow.clusters.local.cluster import LocalCluster, LocalConfig
from tests.rehearsal.emr import Step
from tests.rehearsal.script import Script


class InlineCluster(Cluster):
    """Runs scripted stages inside `submit`."""

    def submit(self, job, *, again):
        Script()(Step(job.name, job.name, job.arguments(self.run)))
        return job.name

    def status(self, job):
        return PollResult(waiting=False)

    def cancel(self, job):
        pass


class InlineConfig(ClusterConfig):
    def open(self, run):
        return InlineCluster(run)

    def archive(self):
        return None


class WrappedCluster(LocalCluster):
    def command(self, job):
        return [*self.config.wrapper, *super().command(job)]


class WrappedConfig(LocalConfig):
    wrapper: Names = ["nice"]  # noqa: RUF012

    def open(self, run):
        return WrappedCluster(run)

    def in_process_master(self):
        return None

    def checks(self, pipeline):
        yield from super().checks(pipeline)
        yield "wrapper", lambda: shutil.which(self.wrapper[0]) or "not on PATH"

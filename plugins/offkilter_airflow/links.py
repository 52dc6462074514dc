"""Buttons on a task that lead to the EMR console."""

from typing import Any

from airflow.sdk import BaseOperatorLink


class _PushedLink(BaseOperatorLink):
    """The provider's link classes spell the address, in the task. Importing them here would slow every parse."""

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return operator.links.get(self.name, "")


class ClusterLink(_PushedLink):
    name = "EMR Cluster"


class LogsLink(_PushedLink):
    name = "EMR Cluster Logs"

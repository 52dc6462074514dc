"""The keys that every kind of pipeline has."""

import hashlib
import json
import re
from typing import Any

from pydantic import Field, field_validator

from offkilter.pipeline.cluster import Cluster, LocalCluster
from offkilter.pipeline.notify import Route
from offkilter.pipeline.ready import Calendar
from offkilter.pipeline.section import Location, Section
from offkilter.pipeline.source import Source


def digest(value: Any) -> str:
    """A short name for any JSON value. Key order does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


class BasePipeline(Section):
    name: str
    file: str = ""  # the pipeline file's absolute path; set by `load_pipeline`
    source: Source
    calendar: Calendar = Calendar()
    notify: list[Route] = Field(default_factory=list)
    schedule: str | None = "0 6 * * *"
    store: Location = Field("store", validate_default=True)
    cluster: Cluster = LocalCluster()

    @field_validator("name")
    @classmethod
    def _fits_dag_id_and_path(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
            raise ValueError(f'"{name}" can not name a DAG. Use up to 100 letters, digits, "_" and "-".')
        return name

    def _digest_of(self, keys: set[str]) -> str:
        # Defaults are left out, so that a release that adds a key outdates nothing.
        return digest(
            self.model_dump(
                mode="json", include=keys, exclude={"source": {"path", "ready", "max_rejected"}}, exclude_defaults=True
            )
        )

    def data_fingerprint(self) -> str:
        """Changes when what was read from the source has to be read again."""
        raise NotImplementedError

    def model_fingerprint(self) -> str:
        """Changes when stored models no longer answer to the pipeline file."""
        raise NotImplementedError

    def expressions(self) -> dict[str, str]:
        """Spark SQL expressions over the source's columns, by the key that holds each."""
        found = {f"source.columns.{name}": sql for name, sql in self.source.columns.items()}
        return found | ({"source.where": self.source.where} if self.source.where else {})

    def text_columns(self) -> dict[str, list[str]]:
        """Columns, beside the customer and the time, that the file names outright, by the key that names them."""
        return {}

"""`cluster`: where the Spark stages run."""

from typing import Literal

from pydantic import Field

from offkilter.pipeline.section import Section


class LocalCluster(Section):
    type: Literal["local"] = "local"
    master: str = "local[*]"
    spark: dict[str, str] = Field(default_factory=dict)


Cluster = LocalCluster

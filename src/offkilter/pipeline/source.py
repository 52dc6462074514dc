"""`source`: where the rows are, and how to read them."""

from pydantic import Field

from offkilter.pipeline.ready import Ready
from offkilter.pipeline.section import Location, Section, Share, Zone


class Source(Section):
    path: Location
    customer: str | None = None
    time: str | tuple[str, str] | None = None
    id: str | None = None
    timezone: Zone = "UTC"
    view: str = "source"
    columns: dict[str, str] = Field(default_factory=dict)
    where: str | None = None
    max_rejected: Share = 0.01
    ready: Ready = Ready()

"""`notify`: who hears of a run's incidents."""

from offkilter.pipeline.section import Section


class Route(Section):
    connection: str
    where: str | None = None

"""A whole type of source: `source: {first_day: 2025-03-03, days: 2}` is a table with a row for each hour."""

from datetime import date, timedelta

from offkilter.config.source import Source, SourceType
from offkilter.sources import layout
from offkilter.sources.connector import Connector
from offkilter.store.manifest import SourceFile

SOURCE = SourceType(f"{__name__}:GeneratedSource", f"{__name__}:GeneratedConnector", f"{__name__}:read_generated")
KINDS = {"account": layout.WHOLE, "at": layout.TIME, "amount": layout.NUMBER}


class GeneratedSource(Source):
    NOT_FINGERPRINTED = Source.NOT_FINGERPRINTED | {"days"}

    first_day: date
    days: int

    @property
    def address(self):
        return f"generated://{self.first_day}"


class GeneratedConnector(Connector):
    def list_files(self, known=(), empty=None):
        source = self.pipeline.source
        days = (source.first_day + timedelta(number) for number in range(source.days))
        return [SourceFile(uri=f"{source.address}/{day}", size=24, version="1") for day in days]

    def inspect(self, files, damage=None):
        stored = layout.Layout(source="generated", kinds=KINDS).stored()
        return [file.model_copy(update={"layout": stored}) for file in files]


def read_generated(spark, pipeline, files, *, positions, mark_damage):
    days = ", ".join(f"({index}, TIMESTAMP '{file.uri[-10:]}')" for index, file in enumerate(files))
    return spark.sql(f"""
        SELECT id % 2 AS account, timestampadd(HOUR, id, day) AS at, double(id) AS amount, _index
            {", id + 1 AS _position" * positions}
        FROM VALUES {days} AS days(_index, day), range(24)""")

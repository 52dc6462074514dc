"""Users' files, as they saved them."""

from offkilter.config.source import SourceType

SOURCE = SourceType(
    keys="offkilter.sources.files.config:FileSource",
    connector="offkilter.sources.files.connector:FileConnector",
    rows="offkilter_spark.sources.files:read_files",
)

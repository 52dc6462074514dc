"""Delta and Iceberg tables, the Glue catalog and SQL databases. docs/tables.md says how each is read."""

from dataclasses import replace

from offkilter.sources import files

BY_FOLDER = replace(files.SOURCE, connector="offkilter.sources.tables.connector:TableConnector")
BY_NAME = replace(BY_FOLDER, keys="offkilter.sources.tables.config:TableSource")

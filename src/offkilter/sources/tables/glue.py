"""Looks a table up in the AWS Glue Data Catalog."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from offkilter import files
from offkilter.connections import Connection, glue
from offkilter.errors import OffkilterError
from offkilter.sources.tables.config import TableSource, name_parts
from offkilter.sources.tables.finding import lake_version
from offkilter.sources.tables.formats.listed import ListedFile, Listing
from offkilter.sources.tables.formats.plain import FileFormat, plain_uri
from offkilter.sources.tables.versions import TableVersion

Described = dict[str, Any]  # a table or a partition, as Glue gives it
_HIDDEN = re.compile(r"/[._]|_\$folder\$$")


def catalog_version(source: TableSource, connection: Connection, scratch: Callable[[], str]) -> TableVersion:
    address = source.address
    if source.table is None or len(parts := name_parts(source.table)) != 2:
        raise OffkilterError(f'{address}: "{connection.name}" is an AWS connection, so give table: DATABASE.TABLE.')
    with glue(connection, address) as client:
        table = client.get_table(DatabaseName=parts[0], Name=parts[1])["Table"]
        settings, storage = _settings(table), table.get("StorageDescriptor", {})
        kind = settings.get("table_type", settings.get("spark.sql.sources.provider", "")).lower()
        if kind == "iceberg":
            metadata = plain_uri(settings["metadata_location"])
            return lake_version(address, "Iceberg", metadata.rpartition("/")[0], metadata)
        if kind == "delta":
            return lake_version(address, "Delta", plain_uri(settings.get("path") or storage["Location"]))
        _refuse_unreadable(address, table)
        partitions = [table]
        if table.get("PartitionKeys"):
            pages = client.get_paginator("get_partitions").paginate(
                DatabaseName=parts[0], TableName=parts[1], ExcludeColumnSchema=True
            )
            partitions = [each for page in pages for each in page["Partitions"]]
    keys = {each["Name"]: each.get("Type", "string") for each in table.get("PartitionKeys", [])}
    columns = [each["Name"] for each in storage["Columns"] if each["Name"] not in keys]
    listed = [file for each in partitions for file in _files(address, table, each, columns)]
    Listing(columns=columns, partition_keys=keys, files=listed).write(folder := scratch())
    return TableVersion(address=address, format="listed", location=folder)


def _settings(described: Described) -> dict[str, str]:
    storage = described.get("StorageDescriptor", {})
    found = (storage.get("SerdeInfo", {}), storage, described)
    return {key: value for each in found for key, value in each.get("Parameters", {}).items()}


def _refuse_unreadable(address: str, table: Described) -> None:
    settings, storage = _settings(table), table.get("StorageDescriptor", {})
    by_folder = "Give its folder as path instead."
    refused = {
        "a view. Name the table behind it.": "VIEW" in table.get("TableType", ""),
        "a Hudi table, which offkilter does not read.": "hudi" in storage.get("InputFormat", "").lower(),
        f"a symlink manifest. {by_folder}": "Symlink" in storage.get("InputFormat", ""),
        "a Hive ACID table, which offkilter does not read.": settings.get("transactional", "").lower() == "true",
        f"a table with partition projection. {by_folder}": settings.get("projection.enabled", "").lower() == "true",
        "a link, or a table without a location. Name the table itself.": not storage.get("Location"),
    }
    if cause := next((cause for cause, holds in refused.items() if holds), None):
        raise OffkilterError(f"{address}: is {cause}")


def _files(address: str, table: Described, partition: Described, columns: list[str]) -> Iterator[ListedFile]:
    storage = partition["StorageDescriptor"]
    folder, stored_as = plain_uri(storage["Location"]).rstrip("/"), _format(address, table, partition, columns)
    for entry in files.walk(folder):
        if "/_delta_log/" in entry.uri or entry.uri.endswith(".metadata.json"):
            raise OffkilterError(f"{address}: Glue lists plain files, but {folder} is a lake table. Give it as path.")
        if entry.size and not _HIDDEN.search(entry.uri.removeprefix(folder)):
            yield ListedFile(entry=entry, format=stored_as, partition=partition.get("Values", []))


def _format(address: str, table: Described, partition: Described, columns: list[str]) -> FileFormat:
    settings = _settings(table) | _settings(partition)
    serde = partition["StorageDescriptor"].get("SerdeInfo", {}).get("SerializationLibrary", "").rpartition(".")[2]
    text = {"columns": columns, "skipped": int(settings.get("skip.header.line.count", 0))}
    with suppress(KeyError):
        return {
            "ParquetHiveSerDe": FileFormat(name="parquet"),
            "OrcSerde": FileFormat(name="orc"),
            "LazySimpleSerDe": FileFormat(name="csv", delimiter=settings.get("field.delim", "\x01"), **text),
            "OpenCSVSerde": FileFormat(
                name="csv", delimiter=settings.get("separatorChar", ","), quote=settings.get("quoteChar", '"'), **text
            ),
        }[serde]
    raise OffkilterError(
        f"{address}: is stored with {serde or 'no SerDe'}. Through Glue, offkilter reads Parquet, ORC and CSV. "
        "For JSON, give the table's folder as path instead."
    )

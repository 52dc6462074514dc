"""Registers an output's folders in the AWS Glue Data Catalog, where Athena finds them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from offkilter.connections import Connection, glue
from offkilter.errors import OffkilterError
from offkilter.outputs.contents import Content
from offkilter.outputs.destination import Writer

_TYPES = {pa.string(): "string", pa.int64(): "bigint", pa.float64(): "double", pa.bool_(): "boolean"}
_TYPES |= {pa.date32(): "date", pa.timestamp("us", "UTC"): "timestamp"}
_HIVE = "org.apache.hadoop.hive.ql.io.parquet"
_OWNER = "offkilter.store"
_MOST_CREATED, _MOST_DELETED = 100, 25  # partitions in one call


@dataclass(frozen=True)
class Catalog:
    connection: Connection
    database: str
    writer: Writer

    def check(self) -> str:
        with glue(self.connection, self.database) as client:
            verb = "has" if self._exists(client) else "will get"
        return f", and Glue {verb} the database {self.database}"

    def register(self, content: Content, folder: str) -> None:
        name = re.sub(r"\W", "_", f"{self.writer.pipeline}_{content.name}").lower()  # as Athena wants it
        partition_keys = [{"Name": "day", "Type": "date"}] * content.by_day
        fields = (each for each in content.schema if not (content.by_day and each.name == "day"))
        storage = {
            "Columns": [{"Name": each.name.lower(), "Type": _TYPES[each.type]} for each in fields],
            "Location": f"{folder}/",
            "InputFormat": f"{_HIVE}.MapredParquetInputFormat",
            "OutputFormat": f"{_HIVE}.MapredParquetOutputFormat",
            "SerdeInfo": {"SerializationLibrary": f"{_HIVE}.serde.ParquetHiveSerDe"},
        }
        wanted: dict[str, Any] = {"Name": name, "TableType": "EXTERNAL_TABLE", "StorageDescriptor": storage}
        wanted |= {
            "PartitionKeys": partition_keys,
            "Parameters": {"classification": "parquet", _OWNER: self.writer.store},
        }
        with glue(self.connection, f"{self.database}.{name}") as client:
            self._put_table(client, wanted)
            if content.by_day:
                days = {key: storage | {"Location": f"{folder}/day={key}/"} for key in content.sources}
                self._put_partitions(client, name, days)

    def _exists(self, client: Any) -> bool:
        with suppress(client.exceptions.EntityNotFoundException):
            return bool(client.get_database(Name=self.database))
        return False

    def _put_table(self, client: Any, wanted: dict[str, Any]) -> None:
        try:
            found = client.get_table(DatabaseName=self.database, Name=wanted["Name"])["Table"]
        except client.exceptions.EntityNotFoundException:
            if not self._exists(client):
                client.create_database(DatabaseInput={"Name": self.database})
            client.create_table(DatabaseName=self.database, TableInput=wanted)
            return
        name, owner = f"{self.database}.{wanted['Name']}", found.get("Parameters", {}).get(_OWNER)
        if owner is None:
            raise OffkilterError(f"Glue has a table {name}, and offkilter did not make it. Choose another schema.")
        self.writer.require_own(name, owner)
        if owner != self.writer.store or not _is_as(found["StorageDescriptor"], wanted["StorageDescriptor"]):
            client.update_table(DatabaseName=self.database, TableInput=wanted)

    def _put_partitions(self, client: Any, name: str, wanted: dict[str, dict[str, Any]]) -> None:
        table = {"DatabaseName": self.database, "TableName": name}
        pages = client.get_paginator("get_partitions").paginate(**table)
        found = {each["Values"][0]: each["StorageDescriptor"] for page in pages for each in page["Partitions"]}
        right = {day for day in found.keys() & wanted.keys() if _is_as(found[day], wanted[day])}
        for days in _batches(sorted(found.keys() - right), _MOST_DELETED):
            _raise_any(client.batch_delete_partition(**table, PartitionsToDelete=[{"Values": [day]} for day in days]))
        for days in _batches(sorted(wanted.keys() - right), _MOST_CREATED):
            new = [{"Values": [day], "StorageDescriptor": wanted[day]} for day in days]
            _raise_any(client.batch_create_partition(**table, PartitionInputList=new))


def _is_as(found: dict[str, Any], wanted: dict[str, Any]) -> bool:
    columns = [{key: each[key] for key in ("Name", "Type")} for each in found["Columns"]]
    return (found["Location"].rstrip("/"), columns) == (wanted["Location"].rstrip("/"), wanted["Columns"])


def _batches(days: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (days[start : start + size] for start in range(0, len(days), size))


def _raise_any(reply: dict[str, Any]) -> None:
    """Glue answers 200 even where it failed on some partitions. A retried call finds its work done."""
    for each in reply.get("Errors", []):
        detail = each["ErrorDetail"]
        if detail["ErrorCode"] not in {"AlreadyExistsException", "EntityNotFoundException"}:
            cause = f"{detail.get('ErrorMessage', '').rstrip('.')} ({detail['ErrorCode']})"
            raise OffkilterError(f"Glue refused the partition {each['PartitionValues'][0]}: {cause}.")

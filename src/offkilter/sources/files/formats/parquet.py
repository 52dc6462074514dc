"""Parquet, and Hive's `key=value` folders."""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter.sources.files.cells import Cells
from offkilter.sources.files.content import MB, Content
from offkilter.sources.layout import Key

MAX_PACKED = 500 * MB  # inside gzip or zip it can only be read in memory
OTHER = "other"  # a type that only Arrow reads
_BATCH_ROWS = 131_072
_SPARK_NAMES = {"string": "string", "large_string": "string", "string_view": "string", "bool": "boolean"}
_SPARK_NAMES |= {"int8": "tinyint", "int16": "smallint", "int32": "int", "int64": "bigint", "float": "float"}
_SPARK_NAMES |= {"uint8": "smallint", "uint16": "int", "uint32": "bigint", "uint64": "decimal(20,0)"}
_SPARK_NAMES |= {"double": "double", "date32[day]": "date", "date64[ms]": "date"}


def opened(content: Content) -> pq.ParquetFile:
    stream = io.BytesIO(content.whole(MAX_PACKED, "packed Parquet")) if content.packing else content.stored.open()
    return pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")


def stored_types(file: pq.ParquetFile) -> dict[str, str]:
    """Each column's type as Spark names it. Nanosecond times, which Spark lacks, are `nanos` and `nanos_ntz`."""
    types = {field.name: _spark_type(field.type) for field in file.schema_arrow}
    for column in file.schema:
        if column.path not in types:
            continue
        logical = json.loads(column.logical_type.to_json())
        if column.physical_type == "INT96":  # how Spark and Hive write instants
            types[column.path] = "timestamp"
        elif logical["Type"] == "Timestamp":
            unit = "nanos" if logical["timeUnit"] == "nanoseconds" else "timestamp"
            types[column.path] = unit if logical["isAdjustedToUTC"] else f"{unit}_ntz"
    return types


def _spark_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _spark_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})" if kind.precision <= 38 else OTHER
    if pa.types.is_timestamp(kind):
        return OTHER if kind.unit == "ns" else "timestamp" if kind.tz else "timestamp_ntz"
    if pa.types.is_map(kind):
        name, parts = "map", [("", kind.key_type), ("", kind.item_type)]
    elif pa.types.is_struct(kind):
        name, parts = "struct", [("`" + field.name.replace("`", "``") + "`:", field.type) for field in kind]
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        name, parts = "array", [("", kind.value_type)]
    else:
        return _SPARK_NAMES.get(str(kind), OTHER)
    inner = [(label, _spark_type(each)) for label, each in parts]
    return OTHER if any(each == OTHER for _, each in inner) else f"{name}<{','.join(map(''.join, inner))}>"


def batches(
    file: pq.ParquetFile, keys: Collection[Key], groups: Sequence[int] | None = None, rows: int = _BATCH_ROWS
) -> Iterator[Cells]:
    types = stored_types(file)
    names = [name for name in types if name in keys]
    # To pyarrow, "unit.price" is a path into a struct.
    picked = None if any("." in name for name in names) else names
    for batch in file.iter_batches(rows, row_groups=groups, columns=picked, use_threads=False):
        yield Cells({name: _plain(batch.column(name), types[name]) for name in names}, batch.num_rows)


def _plain(values: pa.Array, stored: str) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if isinstance(values.type, pa.BaseExtensionType):
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    if stored == "string" or pa.types.is_null(values.type):
        return values.cast(pa.string())
    return values.cast(pa.timestamp(values.type.unit, "UTC")) if stored == "timestamp" else values


def partitions(uri: str) -> dict[str, str | None]:
    """The columns that the folders above a file give it."""
    pairs = (folder.partition("=") for folder in uri.split("/")[:-1])
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }

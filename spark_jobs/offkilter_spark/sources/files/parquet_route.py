"""Reads Parquet with Spark's own scan, where its types need no parsing. The values equal the Arrow route's."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from offkilter.files import is_s3
from offkilter.sources import layout
from offkilter.sources.files.cells import cleaned
from offkilter.sources.files.formats.parquet import partitions
from offkilter.sources.files.rows import typed
from offkilter.sources.files.schema.type_inference import stored_kind
from offkilter.sources.layout import IN_PATH, Field, TableLayout
from offkilter.sources.needs import RowParser
from offkilter.sources.parsing.dates import DAY, FIRST_DAY, LAST_DAY
from offkilter.spellings import float_text_sql
from offkilter.store.manifest import SourceFile
from offkilter_spark.sources.sql import by_index, column, literal, quoted

# Hadoop takes other characters for wildcards or escapes them, and hides names that start with "_" or ".".
_PLAIN_ADDRESS = re.compile(r"(s3:/)?(/[A-Za-z0-9_.=+@-]+)*/[A-Za-z0-9][A-Za-z0-9_.=+@-]*")
_CASES = 32  # up to this many files are told apart by CASE, which costs nothing if `_index` goes unused
_SETTINGS = {
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
}


def spark_reaches(spark: SparkSession, uri: str) -> bool:
    """EMR's Spark reads S3. The one that pip installs has no connector."""
    try:
        spark.read.schema("_none int").parquet(uri)
    except (Py4JError, PySparkException):
        return False
    return True


def scan_key(file: SourceFile, table: TableLayout, parser: RowParser) -> str | None:
    """Files with the same key share one scan. None if Spark can't read this one."""
    if table.format != "parquet" or table.packing or table.wide or len(parser.time) > 1:
        return None
    if not _PLAIN_ADDRESS.fullmatch(file.uri):
        return None
    for name, field in table.fields.items():
        if field.stored == IN_PATH:
            if _from_path(file.uri, name, table, parser) is False:
                return None
        elif (
            field.style == layout.AS_DATES
            or _conversion("", str(field.stored), parser.kinds[name], parser.zone) is None
        ):
            return None
    return repr([(name, field.at, field.stored) for name, field in table.fields.items()])


def read_with_spark(
    spark: SparkSession, tables: Sequence[tuple[int, SourceFile, TableLayout]], parser: RowParser, schema: StructType
) -> DataFrame:
    """`tables` have one `scan_key`, and come with their file and its index."""
    fields, uris = tables[0][2].fields, [file.uri for _, file, _ in tables]
    for key, value in _SETTINGS.items():
        spark.conf.set(key, value)
    if not is_s3(uris[0]):  # else Spark starts a job, with a task for each file, to look up their sizes
        spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.threshold", "1000000")
    stored = {str(field.at): str(field.stored) for field in fields.values() if field.stored != IN_PATH}
    # Stating the schema saves the job that would read it.
    stated = ",".join(f"{quoted(name)} {_read_as(kind, parser.zone)}" for name, kind in stored.items())
    rows = spark.read.schema(stated or "_none int").option("recursiveFileLookup", "true").parquet(*uris)
    position = ["_metadata.row_index + 1 AS _position"] if "_position" in schema.names else []
    rows = rows.selectExpr("*", *position, *["_metadata.file_path AS _file"] * (len(tables) > 1))
    rows = _with_index(spark, rows, [(index, file.uri) for index, file, _ in tables])

    columns: dict[str, Column] = {}
    for name, kind in parser.kinds.items():
        field, target = fields.get(name), schema[name].dataType
        if field is None:
            columns[name] = F.lit(None).cast(target)
        elif field.stored == IN_PATH:
            texts = {index: str(_from_path(file.uri, name, table, parser) or "") for index, file, table in tables}
            text = F.nullif(by_index([texts.get(index, "") for index in range(max(texts) + 1)]), F.lit(""))
            columns[name] = text.cast(target)
        else:
            columns[name] = F.expr(str(_conversion(quoted(str(field.at)), str(field.stored), kind, parser.zone)))
    faults = _faults(tables[0][2], parser, columns)
    rejected = F.coalesce(*(F.when(spoilt, reason) for _, spoilt, reason in faults), F.lit(None).cast("string"))
    excusable = F.lit(parser.filtered is not None)
    for name, spoilt, _ in faults:
        excusable = excusable & ~spoilt if name in (parser.filtered or ()) else excusable
    if parser.time:
        columns[parser.time[0]] = F.when(~faults[0][1], columns[parser.time[0]])
    shown = F.expr("concat_ws(','" + "".join(f", ifnull(string({quoted(name)}), '')" for name in stored) + ")")
    columns |= {"_rejected": rejected, "_row": F.when(rejected.isNotNull(), shown), "_excusable": excusable}
    columns["_file"] = F.lit(None).cast("string")
    return rows.select(*(columns.get(name, F.col(name)).alias(name) for name in schema.names))


def _read_as(stored: str, zone: str) -> str:
    if stored.startswith("nanos"):
        return "bigint"
    return "timestamp" if stored == "timestamp_ntz" and zone == "UTC" else stored  # saves converting each value


def _is_likely(field: Field, time: Column, zone: str) -> Column:
    """Tests the stored value where it can, since converting between zones is the slowest part of a scan."""
    kind = _read_as(str(field.stored), zone)
    if kind == "bigint":
        return column(str(field.at)).between(FIRST_DAY * DAY * 1000, LAST_DAY * DAY * 1000 - 1)
    first, end = (date(1970, 1, 1) + timedelta(days=day) for day in (FIRST_DAY, LAST_DAY))
    value, kind = (time, "timestamp") if kind == IN_PATH else (column(str(field.at)), kind)
    return (value >= F.lit(str(first)).cast(kind)) & (value < F.lit(str(end)).cast(kind))


def _faults(table: TableLayout, parser: RowParser, columns: dict[str, Column]) -> list[tuple[str, Column, Column]]:
    """The column, the test and the reason for each way in which a row can be unreadable. The time's is first."""
    faults = []
    for name in parser.time:
        time = columns[name]
        likely = F.coalesce(_is_likely(table.fields[name], time, parser.zone), F.lit(False))
        odd = F.concat(F.lit(f'{name}: "'), time.cast("string"), F.lit('" is not a likely time'))
        faults.append((name, ~likely, F.coalesce(odd, F.lit(f"{name}: no time"))))
    for name, field in table.fields.items():
        if field.stored in {"float", "double"} and parser.kinds[name] == layout.NUMBER and not parser.for_model:
            infinite = F.expr(f"abs({quoted(str(field.at))}) <=> double('inf')")
            faults.append((name, infinite, F.lit(f'{name}: "inf" is not a number')))
    return faults


def _with_index(spark: SparkSession, rows: DataFrame, files: list[tuple[int, str]]) -> DataFrame:
    """`rows` have their file's address in `_file`."""
    if len(files) == 1:
        return rows.withColumn("_index", F.lit(files[0][0]))
    # Spark spells a local address in its own way.
    prefix = "" if is_s3(files[0][1]) else "file:"
    unknown = "raise_error(concat('Spark read a file that it was not given: ', _file))"
    if len(files) <= _CASES:
        cases = " ".join(f"WHEN {literal(prefix + uri)} THEN {index}" for index, uri in files)
        return rows.withColumn("_index", F.expr(f"CASE _file {cases} ELSE {unknown} END"))
    values = ",".join(f"({literal(prefix + uri)},{index})" for index, uri in files)
    known = spark.sql(f"VALUES {values} AS files(_file, _index)")
    return rows.join(F.broadcast(known), "_file", "left").withColumn("_index", F.expr(f"nvl(_index, {unknown})"))


def _from_path(uri: str, name: str, table: TableLayout, parser: RowParser) -> str | bool | None:
    """A partition's value, as text that Spark casts to it. False if it is unreadable."""
    field = table.fields[name]
    value, spoilt = typed(cleaned(pa.array([partitions(uri)[str(field.at)]], pa.string())), name, field, parser)
    return False if spoilt is not None and spoilt.any() else value.cast(pa.string())[0].as_py()


def _conversion(name: str, stored: str, kind: str, zone: str) -> str | None:
    """SQL that makes a stored column its kind. None if that takes parsing."""
    own, floating = stored_kind(stored), stored in {"float", "double"}
    if kind in {layout.TEXT, layout.CODE, layout.NUMERAL}:
        if stored == "string":
            return f"nullif(trim({name}), '')" if kind == layout.TEXT else None
        if floating and kind != layout.NUMERAL:
            return f"if(isnan({name}), NULL, {float_text_sql(name)})"
        plain = own in {layout.WHOLE, layout.BOOLEAN, layout.DATE} or stored.startswith("decimal")
        return f"string({name})" if plain else None
    if kind == layout.NUMBER and own in {layout.NUMBER, layout.WHOLE}:
        # In Spark, NaN is greater than infinity.
        return f"if(abs({name}) < double('inf'), double({name}), NULL)" if floating else f"double({name})"
    if kind == layout.TIME and stored.startswith("nanos"):
        instant = f"timestamp_micros({name} div 1000)"
        return instant if stored == "nanos" or zone == "UTC" else f"to_utc_timestamp({instant}, {literal(zone)})"
    if kind == layout.TIME and own in {layout.TIME, layout.DATE}:
        return f"timestamp({name})"
    return None if own != kind else f"bigint({name})" if kind == layout.WHOLE else name

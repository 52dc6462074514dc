"""Copies a database's rows to Parquet files, one for each day, so that the cluster needs no password and no driver."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offkilter import files
from offkilter.connections import Connection, database
from offkilter.errors import OffkilterError
from offkilter.sources.names import fold
from offkilter.sources.tables.config import TableSource, name_parts
from offkilter.sources.tables.formats.listed import ListedFile, Listing
from offkilter.store.manifest import SourceFile

_FETCHED_CELLS = 500_000  # held as Python objects at a time
_FILE_CELLS = 10_000_000  # a day with more has several files
_SORT_MEMORY = "300MB"  # beyond which DuckDB sorts on disk
_UNDATED = "undated"


@dataclass(frozen=True)
class Wanted:
    """What a database is asked for. None is all."""

    columns: tuple[str, ...] | None = None  # folded
    since: date | None = None
    rows: int | None = None


def last_extracted_day(known: Sequence[SourceFile]) -> date | None:
    """None if the time is no column of dates or timestamps. Rows that were dated ahead do not count."""
    days = []
    for file in known:
        with suppress(ValueError):
            days.append(date.fromisoformat(file.uri.rpartition("/")[2][:10]))
    today = datetime.fromtimestamp(max((file.modified for file in known), default=0), UTC).date()
    return max((day for day in days if day <= today), default=None)


def extract(source: TableSource, connection: Connection, wanted: Wanted, folder: str) -> int:
    """Gives the number of rows. One statement reads them all, so they are of one moment."""
    spool, count = Path(folder, "spool"), 0
    spool.mkdir()
    with database(connection, source.address) as session:
        if session.dialect.name == "postgresql":
            session = session.execution_options(postgresql_readonly=True)
        header, statement, time_column = _statement(session, source, wanted.columns, wanted.since)
        names = [each.name for each in statement.selected_columns]
        statement = statement.limit(wanted.rows)
        fetched = session.execute(statement.execution_options(yield_per=max(_FETCHED_CELLS // len(names), 1)))
        for number, rows in enumerate(fetched.partitions()):
            count += len(rows)
            arrays = [_array(values) for values in zip(*rows, strict=True)]
            days = _days(arrays[names.index(time_column)] if time_column else pa.nulls(len(rows)), source.timezone)
            pq.write_table(
                pa.table([days, *arrays], ["day", *map(str, range(len(names)))]), spool / f"{number}.parquet"
            )
    listed = [
        _write(folder, name, rows.rename_columns(names)) for name, rows in _by_day(spool, wanted.since, len(names))
    ]
    shutil.rmtree(spool)
    Listing(columns=header, files=listed).write(folder)
    return count


def _statement(
    session: Any, source: TableSource, columns: tuple[str, ...] | None, since: date | None
) -> tuple[list[str], Any, str | None]:
    """All the columns' names, the SELECT, and the column that dates a row."""
    import sqlalchemy as sql

    if source.table:
        *schemas, name = name_parts(source.table)
        schema = ".".join(map(session.dialect.identifier_preparer.quote, schemas))
        origin: Any = sql.table(name, schema=sql.quoted_name(schema, quote=False) if schema else None)
    else:
        # A colon would start a parameter, and a comment on the last line would swallow the bracket.
        query = str(source.query).strip().removesuffix(";").replace(":", "\\:")
        origin = sql.text(f"{query}\n").columns().subquery("source")
    header = list(session.execute(sql.select(sql.text("*")).select_from(origin).where(sql.false())).keys())
    if twice := [name for name in header if header.count(name) > 1]:
        raise OffkilterError(f'{source.address}: two columns are called "{twice[0]}". Rename one in the query.')
    wanted = [name for name in header if columns is None or fold(name) in columns] or header[:1]
    statement: Any = sql.select(*map(sql.column, wanted)).select_from(origin)
    own_times = {fold(name) for name in source.time_columns[:1]} - set(map(fold, source.columns))
    time_column = next((name for name in wanted if fold(name) in own_times), None)
    if since and time_column:
        # The database's midnight may be up to 26 hours from the source's.
        column: Any = sql.column(time_column)
        statement = statement.where(sql.or_(column >= since - timedelta(days=2), column.is_(None)))
    return header, statement, time_column


def _array(values: Sequence[Any]) -> pa.Array:
    """Numbers, dates and times keep their types. All else is text."""
    types = set(map(type, values)) - {type(None)}
    if Decimal in types and types <= {Decimal, int, float}:
        if all(each is None or Decimal(each).as_tuple().exponent == 0 for each in values):
            values, types = [None if each is None else int(each) for each in values], {int}
        else:
            return pa.array([None if each is None else float(each) for each in values], pa.float64())
    if types and all(issubclass(each, datetime) for each in types):
        is_aware = next(each for each in values if each is not None).tzinfo is not None
        return pa.array(values, pa.timestamp("us", "UTC" if is_aware else None))
    if types <= {int, float} or types in ({str}, {bool}, {date}):
        with suppress(OverflowError, pa.ArrowInvalid):  # a long id keeps its digits as text
            return pa.array(values)
    return pa.array(map(_text, values), pa.string())


def _text(value: Any) -> str | None:
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return json.dumps(value, default=str) if isinstance(value, dict | list) else None if value is None else str(value)


def _days(times: pa.Array, zone: str) -> pa.Array:
    if not pa.types.is_temporal(times.type):
        return pa.nulls(len(times), pa.date32())
    is_instant = getattr(times.type, "tz", None)
    return (pc.local_timestamp(times.cast(pa.timestamp("us", zone))) if is_instant else times).cast(pa.date32())


def _by_day(spool: Path, since: date | None, width: int) -> Iterator[tuple[str, pa.Table]]:
    """Sorted by every column, so that the same rows make the same files in whatever order they came."""
    import duckdb

    if not (pieces := sorted(spool.iterdir())):
        return
    # DuckDB takes a column of nulls for integers, so each column gets the type that its values have anywhere.
    schema = _common_schema([pq.read_schema(each) for each in pieces])
    batches = (batch for each in pieces for batch in pq.read_table(each).cast(schema, safe=False).to_batches())
    with duckdb.connect(config={"memory_limit": _SORT_MEMORY, "temp_directory": f"{spool}/", "threads": 1}) as sorter:
        sorter.execute("SET TimeZone = 'UTC'")
        sorter.register("fetched", pa.RecordBatchReader.from_batches(schema, batches))
        in_order = sorter.sql(f"FROM fetched WHERE day >= DATE '{since or date.min}' OR day IS NULL ORDER BY ALL")
        reader: Any = in_order.to_arrow_reader(_FETCHED_CELLS // width + 1)
        runs = (run for batch in reader for run in _runs_of_days(batch))
        for day, of_day in groupby(runs, lambda run: run["day"][0].as_py()):
            for number, rows in enumerate(_cut(of_day, _FILE_CELLS // width + 1)):
                yield f"{day or _UNDATED}-{number}.parquet", rows.drop_columns("day")


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    def common(name: str) -> pa.DataType:
        types = {schema.field(name).type for schema in schemas} - {pa.null()}
        return types.pop() if len(types) == 1 else pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()

    return pa.schema({name: common(name) for name in schemas[0].names})


def _runs_of_days(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    ends = pc.run_end_encode(batch["day"]).run_ends.to_pylist()
    return (batch[start:end] for start, end in zip([0, *ends], ends, strict=False))


def _cut(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= size:
            rows = pa.Table.from_batches(held)
            held = rows[size:].to_batches()
            yield rows[:size]
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)


def _write(folder: str, name: str, rows: pa.Table) -> ListedFile:
    path = Path(folder, name)
    pq.write_table(rows.combine_chunks(), path, compression="zstd")
    content = path.read_bytes()
    return ListedFile(entry=files.Entry(name, len(content), time.time(), hashlib.sha256(content).hexdigest()))

"""Reading and writing the Parquet files of a table."""

import uuid
from collections.abc import Collection, Iterator, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from offkilter import files
from offkilter.store import Store
from offkilter.store.manifest import Part

# Rows are sorted by customer, so small row groups let a reader skip other customers.
ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 8 << 20


def write_part(store: Store, folder: str, name: str, rows: pa.Table, *, by_day: bool = False) -> tuple[Part, ...]:
    """Write rows to a new file in `folder`. With `by_day`, its days can be replaced one by one. No rows, no file."""
    if not rows.num_rows:
        return ()
    group_rows = max(1, min(ROW_GROUP_ROWS, rows.num_rows * ROW_GROUP_BYTES // max(rows.nbytes, 1)))
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, compression="zstd", row_group_size=group_rows)
    content = sink.getvalue().to_pybytes()
    path = f"{folder}/{name}-{uuid.uuid4().hex[:12]}.parquet"
    files.write(store.uri(path), content)
    days = tuple(sorted(pc.unique(rows["day"]).to_pylist())) if by_day else None
    return (Part(path=path, size=len(content), days=days),)


def scan_parts(
    store: Store,
    parts: Sequence[Part],
    schema: pa.Schema | None = None,
    *,
    days: Collection[date] | None = None,
    where: pc.Expression | None = None,
    columns: list[str] | None = None,
) -> Iterator[pa.Table]:
    """The rows of each part that count, a file at a time. `days` and `where` skip files and row groups."""
    wanted = None if days is None else set(days)
    for part in parts:
        condition = pc.scalar(True) if where is None else where
        if part.days is not None:
            live = [day for day in part.days if wanted is None or day in wanted]
            if not live:
                continue
            if part.stale or len(live) < len(part.days):
                condition &= pc.field("day").isin(pa.array(live, pa.date32()))
        filesystem, path = files.arrow_path(store.uri(part.path))
        yield ds.dataset([path], schema, format="parquet", filesystem=filesystem).to_table(columns, condition)


def read_parts(
    store: Store,
    parts: Sequence[Part],
    schema: pa.Schema | None = None,
    *,
    days: Collection[date] | None = None,
    where: pc.Expression | None = None,
    columns: list[str] | None = None,
) -> pa.Table:
    """`scan_parts`, as one table."""
    pieces = list(scan_parts(store, parts, schema, days=days, where=where, columns=columns))
    if pieces:
        return pa.concat_tables(pieces)
    empty = (schema or pa.schema([])).empty_table()
    return empty.select(columns) if columns and schema else empty

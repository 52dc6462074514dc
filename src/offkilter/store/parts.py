"""Reading and writing the files of a table. A reader gets what was written, or an error that names the file."""

import hashlib
import json
import pickle
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from offkilter import files
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.store.read_cache import FILES, ROWS
from offkilter.store.schemas import concatenated
from offkilter.threads import side_by_side

# Rows are sorted by customer, so small row groups let a reader skip other customers.
ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 8 << 20
# Up to this size a file costs no more to fetch whole than in pieces, so every read checks all of it.
_SMALL_BYTES = 1 << 20
PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)
_UNREADABLE = (OSError, ValueError, pa.ArrowException)


def write_file(store: Store, path: str, content: bytes, days: tuple[date, ...] | None = None) -> Part:
    files.write(store.uri(path), content)
    return Part(path=path, size=len(content), days=days, checksum=zlib.crc32(content))


def read_file(store: Store, part: Part) -> bytes:
    """The whole file, checked."""
    uri = store.uri(part.path)
    try:
        content = files.read(uri)
    except FileNotFoundError:
        if part.path not in store.latest().paths():  # retention or `forget` has moved on from the reader's version
            raise
        raise store.damaged(uri, "is missing") from None
    sound = _parses(part, content) if part.checksum is None else zlib.crc32(content) == part.checksum
    if not sound:
        raise store.damaged(uri)
    return content


def in_arrow_memory(content: bytes) -> pa.Buffer:
    """A scan's thread may let go of its file last. If that is Python's, and Python is exiting, the process aborts."""
    sink = pa.BufferOutputStream()
    sink.write(content)
    return sink.getvalue()


def _parses(part: Part, content: bytes) -> bool:
    """All that can be asked of a file without a checksum."""
    try:
        if part.path.endswith(".parquet"):
            for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches():
                batch.validate(full=True)
        elif part.path.endswith(".json"):
            json.loads(content)
    except _UNREADABLE:
        return False
    return len(content) == part.size


def large_parts(parts: Iterable[Part]) -> list[Part]:
    """Those of which `scan_parts` may check only a piece."""
    return [part for part in parts if part.size > _SMALL_BYTES]


def verify_parts(store: Store, parts: Sequence[Part]) -> None:
    side_by_side(lambda part: len(read_file(store, part)), parts)


@contextmanager
def naming_damage(store: Store, parts: Sequence[Part], errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Tells a damaged file from a failing network or a bad query, which raise the same `errors`."""
    try:
        yield
    except errors:
        verify_parts(store, parts)
        raise


def write_part(store: Store, folder: str, name: str, rows: pa.Table, *, by_day: bool = False) -> tuple[Part, ...]:
    """Write rows to a new file in `folder`. With `by_day`, its days can be replaced one by one. No rows, no file."""
    if not rows.num_rows:
        return ()
    group_rows = max(1, min(ROW_GROUP_ROWS, rows.num_rows * ROW_GROUP_BYTES // max(rows.nbytes, 1)))
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, compression="zstd", row_group_size=group_rows, write_page_checksum=True)
    days = tuple(sorted(pc.unique(rows["day"]).to_pylist())) if by_day else None
    return (write_file(store, f"{folder}/{name}-{uuid.uuid4().hex[:12]}.parquet", sink.getvalue().to_pybytes(), days),)


def scan_parts(
    store: Store,
    parts: Sequence[Part],
    schema: pa.Schema | None = None,
    *,
    days: Collection[date] | None = None,
    where: pc.Expression | None = None,
    columns: list[str] | None = None,
) -> Iterator[pa.Table]:
    """The rows of each part that count, a file at a time. `days` and `where` skip files and row groups.

    Where only a piece of a large file is read, only that piece is checked, by the checksums of its pages.
    """
    wanted = None if days is None else set(days)
    for part in parts:
        condition = pc.scalar(True) if where is None else where
        if part.days is not None:
            live = [day for day in part.days if wanted is None or day in wanted]
            if not live:
                continue
            if part.stale or len(live) < len(part.days):
                condition &= pc.field("day").isin(pa.array(live, pa.date32()))
        is_whole = where is None and columns is None
        read = partial(_rows_of, store, part, schema, columns, condition, is_whole=is_whole)
        # An expression's text leaves out the middle of a long list of values, so its pickle is hashed.
        asked = store.cached and hashlib.sha256(pickle.dumps(condition)).digest()
        key = part.path, part.checksum, schema, repr(columns), asked
        yield ROWS.get(store, key, read, pa.Table.get_total_buffer_size)


def _rows_of(
    store: Store,
    part: Part,
    schema: pa.Schema | None,
    columns: list[str] | None,
    condition: pc.Expression,
    *,
    is_whole: bool,
) -> pa.Table:
    def whole() -> pa.Buffer:
        return in_arrow_memory(read_file(store, part))

    if part.size <= _SMALL_BYTES:
        file = PARQUET.make_fragment(FILES.get(store, (part.path, part.checksum), whole, len))
    elif is_whole:
        file = PARQUET.make_fragment(whole())
    else:
        filesystem, path = files.arrow_path(store.uri(part.path))
        file = PARQUET.make_fragment(path, filesystem)
    with naming_damage(store, [part], _UNREADABLE):
        return file.to_table(schema, columns=columns, filter=condition)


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
        return concatenated(pieces)
    empty = (schema or pa.schema([])).empty_table()
    return empty.select(columns) if columns and schema else empty

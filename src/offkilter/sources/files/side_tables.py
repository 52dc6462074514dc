"""Side tables, such as customers or labels: read as tolerantly as a source, but as text and without Spark."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter import files
from offkilter.errors import OffkilterError
from offkilter.sources.files.cells import as_typed, cleaned, composed
from offkilter.sources.files.config import FileSource
from offkilter.sources.files.content import MB, StoredFile, reading
from offkilter.sources.files.non_data import TOTAL_LABEL, ParsedColumns, non_data
from offkilter.sources.files.pieces import Piece, read_cells
from offkilter.sources.files.schema.discovery import FoundTable, find_tables
from offkilter.sources.layout import AS_DATES, OPEN, FieldLayout
from offkilter.sources.names import position, suggestion
from offkilter.sources.parsing.dates import DAY
from offkilter.sources.parsing.numbers import parse_numbers, without_missing
from offkilter.sources.parsing.times import Timestamps, are_midnights, date_order, mask, parse_timestamps

MAX_BYTES = 512 * MB  # it is held in memory


def read_small_table(uri: str, expected: Collection[str] = (), content: bytes | None = None) -> pa.Table:
    """Every column is text, and a blank cell is null. Names that are `expected` help to find the header."""
    entry = files.Entry(uri, len(content), 0, "") if content else files.stat(uri)
    if entry is None:
        raise OffkilterError(f"{uri}: there is no such file.")
    if entry.size > MAX_BYTES:
        raise too_large(uri)
    with reading(uri):
        stored = StoredFile(uri, entry.size, fetched=content)
        tables = [_texts(found) for found in find_tables(stored, FileSource(path="."), expected)]
    if not tables:
        raise OffkilterError(f"{uri}: is empty.")
    return pa.concat_tables(tables, promote_options="default")


def too_large(uri: str) -> OffkilterError:
    return OffkilterError(f"{uri}: a side table may have up to {MAX_BYTES // MB} MB, once unpacked.")


def _texts(found: FoundTable) -> pa.Table:
    header = {key: name for key, name in found.header.items() if name}
    for name in header.values():
        position(name, list(header.values()), str(found.content))  # refuses two columns of one name
    table = found.table.replace(fields={name: FieldLayout(at=key) for key, name in header.items()})
    stored, batches, size, by_hand = found.content.stored, [], 0, table.format in {"csv", "xlsx"}
    parsed = ParsedColumns(header, {}, None, frozenset(), None)
    for cells in read_cells(Piece(stored.uri, stored.size, table), content=found.content):
        skipped = non_data(cells, parsed) if by_hand else np.zeros(cells.length, bool)
        for row, fault in cells.faults.items():
            # People leave off the empty cells at the end of a row that they type.
            short = table.format == "csv" and cells.texts([row])[0].count(table.delimiter) < table.width
            if not skipped[row] and not short:
                raise OffkilterError(f"{found.content}: {fault}: {cells.texts([row])[0][:200]}")
        columns = [composed(cleaned(as_typed(cells.values(key)))) for key in header]
        batches.append(pa.record_batch(columns, names=list(header.values())).filter(pa.array(~skipped)))
        if (size := size + batches[-1].nbytes) > MAX_BYTES:
            raise too_large(stored.uri)
    rows = pa.Table.from_batches(batches, pa.schema(dict.fromkeys(header.values(), pa.string())))
    return rows[:-1] if by_hand and _ends_in_total(rows) else rows


def _ends_in_total(rows: pa.Table) -> bool:
    """Total is also a company, so each figure beside it must be the sum or the count of the cells above."""
    filled = [column for column in rows.columns if rows.num_rows > 1 and column[-1].is_valid]
    if len(filled) < 2 or not re.match(TOTAL_LABEL, filled[0][-1].as_py()):
        return False
    return all(_sums_up(column.combine_chunks().drop_null(), rows.num_rows - 1) for column in filled[1:])


def _sums_up(cells: pa.Array, rows: int) -> bool:
    for decimal in ".,":
        numbers = parse_numbers(cells, decimal)[0].to_numpy(zero_copy_only=False)
        if np.isclose(numbers[-1], [np.nansum(numbers[:-1]), len(cells) - 1, rows], rtol=1e-9, atol=0.011).any():
            return True
    return False


def small_column(table: pa.Table, name: str, where: str) -> pa.ChunkedArray:
    """The column of this name, whatever its case and spacing. `where` starts any error's message."""
    index = position(name, table.column_names, where)
    if index is None:
        raise OffkilterError(f'{where}: no column "{name}".{suggestion(name, table.column_names)}')
    return table.column(index)


def parse_times(table: pa.Table, name: str, where: str, zone: str = "UTC") -> pa.Array:
    """UTC instants. Times without an offset are in `zone`, and a blank is null."""
    return _timestamps(table, name, where, zone).instants(zone)


def parse_dates(table: pa.Table, name: str, where: str, zone: str = "UTC") -> pa.Array:
    """Local dates in `zone`. A blank is null."""
    timestamps = _timestamps(table, name, where, zone)
    return pa.array((timestamps.wall(zone) // DAY).astype(np.int32), pa.date32(), mask=~timestamps.valid)


def _timestamps(table: pa.Table, name: str, where: str, zone: str) -> Timestamps:
    texts = without_missing(small_column(table, name, where).combine_chunks())
    order, example = date_order(texts.drop_null().unique())
    if order == OPEN:  # the start and the end of a period are written alike
        every = pa.concat_arrays([column.combine_chunks() for column in table.columns]).drop_null().unique()
        order = date_order(every.filter(pc.match_substring_regex(every, r"^\d\d?[-/]\d\d?[-/]\d\d")))[0] or OPEN
    if order == OPEN:
        raise OffkilterError(
            f'{where}: column "{name}" has dates such as "{example}" that can be read in more than one order.'
            " Write them like 2025-12-31."
        )
    style = AS_DATES if are_midnights(texts.unique(), zone, order) else None
    timestamps = parse_timestamps(texts, zone, order, style)
    if len(unreadable := texts.filter(pa.array(mask(texts.is_valid()) & ~timestamps.valid))):
        raise OffkilterError(f'{where}: "{unreadable[0]}" in column "{name}" is not a date. Write it like 2025-12-31.')
    return timestamps

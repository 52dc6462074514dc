"""Enough of a table to tell how to read it, without reading a large one whole."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources.files.cells import Cells
from offkilter.sources.files.content import MB, Content
from offkilter.sources.files.non_data import TOTAL_LABEL
from offkilter.sources.files.pieces import Piece, can_split, read_cells
from offkilter.sources.layout import Key, TableLayout
from offkilter.sources.origins import is_table_file
from offkilter.sources.parsing.times import mask

_RUN, _RUNS = MB // 2, 2
SAMPLED = _RUN * _RUNS  # bytes of text
_WINDOWS, _WINDOW = 24, MB // 8  # spread over a file that can be entered anywhere
_STREAMED_RUNS = 16  # of 4 MB, from the start of one that can't
_KEPT = 20_000  # distinct values of a column in each run


def first_rows(content: Content, table: TableLayout, readings: bool) -> tuple[list[Cells], bool]:
    """The first megabyte or so, and whether that is all."""
    whole = Piece(content.stored.uri, content.stored.size, table)
    runs = list(islice(read_cells(whole, readings=readings, content=content, block=_RUN), _RUNS))
    return runs, len(runs) < _RUNS or runs[-1].last


def column_of(runs: list[Cells], key: Key) -> pa.Array:
    """Its values in the rows that look like data."""
    parts = [cells.values(key).filter(pa.array(_likely_data(cells))) for cells in runs]
    return pa.concat_arrays(parts) if parts else pa.nulls(0, pa.string())


def further_values(
    content: Content, table: TableLayout, readings: bool, keys: Collection[Key]
) -> dict[Key, list[pa.Array]]:
    found: dict[Key, list[pa.Array]] = {key: [] for key in keys}
    for cells in _further_rows(content, table, readings):
        for key, parts in found.items():
            distinct = column_of([cells], key).unique()
            parts.append(distinct.take(np.arange(0, len(distinct), len(distinct) // _KEPT + 1)))
    return found


def _further_rows(content: Content, table: TableLayout, readings: bool) -> Iterator[Cells]:
    uri, size = content.stored.uri, content.stored.size
    content = Piece(uri, size, table).content() if is_table_file(uri) else content
    if not can_split(table) or size < 2 * _WINDOWS * _WINDOW:
        yield from islice(read_cells(Piece(uri, size, table), readings=readings, content=content), _STREAMED_RUNS)
        return
    for index in range(1, _WINDOWS + 1):
        end = size * index // _WINDOWS
        start = size * (index - 1) // _WINDOWS if table.format == "parquet" else end - _WINDOW
        yield from islice(read_cells(Piece(uri, size, table, start, end), readings=readings, content=content), 8)


def _likely_data(cells: Cells) -> np.ndarray:
    if cells.likely_data is None:
        likely = np.ones(cells.length, bool)
        likely[list(cells.faults)] = False
        if cells.length and 0 in cells.columns:  # a table that a person may have added totals and remarks to
            likely &= ~mask(pc.match_substring_regex(cells.columns[0], TOTAL_LABEL))
            filled = sum(pc.binary_length(column).fill_null(0).to_numpy() > 0 for column in cells.columns.values())
            likely &= (filled > 1) | (np.median(filled) <= 1)
        cells.likely_data = likely
    return cells.likely_data

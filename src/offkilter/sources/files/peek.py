"""Tells without Spark whether files have rows in a span of time, so that no cluster starts for a day to come."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from offkilter.config import Pipeline
from offkilter.sources.files.cells import Cells
from offkilter.sources.files.content import MB, reading
from offkilter.sources.files.formats import parquet
from offkilter.sources.files.parsing.rows import RowParser, row_moments
from offkilter.sources.files.pieces import Piece, read_cells
from offkilter.sources.files.schema.layout import Layout
from offkilter.store.manifest import SourceFile

_BUDGET = 200 * MB  # of cells: a few seconds


def has_rows_between(pipeline: Pipeline, files: Sequence[SourceFile], start: datetime, end: datetime) -> bool | None:
    """Whether a row has start <= time < end, be it kept or not. None if that is too costly, or takes Spark, to tell."""
    low, high = ((each - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) for each in (start, end))
    left = _BUDGET
    for file in reversed(files):
        layout = Layout.of(file.layout)
        recipe = RowParser.of(pipeline, layout.kinds)
        if not recipe.time:
            return None
        for table in layout.tables:
            times = table.model_copy(update={"fields": {name: table.fields[name] for name in recipe.time}})
            with reading(file.uri):
                for cells in _candidates(Piece(file.uri, file.size, times), recipe, low, high):
                    moments = row_moments(cells, times, recipe)
                    utc = moments.utc(recipe.zone)[moments.valid]
                    if ((utc >= low) & (utc < high)).any():
                        return True
                    if (left := left - sum(column.nbytes for column in cells.columns.values())) < 0:
                        return None
    return False


def _candidates(piece: Piece, recipe: RowParser, low: int, high: int) -> Iterator[Cells]:
    """The table's times, less those that Parquet's statistics rule out."""
    table, field = piece.table, piece.table.fields[recipe.time[0]]
    if len(recipe.time) > 1 or table.wide or not str(field.stored).startswith(("timestamp", "nanos", "date")):
        yield from read_cells(piece, readings=recipe.readings)
        return
    file = parquet.opened(piece.content())
    column = [each.path for each in file.schema].index(field.at)
    for group in reversed(range(file.num_row_groups)):
        known = file.metadata.row_group(group).column(column).statistics
        if known is not None and known.has_min_max:
            ends = Cells({field.at: pa.array([known.min, known.max])}, 2)
            first, last = row_moments(ends, table, recipe).utc(recipe.zone)
            if last < low or first >= high:
                continue
        yield from parquet.batches(file, [field.at], [group])

"""A look at whose rows small files hold, without Spark."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config import Pipeline
from offkilter.config.source import FILE
from offkilter.errors import DamagedFile
from offkilter.sources.files.content import MB
from offkilter.sources.files.parsing.rows import RowParser, read_rows
from offkilter.sources.files.parsing.times import INSTANT
from offkilter.sources.files.pieces import Piece
from offkilter.sources.files.schema.layout import Layout
from offkilter.store.manifest import SourceFile

_BUDGET = 20 * MB  # of files: a few seconds
_ROWS = pa.schema({"customer": pa.string(), "time": INSTANT})


def customers_and_times(
    pipeline: Pipeline, files: Sequence[SourceFile], start: datetime, end: datetime
) -> pa.Table | None:
    """Of the rows with start <= time < end. None if that is too costly, or takes Spark, to tell."""
    recipes = [RowParser.of(pipeline, Layout.of(file.layout).kinds) for file in files[:1]]
    if sum(file.size for file in files) > _BUDGET or not all(
        _has_customer(pipeline, each) and each.time for each in recipes
    ):
        return None
    wanted = (pc.field("time") >= start) & (pc.field("time") < end) & pc.field("customer").is_valid()
    try:
        return pa.Table.from_batches([rows.filter(wanted) for file in files for rows in _rows(pipeline, file)], _ROWS)
    except DamagedFile:
        return None


def first_customers(pipeline: Pipeline, file: SourceFile) -> set[str]:
    """Those at the start of a file. None where they take Spark to tell."""
    if not _has_customer(pipeline, RowParser.of(pipeline, Layout.of(file.layout).kinds)):
        return set()
    rows = next(_rows(pipeline, file), None)
    return set(rows["customer"].drop_null().unique().to_pylist()) if rows else set()


def _has_customer(pipeline: Pipeline, recipe: RowParser) -> bool:
    return bool(recipe.customer) or pipeline.source.customer in {None, FILE}


def _rows(pipeline: Pipeline, file: SourceFile) -> Iterator[pa.RecordBatch]:
    layout = Layout.of(file.layout)
    recipe = RowParser.of(pipeline, layout.kinds)
    for table in layout.tables:
        piece = Piece(file.uri, file.size, table)
        name = piece.content().name if pipeline.source.customer else pipeline.name
        for rows in read_rows(piece, recipe):
            customers = rows[recipe.customer] if recipe.customer else pa.repeat(name, rows.num_rows)
            times = rows[recipe.time[0]] if recipe.time else pa.nulls(rows.num_rows, INSTANT)
            yield pa.record_batch([customers, times], _ROWS)

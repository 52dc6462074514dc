"""Reads a source as a run does, but with Arrow alone."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter.config import load_pipeline
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.pieces import split
from offkilter.sources.files.rows import read_rows
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter.sources.layout import Layout
from offkilter.sources.needs import RowParser
from tests.pipelines import write_pipeline


def inspected(folder, files, source=None, **keys):
    """Saves `files` (name: text or bytes) under `folder/data`. Gives the pipeline and its inspected files."""
    for name, content in files.items():
        path = folder / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    pipeline = load_pipeline(write_pipeline(folder, source, **{"metrics": {"spend": "sum(amount)"}} | keys))
    return pipeline, inspect_files(pipeline, list_files(pipeline.source.path))


def rows_of(pipeline, files, piece_size=1 << 30):
    """Dicts of the columns in use, with times as UTC text, and `_rejected` and `_row` only where they are set."""
    rows = []
    for file in files:
        layout = Layout.of(file.layout)
        parser = RowParser.of(pipeline, layout.kinds)
        for piece in (piece for table in layout.tables for piece in split(file.uri, file.size, table, piece_size)):
            rows += [row for batch in read_rows(piece, parser) for row in batch.drop_columns("_excusable").to_pylist()]
    return [
        {name: _shown(value) for name, value in row.items() if value or name not in {"_rejected", "_row"}}
        for row in rows
    ]


def _shown(value):
    return value.replace(tzinfo=None).isoformat(" ").removesuffix(":00") if hasattr(value, "tzinfo") else value


def read(folder, content, source=None, name="a.csv", **keys):
    """`content` is one file's, or a dict of files."""
    return rows_of(*inspected(folder, content if isinstance(content, dict) else {name: content}, source, **keys))


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    sink = io.BytesIO()
    book.save(sink)
    return sink.getvalue()

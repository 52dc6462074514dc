"""A small input that stands for a huge one is read, or refused with its limit."""

import bz2
import gzip
import io
import lzma
import zipfile

import openpyxl
import pyarrow as pa
import pytest

from offkilter import OffkilterError
from offkilter.config import load_pipeline
from offkilter.sources.files import content
from tests.pipelines import write_pipeline
from tests.sources.files.test_rows import CLEAN, JSON, ROWS, TYPED, zipped
from tests.sources.reading import read

MB = content.MB
PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda raw: pa.compress(raw, "zstd", asbytes=True),
}


@pytest.mark.parametrize("packing", PACKERS)
def test_filler_that_unpacks_without_end(tmp_path, packing):
    pack = PACKERS[packing]
    with pytest.raises(OffkilterError, match="may unpack to 500 times its size"):
        read(tmp_path, pack(CLEAN.encode()) + pack(b"\n" * 4 * MB) * 500)


def test_filler_in_an_archive(tmp_path, monkeypatch):
    archive = zipped(a=CLEAN + "\n" * 8 * MB)
    assert read(tmp_path, archive) == ROWS
    monkeypatch.setattr(content, "_ANY_GROWTH", MB)
    with pytest.raises(OffkilterError, match="may unpack to 500 times its size"):
        read(tmp_path, archive)


def test_quotes_that_never_end(tmp_path):
    assert read(tmp_path, CLEAN + 'a","\n' * 20_000 + CLEAN)[-3:] == ROWS


ODD = {
    "a line may have up to 16 MB": lambda: CLEAN + "x" * 17 * MB,
    "up to 200,000 columns": lambda: "," * MB,
    "far fewer cells": lambda: "account,at,amount" + ",x" * 20_000 + "\n" + "a,2025-03-14,1\n" * 5000,
    "lines in a row": lambda: CLEAN + "x\n" * MB,
    "nested too deeply": lambda: '[{"a":' * 100_000,
    "differ in up to 2,000 keys": lambda: JSON[0] + "".join(f'\n{{"k{n}": 1}}' for n in range(30_000)),
    "up to 10,000 files": lambda: zipped(**{str(n): "a" for n in range(10_001)}),
}


@pytest.mark.parametrize("limit", ODD)
def test_a_shape_that_no_export_has(tmp_path, limit):
    with pytest.raises(OffkilterError, match=limit):
        read(tmp_path, ODD[limit]())


def with_stray(cell, **stray):
    book = openpyxl.Workbook()
    for row in (["account", "at", "amount"], *TYPED):
        book.active.append(row)
    for key, value in stray.items():
        setattr(book.active[cell], key, value)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize("cell", ["CQ1048576", "XFD1048576", "XFD2000"])
def test_a_stray_cell_far_from_the_table(tmp_path, cell):
    with pytest.raises(
        OffkilterError, match=f"may span 20,000,000 cells, and one reaches column {cell.strip('0123456789')}"
    ):
        read(tmp_path, with_stray(cell, value="x"))
    assert read(tmp_path, with_stray(cell, number_format="0.0")) == ROWS


def test_a_stray_cell_within_the_limit(tmp_path):
    assert read(tmp_path, with_stray("D100000", value="checked by Ann")) == ROWS


@pytest.mark.parametrize("value", ["", ' office:value-type="float" office:value="1"'])
def test_cells_that_an_open_document_repeats(tmp_path, value):
    def row(cells):
        return "".join(f'<table:table-cell office:value-type="string" office:string-value="{c}"/>' for c in cells)

    rows = "".join(
        f"<table:table-row>{row(cells)}</table:table-row>" for cells in [["account", "at", "amount"], *TYPED]
    )
    rows += '<table:table-row table:number-rows-repeated="1048000">'
    rows += f'<table:table-cell table:number-columns-repeated="90"{value}/></table:table-row>'
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    if value:
        with pytest.raises(OffkilterError, match="may span 20,000,000 cells"):
            read(tmp_path, sink.getvalue())
    else:
        assert read(tmp_path, sink.getvalue()) == ROWS


LISTS = "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]"
MERGES = "[&a0 {x: 1}, " + ", ".join(f"&a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60)) + "]"


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        (f"every: {LISTS}", "1,000,000 characters"),
        (f"notify: {MERGES}", "1,000,000 characters"),
        ("dimensions: &a [*a]", "1,000,000 characters"),
        ("every: " + "[" * 1000, "nested too deeply"),
        ("#" * MB, "1,000,000 bytes"),
        ("every: 99999999999999w", "up to 100000d"),
    ],
    ids=len,
)
def test_a_pipeline_file_that_stands_for_too_much(tmp_path, line, limit):
    file = write_pipeline(tmp_path)
    file.write_text(file.read_text() + line)
    with pytest.raises(OffkilterError, match=limit):
        load_pipeline(file)


def test_an_ordinary_alias_is_read(tmp_path):
    file = write_pipeline(tmp_path)
    file.write_text(file.read_text() + "dimensions: &both [a, b]\nexplain_by: *both\n")
    assert load_pipeline(file).explain_by == ["a", "b"]

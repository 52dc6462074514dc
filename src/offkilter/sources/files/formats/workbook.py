"""Spreadsheets: xlsx, xls and ods."""

import io
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from datetime import date, timedelta
from itertools import groupby
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.sources.files.cells import Cells, cell_text, heading
from offkilter.sources.files.content import MB, Content, damaged
from offkilter.sources.files.schema.header import LOOKED_AT
from offkilter.sources.layout import Key

MAX_BYTES = 50 * MB  # a sheet is read in memory, where it takes some 20 times its size
_MAX_UNPACKED = 20 * MAX_BYTES
_MAX_CELLS = 20_000_000  # from A1 to the last row and column: calamine keeps the empty ones too
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>\s*<(?!/)""")


def sheets(content: Content, only: int | None = None) -> dict[int, tuple[str, list[list[Any]]]]:
    """The name and the rows of each visible sheet that is not empty, by its position."""
    import python_calamine as calamine

    stream = io.BytesIO(content.whole(MAX_BYTES, "a workbook"))
    members = zipfile.ZipFile(stream).infolist() if zipfile.is_zipfile(stream) else []
    if sum(member.file_size for member in members) > _MAX_UNPACKED:
        raise OffkilterError(f"{content}: a workbook may unpack to {_MAX_UNPACKED // MB} MB. Save it as CSV.")
    for member in members:
        if member.filename.startswith("xl/") and member.filename.endswith(".xml"):
            _limit_extent(zipfile.ZipFile(stream), member)
        elif member.filename == "content.xml":
            _limit_repeats(zipfile.ZipFile(stream), member)
    merges = not any(member.filename == "content.xml" for member in members)  # calamine has none for ods
    stream.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        found = {
            index: (sheet.name, _rows(book.get_sheet_by_index(index, load_merged_cells=merges), merges))
            for index, sheet in enumerate(book.sheets_metadata)
            if only in {None, index}
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.PasswordError:
        raise OffkilterError(f"{content}: is locked with a password. Save it without one.") from None
    except calamine.CalamineError as error:
        raise damaged(content.stored.uri, f"it can not be read as a workbook: {error}") from None
    return {index: sheet for index, sheet in found.items() if sheet[1]}


def _limit_extent(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Before calamine sees it, which ends the whole process when memory runs out."""
    last_column, last_row, chunk = b"A", 0, b""
    with archive.open(member) as stream:
        while more := stream.read(MB):
            chunk = chunk[-1000:] + more
            if cells := _FILLED_CELL.findall(chunk):
                columns, rows = map(set, zip(*cells, strict=True))
                last_column = max(last_column, *columns, key=lambda letters: (len(letters), letters.upper()))
                last_row = max(last_row, *(int(row[:12]) for row in rows))
    width = sum((letter - 64) * 26**place for place, letter in enumerate(last_column.upper()[::-1][:8]))
    _limit_cells(last_row * width, f"column {last_column.decode()[:8]} and row {last_row}")


def _limit_repeats(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """The same for ods, which has no addresses but says how often a row or a cell is repeated."""
    row = column = height = width = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height, width
        if tag == "table:table":
            row = height = width = 0
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag.endswith("table-cell"):
            column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                height, width = row, max(width, column)
                _limit_cells(height * width, f"column {width} and row {height}")

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with archive.open(member) as stream, suppress(expat.ExpatError, ValueError):  # calamine will say what is wrong
        parser.ParseFile(stream)


def _limit_cells(count: int, corner: str) -> None:
    if count > _MAX_CELLS:
        raise OverflowError(
            f"a sheet may span {_MAX_CELLS:,} cells, and one reaches {corner}. Clear stray cells, or save it as CSV"
        )


def _rows(sheet: Any, merges: bool) -> list[list[Any]]:
    height, width = (last + 1 for last in sheet.end or (0, 0))
    _limit_cells(height * width, f"column {width} and row {height}")
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A name or a date that is merged over rows is that of each. A number is not: it would be counted again.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        if top < len(rows) and left < len(rows[top]) and isinstance(rows[top][left], str | date):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    runs = groupby(rows[LOOKED_AT:], key=lambda row: row.count("") == len(row))
    return rows[:LOOKED_AT] + [row for blank, run in runs for row in ([next(run)] if blank else run)]


def headings(row: list[Any]) -> list[str]:
    return [heading(_text(value, False)) for value in row]


def parse(rows: list[list[Any]], commas: Collection[Key]) -> Cells:
    columns: dict[Key, pa.Array] = {
        index: pa.array([_text(value, index in commas) for value in values], pa.string())
        for index, values in enumerate(zip(*rows, strict=True))
    }
    return Cells(columns, len(rows))


def _text(value: Any, comma: bool) -> str:
    if isinstance(value, timedelta):  # a clock in the format [h]:mm
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return cell_text(getattr(value, "value", value), comma=comma)  # an error, such as #DIV/0!, has its text there

"""Spreadsheets: xlsx, xls and ods."""

import io
import zipfile
from collections.abc import Collection
from datetime import date, timedelta
from typing import Any

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.source.cells import Cells, cell_text, heading
from offkilter.source.content import MB, Content, damaged
from offkilter.source.layout import Key

MAX_BYTES = 50 * MB  # a sheet is read in memory, where it takes some 20 times its size
_MAX_UNPACKED = 20 * MAX_BYTES


def sheets(content: Content, only: int | None = None) -> dict[int, tuple[str, list[list[Any]]]]:
    """The name and the rows of each visible sheet that is not empty, by its position."""
    import python_calamine as calamine

    stream = io.BytesIO(content.whole(MAX_BYTES, "a workbook"))
    members = zipfile.ZipFile(stream).infolist() if zipfile.is_zipfile(stream) else []
    if sum(member.file_size for member in members) > _MAX_UNPACKED:
        raise OffkilterError(f"{content}: a workbook may unpack to {_MAX_UNPACKED // MB} MB. Save it as CSV.")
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


def _rows(sheet: Any, merges: bool) -> list[list[Any]]:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A name or a date that is merged over rows is that of each. A number is not: it would be counted again.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        if top < len(rows) and left < len(rows[top]) and isinstance(rows[top][left], str | date):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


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

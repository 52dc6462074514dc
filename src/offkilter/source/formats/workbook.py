"""Spreadsheets: xlsx, xls and ods."""

import io
import zipfile
from collections.abc import Collection
from datetime import timedelta
from typing import Any

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.source.cells import Cells, cell_text, heading
from offkilter.source.content import MB, Content
from offkilter.source.layout import Key

MAX_BYTES = 50 * MB  # a sheet is read in memory, where it takes some 20 times its size
_MAX_UNPACKED = 20 * MAX_BYTES


def sheets(content: Content, only: int | None = None) -> dict[int, tuple[str, list[list[Any]]]]:
    """The name and the rows of each visible sheet that is not empty, by its position."""
    import python_calamine as calamine

    stream = io.BytesIO(content.whole(MAX_BYTES, "a workbook"))
    if (
        zipfile.is_zipfile(stream)
        and sum(each.file_size for each in zipfile.ZipFile(stream).infolist()) > _MAX_UNPACKED
    ):
        raise OffkilterError(f"{content}: a workbook may unpack to {_MAX_UNPACKED // MB} MB. Save it as CSV.")
    stream.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        found = {
            index: (sheet.name, book.get_sheet_by_index(index).to_python())
            for index, sheet in enumerate(book.sheets_metadata)
            if only in {None, index}
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.CalamineError as error:
        raise OffkilterError(f"{content}: can not be read as a workbook ({error}). Save it again.") from None
    return {index: sheet for index, sheet in found.items() if sheet[1]}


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
    return cell_text(value, comma=comma)

"""Finds the tables in a file: their format, and their columns."""

import io
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from offkilter.errors import OffkilterError
from offkilter.sources.files.config import FileSource
from offkilter.sources.files.content import MB, Content, StoredFile, next_line
from offkilter.sources.files.formats import delimited, json_records, libsvm, parquet, workbook
from offkilter.sources.files.pieces import can_split, header_of
from offkilter.sources.files.schema.header import LOOKED_AT, find_header
from offkilter.sources.files.text import as_text, encoding_of
from offkilter.sources.layout import Key, TableLayout
from offkilter.sources.names import fold, suggestion

MAX_UNSPLIT = 2048 * MB  # one task has to read all of it
_HEAD = MB // 4
_CHECKED = 8 * MB
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class FoundTable:
    content: Content
    table: TableLayout  # with no fields yet
    header: dict[Key, str]
    types: dict[str, str] = field(default_factory=dict)  # where the format has them


def find_tables(stored: StoredFile, source: FileSource, wanted: Collection[str]) -> list[FoundTable]:
    """`wanted` are names that the header is expected to have. A file with nothing in it has no table."""
    found = [each for content in stored.contents for each in _in_content(content, source, wanted)]
    if stored.size > MAX_UNSPLIT and not all(can_split(each.table) for each in found):
        raise OffkilterError(
            f"{stored.uri}: a compressed or UTF-16 file may have up to {MAX_UNSPLIT // MB:,} MB, since one task must"
            " read all of it. Split it, or save it as Parquet or as plain UTF-8."
        )
    return found


def _in_content(content: Content, source: FileSource, wanted: Collection[str]) -> list[FoundTable]:
    head = content.head(_HEAD)
    if content.packing and len(head) == _HEAD and content.stored.size <= _CHECKED:
        with content.open() as stream:  # a copy that was cut short should not get as far as the cluster
            while stream.read(MB):
                pass
    table_in = partial(TableLayout, packing=content.packing, member=content.member)
    if head.startswith(b"PAR1"):
        types = parquet.stored_types(parquet.opened(content))
        return [FoundTable(content, table_in(format="parquet"), {name: name for name in types}, types)]
    if head.startswith(_WORKBOOK_MAGIC):
        return _in_workbook(content, table_in(format="xlsx"), source.sheet, wanted)
    if source.format in {"parquet", "xlsx"} and head:
        raise OffkilterError(f"source.format: {content} is not {source.format}.")
    encoding = encoding_of(head, source.encoding)
    with content.open() as stream:
        reader = as_text(stream if len(head) == _HEAD else io.BytesIO(head), encoding)
        text = reader.read(_HEAD) + next_line(reader)
    if not text.strip(" \n\t\x00\x1a"):
        return []
    controls = "\x01\x02\x03\x04\x05\x06\x07".replace(source.delimiter or " ", "")
    if sum(text.count(mark, 0, 4096) for mark in controls) > 8:
        raise OffkilterError(
            f"{content}: is not CSV, Parquet, JSON, a workbook or libsvm. Move it, or narrow the path."
        )
    start = next((line for line in text.split("\n", 20) if line.strip() and not line.startswith(("//", "```"))), "")
    is_json = start.lstrip().startswith(("{", "[{", "[ ", "[]")) or start.strip() == "["
    if source.format == "jsonl" or (is_json and not source.format):
        table = table_in(format="jsonl" if json_records.is_lines(text, wanted) else "json", encoding=encoding)
        header = header_of(content, table)
        return [FoundTable(content, table, header)] if header or table.format == "jsonl" else []
    if source.format == "libsvm" or (not source.format and libsvm.is_libsvm(text)):
        table = table_in(format="libsvm", encoding=encoding)
        return [FoundTable(content, table, {name: name for name in libsvm.COLUMNS}, libsvm.COLUMNS)]
    delimiter, above, names = delimited.sniff(text, wanted, source.delimiter)
    table = table_in(format="csv", encoding=encoding, delimiter=delimiter, header=above, width=len(names))
    return [FoundTable(content, table, dict(enumerate(names)))]


def _in_workbook(content: Content, table: TableLayout, chosen: list[str], wanted: Collection[str]) -> list[FoundTable]:
    sheets = workbook.sheets(content)
    names = [name for name, _ in sheets.values()]
    for name in chosen:
        if name != "*" and fold(name) not in map(fold, names):
            hint = suggestion(name, names).replace("columns", "sheets")
            raise OffkilterError(f'source.sheet: no sheet "{name}" in {content}.{hint}')
    candidates = []
    for index, (name, rows) in sheets.items():
        top = [workbook.headings(row) for row in rows[:LOOKED_AT]]
        above, matches = find_header(top, wanted)
        own = table.replace(sheet=index, header=above, width=len(top[above]))
        fit = (matches, len(rows) > above + 1)
        candidates.append((name, fit, FoundTable(content, own, dict(enumerate(top[above])))))
    if chosen and chosen != ["*"]:
        return [found for name, _, found in candidates if fold(name) in map(fold, chosen)]
    best = [(name, found) for name, fit, found in candidates if fit == max(fit for _, fit, _ in candidates)]
    if not wanted and not chosen and best:  # then the sheet with the most rows, and those that are like it
        header = max(best, key=lambda each: len(sheets[each[1].table.sheet][1]))[1].header
        best = [(name, found) for name, found in best if found.header == header]
    if len(best) > 1 and not chosen:
        listed = ", ".join(f'"{name}"' for name, _ in best)
        raise OffkilterError(
            f'source.sheet: the sheets {listed} of {content} all fit. Name those to read, or write "*" for all of them.'
        )
    return [found for _, found in best]

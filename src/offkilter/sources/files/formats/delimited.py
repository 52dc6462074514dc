"""CSV and its kin. Arrow parses regular blocks; Python's csv module takes those with anything odd in them.

Arrow alone lost all 1,000 rows after one stray quote without a word, and can only skip a row that lacks its last cell.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from offkilter.sources.files.cells import Cells, heading
from offkilter.sources.files.schema.header import LOOKED_AT, find_header
from offkilter.sources.layout import TableLayout

_DELIMITERS = ",;\t|"
_ENOUGH_CELLS = 50_000  # to find a header by, in a table with very many columns
_FILLER = re.compile(r"\n(?:[ \t,;|]*+\n){100,}+")  # so many blank rows say no more than one
_MAX_BARE_LINES = 200_000  # in a block. Each is a rejected row, and those are slow.
_MAX_COLUMNS = 200_000
_MAX_CELLS = 20_000_000  # in a block, once its short rows are filled up


def sniff(head: str, wanted: Collection[str], delimiter: str | None) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines above the header, and the header."""
    lines = head.split("\n", LOOKED_AT)[:LOOKED_AT]
    told = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0])  # Excel's own hint
    if told:
        lines[0] = ""
    candidates: list[tuple[tuple[int, ...], tuple[str, int, list[str]]]] = []
    for mark in [told[1]] if told else dict.fromkeys((delimiter or "") + _DELIMITERS):
        if candidates and not any(mark in line for line in lines):
            continue
        if any(line.count(mark) >= _MAX_COLUMNS for line in lines):
            raise OverflowError(f"a table may have up to {_MAX_COLUMNS:,} columns")
        starts, rows, cells = [], [], 0
        for start, _, row in _records(lines, mark, None):
            starts.append(start)
            rows.append([heading(cell) for cell in row])
            if (cells := cells + len(row)) > _ENOUGH_CELLS:
                break
        index, matches = find_header(rows, wanted)
        width = len(rows[index])
        fitting = sum(len(row) >= width and not any(row[width:]) for row in rows[index:]) if width > 1 else 0
        rank = (matches, mark == delimiter and width > 1, fitting, width)
        candidates.append((rank, (mark, starts[index], rows[index])))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def split_header(block: str, table: TableLayout) -> tuple[list[str], str]:
    """The header, and what follows it, of the block that starts a file."""
    lines = block.split("\n", table.header + LOOKED_AT)[table.header :]
    _, end, row = next(_records(lines[:LOOKED_AT], table.delimiter, None), (0, 0, []))
    return [heading(cell) for cell in row], "\n".join(lines[end:])


def starts_row(line: str, table: TableLayout) -> bool:
    """False for a line that is likely to be the inside or the end of a quoted cell."""
    return line.count('"') % 2 == 0 and 2 * (line.count(table.delimiter) + 1) > table.width


def parse(block: str, table: TableLayout, needed: int) -> Cells:
    """`needed` is how many cells a row must have to reach every column in use."""
    block = _FILLER.sub("\n\n", block)
    return _regular(block, table) or _irregular(block, table, needed)


def _regular(block: str, table: TableLayout) -> Cells | None:
    """None unless every line is one whole row."""
    content, mark = block.rstrip("\n").encode(), table.delimiter
    if not content or mark == " " or f'{mark} "'.encode() in content:
        return None
    # Some exports end every row, but not the header, with a delimiter.
    width = max(table.width, len(_alone(block[: block.find("\n") % (len(block) + 1)], mark)))
    if width > _MAX_COLUMNS:
        return None
    names = [str(index) for index in range(width)]
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            arrow_csv.ParseOptions(delimiter=mark, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in parsed.columns]
    beyond = any(pc.max(pc.binary_length(column)).as_py() for column in columns[table.width :])
    if beyond or parsed.num_rows != content.count(b"\n") + 1:
        return None
    return Cells(dict(enumerate(columns[: table.width])), parsed.num_rows, delimiter=mark)


def _irregular(block: str, table: TableLayout, needed: int) -> Cells:
    lines, width = block.removesuffix("\n").split("\n"), table.width
    is_filler = width > 1 and len(lines) - block.count(table.delimiter) > _MAX_BARE_LINES
    if is_filler or len(lines) * width > _MAX_CELLS:
        raise OverflowError(f"{len(lines):,} lines in a row have far fewer cells than the header's {width:,}")
    rows: list[list[str]] = []
    faults, texts = {}, {}
    for start, end, row in _records(lines, table.delimiter, width):
        if len(row) != width:
            cut_off = end == len(lines) and not block.endswith("\n")
            short = len(row) < (width if cut_off else needed)
            if short or any(cell.strip() for cell in row[width:]):
                faults[len(rows)] = f"the row has {len(row)} cells, and the header has {width}"
                texts[len(rows)] = "\n".join(lines[start:end])
            row = row[:width] + [""] * (width - len(row))
        rows.append(row)
    columns = [pa.array(values, pa.string()) for values in zip(*rows, strict=True)]
    return Cells(dict(enumerate(columns)), len(rows), faults, texts, table.delimiter)


def _records(lines: Sequence[str], mark: str, width: int | None) -> Iterator[tuple[int, int, list[str]]]:
    """Each row with the lines that it spans. A stray quote spoils its own line, and never swallows the next ones."""
    start = 0
    while start < len(lines):
        line, end = lines[start], start + 1
        if '"' not in line:
            row = line.split(mark) if mark != " " else line.split()
        else:
            following = _following(lines, start, mark, width)
            reader = csv.reader(following, delimiter=mark, skipinitialspace=True, strict=True)
            try:
                row = next(reader)
                end = start + reader.line_num
                spanned = lines[start + 1 : end]
                # Two stray quotes in one column would make one cell of all the rows between them.
                swallowed = width and width > 1 and all(each.count(mark) >= width - 1 for each in (line, *spanned))
                if spanned and width and (len(row) not in {width, width + 1} or swallowed):
                    raise csv.Error
            except csv.Error:
                row, end = _alone(line, mark), start + 1
        yield start, end, row
        start = end


def _following(lines: Sequence[str], start: int, mark: str, width: int | None) -> Iterator[str]:
    """The lines that a row could span. It can not end more quoted cells than it has."""
    ended = 0
    for index in range(start, len(lines)):
        yield f"{lines[index]}\n"
        ended += f'"{mark}' in lines[index].replace('""', "")
        if width and ended > width + 1:
            return


def _alone(line: str, mark: str) -> list[str]:
    if line.count('"') % 2 or len(line) > csv.field_size_limit():
        return line.split(mark)
    return next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])

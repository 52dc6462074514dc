"""JSON Lines, and one JSON array of objects. Numbers stay as typed, and `{"a": {"b": 1}}` has a column `a.b`.

pyarrow.json can not give a number as text, and failed whole blocks on one bad line or on ids such as 1 and "x".
"""

import json
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.sources.files.cells import Cells
from offkilter.sources.files.content import Content, damaged
from offkilter.sources.layout import Key
from offkilter.sources.names import fold


class _Fraction(str):
    """A JSON number with a point, as opposed to text that looks like one."""

    __slots__ = ()


_MAX_KEYS = 2000  # each is a column, with a cell for every object
_DECODER = json.JSONDecoder(parse_float=_Fraction, parse_int=str, parse_constant=str, strict=False)


def is_lines(head: str, wanted: Collection[str]) -> bool:
    """Whether the text has an object on each line, rather than being one JSON document."""
    lines = [line for line in head.split("\n", 20)[:20] if line.strip()]
    records = [record for line in lines if line.startswith("{") and (record := _record(line))]
    if len(lines) == len(records) == 1:  # one row, or a document that has the rows in it
        return not {fold(name) for name, _ in _flattened(records[0], "")}.isdisjoint(map(fold, wanted))
    return bool(records) and not head.lstrip().startswith("[")


def parse_lines(block: str, keys: Collection[Key] | None, commas: Collection[Key]) -> Cells:
    lines = [line for line in block.split("\n") if line.strip() and not line.startswith(("//", "#", "```"))]
    records = [_record(line) for line in lines]
    cells = _cells([record or {} for record in records], keys, commas)
    cells.faults = {row: "the line is not a JSON object" for row, record in enumerate(records) if record is None}
    cells.lines = dict(enumerate(lines))
    return cells


def parse_document(text: str, where: Content, keys: Collection[Key] | None, commas: Collection[Key]) -> Cells:
    """An array of objects, an object with one such array in it, or objects one after another."""
    values, at, text = [], 0, text.strip()
    try:
        while at < len(text):
            value, at = _DECODER.raw_decode(text, at)
            values.append(value)
            while at < len(text) and text[at].isspace():
                at += 1
    except ValueError as error:
        raise damaged(where.stored.uri, f"it is not valid JSON: {error}") from None
    if len(values) == 1:
        inside = values[0].values() if isinstance(values[0], dict) else values
        arrays = [each for each in inside if isinstance(each, list) and all(isinstance(item, dict) for item in each)]
        values = arrays[0] if len(arrays) == 1 else values
    if not all(isinstance(value, dict) for value in values):
        raise OffkilterError(f"{where}: is JSON, but not a list of objects.")
    return _cells(values, keys, commas)


def _record(line: str) -> dict[str, Any] | None:
    try:
        value = _DECODER.decode(line.rstrip(" ,"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _cells(records: list[dict[str, Any]], keys: Collection[Key] | None, commas: Collection[Key]) -> Cells:
    if keys is None or any("." in str(key) for key in keys):
        records = [dict(_flattened(record, "")) for record in records]
    columns: dict[Key, pa.Array] = {}
    if keys is None:
        keys = dict.fromkeys(name for record in records for name in record)
        if len(keys) > _MAX_KEYS + 2 * sum(map(len, records)) / max(len(records), 1):
            raise OverflowError(f"JSON objects may differ in up to {_MAX_KEYS:,} keys")
    for key in keys:
        values = [record.get(str(key)) for record in records]
        if key in commas:
            values = [value.replace(".", ",") if type(value) is _Fraction else value for value in values]
        try:
            columns[key] = pa.array(values, pa.string())
        except (pa.ArrowTypeError, UnicodeEncodeError):
            columns[key] = pa.array([_text(value) for value in values], pa.string())
    return Cells(columns, len(records))


def _flattened(record: dict[str, Any], prefix: str) -> Iterable[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair

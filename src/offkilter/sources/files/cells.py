"""A run of a table's rows as the file has them, before any value is interpreted."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources.layout import Key
from offkilter.spellings import float_text, float_texts

_PADDING = " \t\r\n\x00\xa0\u202f\u200b\u3000\ufeff"
_MAX_ROW_TEXT = 2000


@dataclass
class Cells:
    columns: dict[Key, pa.Array]
    length: int
    faults: dict[int, str] = field(default_factory=dict)  # why a row's cells can't be trusted
    lines: dict[int, str] = field(default_factory=dict)  # rows' text, where the cells don't give it
    delimiter: str = ","
    first: bool = False  # it starts the table
    last: bool = False  # it ends the table
    likely_data: np.ndarray | None = None  # remembered by sampling
    _cleaned: dict[Key, pa.Array] = field(default_factory=dict)

    def values(self, key: Key) -> pa.Array:
        """Text comes trimmed, and blank is null."""
        if key not in self._cleaned:
            found = self.columns[key] if key in self.columns else pa.nulls(self.length, pa.string())
            self._cleaned[key] = cleaned(found) if pa.types.is_string(found.type) else found
        return self._cleaned[key]

    def rows(self, indices: Sequence[int]) -> list[dict[Key, str]]:
        picked = pa.array(indices, pa.int64())
        texts = {key: _shown(column.take(picked)) for key, column in self.columns.items()}
        return [{key: values[row] for key, values in texts.items()} for row in range(len(indices))]

    def texts(self, indices: Sequence[int]) -> list[str]:
        mark, rows = self.delimiter, self.rows(indices)
        joined = (mark.join(f'"{cell}"' if mark in cell else cell for cell in row.values()) for row in rows)
        return [(self.lines.get(index) or text)[:_MAX_ROW_TEXT] for index, text in zip(indices, joined, strict=True)]


def _shown(values: pa.Array) -> list[str]:
    if pa.types.is_nested(values.type):
        return ["" if value is None else str(value) for value in values.to_pylist()]
    return pc.utf8_trim(as_typed(values), _PADDING).fill_null("").to_pylist()


def cleaned(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim(texts, _PADDING)
    if pc.any(pc.starts_with(texts, '="')).as_py():  # how exports keep Excel from taking an id for a number
        texts = pc.utf8_trim(pc.replace_substring_regex(texts, '^="(.*)"$', r"\1"), _PADDING)
    blank = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(blank, None, texts) if pc.any(blank).as_py() else texts


def heading(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).strip(_PADDING).split())


def as_typed(values: pa.Array) -> pa.Array:
    """Any column as text. A whole number has no ".0", so an id is the same whether it was stored as int or float."""
    if pa.types.is_floating(values.type):
        return float_texts(values)
    if pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type) or pa.types.is_nested(values.type):
        return pa.array([cell_text(value) or None for value in values.to_pylist()], pa.string())
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+($|[-+Z])", r"\1")
    return values.cast(pa.string())


def composed(texts: pa.Array) -> pa.Array:
    """ "é" is one value, whether it was saved as one character or as two."""
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:
        return texts
    encoded = texts.dictionary_encode()
    distinct = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(encoded.indices)


def cell_text(value: Any, *, comma: bool = False) -> str:
    """A typed cell as text that reads back the same. `comma` is for a column that is read with a decimal comma."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return float_text(value).replace(".", "," if comma else ".")
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)

"""A short cut through Parquet that needs no repair: each id is decoded once, and not once for each reading.

It gives what `read_rows` would, and declines wherever that could reject or change a row.
Only infinite values pass as they are, since a series leaves them out as it does missing ones.
Once warm, it reads and packs 4 million readings in 0.06 CPU-seconds against 0.21 through `read_rows` where each
meter's readings lie together, and in 0.09 against 0.27 from daily files in time order.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offkilter.sources import layout
from offkilter.sources.files.cells import cleaned
from offkilter.sources.files.content import reading
from offkilter.sources.files.pieces import Piece
from offkilter.sources.files.rows import typed
from offkilter.sources.needs import RowParser
from offkilter.sources.parsing.dates import DAY, FIRST_DAY, LAST_DAY
from offkilter.sources.parsing.times import to_utc

_TIMES = {"timestamp", "timestamp_ntz", "nanos", "nanos_ntz"}
_NUMBERS = {"float", "double", "tinyint", "smallint", "int", "bigint"}
_CODES = {"string", "boolean", *_NUMBERS}


def read_clean(
    piece: Piece, parser: RowParser, coded: Sequence[str], values: Sequence[str]
) -> dict[str, pa.Array] | None:
    """The time in microseconds, `values`, and `coded`, of which the first is the customer, as dictionaries."""
    time, fields = parser.time[0], piece.table.fields
    wanted = dict.fromkeys(coded, _CODES) | dict.fromkeys(values, _NUMBERS) | {time: _TIMES}
    if not _is_plain(piece.table, parser, wanted) or (columns := _read(piece, list(wanted), coded)) is None:
        return None
    for name in coded:
        columns[name] = _typed_codes(columns[name], name, fields[name], parser)
    times = columns[time]
    if any(columns[name] is None for name in coded) or columns[coded[0]].null_count or times.null_count:
        return None
    micros = times.cast(pa.timestamp("us", times.type.tz), safe=False).view(pa.int64()).to_numpy()
    if micros.min() < FIRST_DAY * DAY or micros.max() >= LAST_DAY * DAY:
        return None
    is_wall_clock = str(fields[time].stored).endswith("_ntz")
    return columns | {time: pa.array(to_utc(micros, parser.zone) if is_wall_clock else micros)}


def _is_plain(table: layout.TableLayout, parser: RowParser, wanted: dict[str, set[str]]) -> bool:
    if table.format != "parquet" or table.packing or table.wide or len(parser.time) != 1:
        return False
    for name, types in wanted.items():
        field = table.fields.get(name)
        if field is None or field.stored not in types or "." in str(field.at):  # pyarrow takes a dot for a path
            return False
    unread_texts = (name for name, field in table.fields.items() if field.stored == "string" and name not in wanted)
    return all(parser.kinds[name] in {layout.TEXT, layout.CODE} for name in unread_texts)


def _read(piece: Piece, names: list[str], coded: Sequence[str]) -> dict[str, pa.Array] | None:
    fields = piece.table.fields
    texts = [fields[name].at for name in coded if fields[name].stored == "string"]
    with reading(piece.uri):
        file = pq.ParquetFile(piece.content().stored.open(), read_dictionary=texts, coerce_int96_timestamp_unit="us")
        ends = piece.start, piece.size if piece.end is None else piece.end
        groups = range(*(file.num_row_groups * at // piece.size for at in ends))
        rows = file.read_row_groups(groups, [fields[name].at for name in names], use_threads=False)
    return {name: rows[fields[name].at].combine_chunks() for name in names} if rows.num_rows else None


def _typed_codes(values: pa.Array, name: str, field: layout.FieldLayout, parser: RowParser) -> pa.Array | None:
    """None if a value is blank or unreadable, or if two turn out to be the same."""
    encoded = pc.dictionary_encode(values)
    stored = cleaned(encoded.dictionary.cast(pa.string())) if field.stored == "string" else encoded.dictionary
    distinct, spoilt = typed(stored, name, field, parser)
    if distinct.null_count or (spoilt is not None and spoilt.any()) or len(distinct.unique()) < len(distinct):
        return None
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), distinct, safe=False)

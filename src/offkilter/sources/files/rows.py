"""From cells to typed rows. No value becomes null silently: a row with one that is unreadable is rejected."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources import layout
from offkilter.sources.files.cells import Cells, as_typed, cleaned, composed
from offkilter.sources.files.content import reading
from offkilter.sources.files.non_data import ParsedColumns, non_data
from offkilter.sources.files.pieces import Piece, read_cells
from offkilter.sources.layout import WIDE_TIME, FieldLayout, TableLayout
from offkilter.sources.needs import RowParser
from offkilter.sources.parsing.dates import DAY, FIRST_DAY, LAST_DAY, SECOND
from offkilter.sources.parsing.numbers import finite, has_no_result, parse_numbers, without_missing
from offkilter.sources.parsing.times import Timestamps, mask, parse_timestamps, to_utc, with_clocks
from offkilter.store.tables import INSTANT

TYPES = dict.fromkeys((layout.TEXT, layout.CODE, layout.NUMERAL), pa.string())
TYPES |= {layout.NUMBER: pa.float64(), layout.WHOLE: pa.int64(), layout.BOOLEAN: pa.bool_()}
TYPES |= {layout.TIME: INSTANT, layout.DATE: pa.date32()}
TRUE, FALSE = ("true",), ("false",)
_ONE, _ZERO = ("1", "1.0"), ("0", "0.0")
_EXPECTED = {layout.BOOLEAN: "true or false", layout.TIME: "a date or time"}
_GRID = 300 * SECOND  # interval readings fall on whole multiples of this


def read_rows(piece: Piece, parser: RowParser) -> Iterator[pa.RecordBatch]:
    """The columns in use, then `_rejected`, `_row`, and `_excusable`: what `where` reads of the row is sound."""
    with reading(piece.uri):
        for cells in read_cells(piece, readings=parser.readings):
            yield _typed_rows(cells, piece.table, parser)


def _typed_rows(cells: Cells, table: TableLayout, parser: RowParser) -> pa.RecordBatch:
    columns: dict[str, pa.Array] = {}
    unreadable: dict[str, np.ndarray] = {}
    if parser.time:
        columns[parser.time[0]], unreadable[parser.time[0]] = _row_times(cells, table, parser)
    for name, kind in parser.kinds.items():
        if name not in table.fields:
            columns[name] = pa.nulls(cells.length, TYPES.get(kind, pa.null()))
        elif name not in columns:
            columns[name], invalid = typed(cells.values(table.fields[name].at), name, table.fields[name], parser)
            unreadable |= {name: invalid} if invalid is not None and name not in parser.ignored else {}
    skipped = np.zeros(cells.length, bool)
    if table.format in {"csv", "xlsx"}:
        skipped = non_data(cells, _parsed(table, parser, columns, unreadable))
    reasons, texts, excusable = _rejections(cells, table, parser, unreadable, skipped)
    checks = {"_rejected": reasons, "_row": texts, "_excusable": excusable}
    batch = pa.record_batch({name: columns[name] for name in parser.kinds} | checks)
    return batch.filter(pa.array(~skipped)) if skipped.any() else batch


def typed(values: pa.Array, name: str, field: FieldLayout, parser: RowParser) -> tuple[pa.Array, np.ndarray | None]:
    """A column as its kind, and which of its values are unreadable."""
    kind, text = parser.kinds[name], pa.types.is_string(values.type)
    if kind in {layout.TEXT, layout.CODE}:
        texts = composed(values) if text else cleaned(as_typed(values))
        return without_missing(texts) if kind == layout.CODE else texts, None
    if kind == layout.TIME:
        timestamps = _timestamps(values, name, field, parser)
        return timestamps.instants(parser.zone), _filled(values) & ~timestamps.valid
    is_flag = kind == layout.NUMBER and field.seen == layout.BOOLEAN and parser.for_model
    if is_flag or (kind == layout.BOOLEAN and not pa.types.is_boolean(values.type)):
        true, false = (TRUE + _ONE, FALSE + _ZERO) if parser.for_model else (TRUE, FALSE)
        words = pc.utf8_lower(as_typed(values))
        known = pc.is_in(words, pa.array(true + false))
        flags = pc.if_else(known, pc.is_in(words, pa.array(true)), None)
        return flags.cast(TYPES[kind]), _filled(words) & ~mask(known)
    if kind not in {layout.NUMBER, layout.NUMERAL}:
        return values.cast(TYPES[kind]) if kind in TYPES else values, None
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        numbers, invalid = finite(values.cast(pa.float64(), safe=False))
    else:
        numbers, invalid = parse_numbers(as_typed(values), field.convention if text else ".")
    if parser.for_model and invalid.true_count:
        invalid = pc.and_not(invalid, has_no_result(as_typed(values)))
    if kind == layout.NUMERAL:
        plain = pc.if_else(pc.match_substring_regex(values, r"^-?\d+$"), values, None) if text else as_typed(values)
        numbers = pc.if_else(numbers.is_valid(), pc.coalesce(plain, as_typed(numbers)), None)
    return numbers, mask(invalid)


def _filled(values: pa.Array) -> np.ndarray:
    return mask((without_missing(values) if pa.types.is_string(values.type) else values).is_valid())


def _timestamps(values: pa.Array, name: str, field: FieldLayout, parser: RowParser) -> Timestamps:
    time_format = parser.time_format if name in parser.row_times else None
    return parse_timestamps(values, parser.zone, field.convention, field.style, time_format)


def row_timestamps(cells: Cells, table: TableLayout, parser: RowParser) -> Timestamps:
    day = table.fields[parser.time[0]]
    timestamps = _timestamps(cells.values(day.at), parser.time[0], day, parser)
    if table.wide == "clock":
        return with_clocks(timestamps, cells.values(WIDE_TIME), parser.zone, "overnight")
    if len(parser.time) == 2:
        clock = table.fields[parser.time[1]]
        return with_clocks(timestamps, cells.values(clock.at), parser.zone, clock.style, parser.date_changes_at)
    return timestamps


def _row_times(cells: Cells, table: TableLayout, parser: RowParser) -> tuple[pa.Array, np.ndarray]:
    timestamps = row_timestamps(cells, table, parser)
    valid = timestamps.valid & (timestamps.micros >= FIRST_DAY * DAY) & (timestamps.micros < LAST_DAY * DAY)
    utc = timestamps.utc(parser.zone)
    if parser.zone != "UTC" and table.format != "parquet" and not timestamps.absolute.all():
        later = to_utc(timestamps.micros, parser.zone, later=True)
        repeated = np.flatnonzero(valid & ~timestamps.absolute & (later > utc))
        field = table.fields.get(parser.customer or "")
        customers = cells.values(field.at).take(repeated).to_pylist() if field else [None] * len(repeated)
        second = _second_pass(repeated, customers, timestamps.micros)
        utc[second] = later[second]
    return pa.array(utc, INSTANT, mask=~valid), ~valid


def _second_pass(repeated: np.ndarray, customers: list[str | None], wall: np.ndarray) -> list[int]:
    """When clocks go back, interval readings have each time of that hour twice. The second of each is the later."""
    rows_at: dict[tuple[str | None, int], dict[int, list[int]]] = {}
    for row, customer in zip(repeated.tolist(), customers, strict=True):
        rows_at.setdefault((customer, wall[row] // DAY), {}).setdefault(wall[row], []).append(row)
    doubled = (at for at in rows_at.values() if all(time % _GRID == len(rows) % 2 == 0 for time, rows in at.items()))
    return [row for at in doubled for rows in at.values() for row in rows[len(rows) // 2 :]]


def _parsed(
    table: TableLayout, parser: RowParser, columns: dict[str, pa.Array], unreadable: dict[str, np.ndarray]
) -> ParsedColumns:
    keys = {name: field.at for name, field in table.fields.items()}
    return ParsedColumns(
        names={key: name for name, key in keys.items()},
        numbers={key: columns[name] for name, key in keys.items() if parser.kinds[name] == layout.NUMBER},
        timeless=unreadable[parser.time[0]] if parser.time else None,
        times=frozenset(keys[name] for name in parser.time),
        customer=keys.get(parser.customer or ""),
    )


def _rejections(
    cells: Cells, table: TableLayout, parser: RowParser, unreadable: dict[str, np.ndarray], skipped: np.ndarray
) -> tuple[pa.Array, pa.Array, pa.Array]:
    reasons = {row: reason for row, reason in cells.faults.items() if not skipped[row]}
    excusable = np.full(cells.length, parser.filtered is not None)
    excusable[list(reasons)] = False
    for name, invalid in unreadable.items():
        if name in (parser.filtered or ()):
            excusable &= ~invalid
        rows = [row for row in np.flatnonzero(invalid & ~skipped).tolist() if row not in reasons]
        parts = parser.time if parser.time[:1] == (name,) else (name,)
        picked = pa.array(rows, pa.int64())
        shown = [as_typed(cells.values(table.fields[part].at).take(picked)).to_pylist() for part in parts]
        reasons |= {row: _reason(parts, values, table, parser) for row, *values in zip(rows, *shown, strict=True)}
    rejected = sorted(reasons)
    where = np.full(cells.length, -1)
    where[rejected] = np.arange(len(rejected))
    slots = pa.array(where, mask=where < 0)
    texts = pa.array(cells.texts(rejected), pa.string())
    return pa.array([reasons[row] for row in rejected], pa.string()).take(slots), texts.take(slots), pa.array(excusable)


def _reason(names: tuple[str, ...], values: list[str | None], table: TableLayout, parser: RowParser) -> str:
    if None in values:
        return f"{names[values.index(None)]}: no time"
    value, kind = " ".join(map(str, values))[:60], parser.kinds[names[0]]
    reason = f'{" and ".join(names)}: "{value}" is not {_EXPECTED.get(kind, "a number")}'
    convention = table.fields[names[0]].convention
    if kind == layout.TIME and value[:1].isdigit():
        return f"{reason} that can be read{f' as {convention}' if convention else ''} (see source.time_format)"
    if kind != layout.TIME and value.strip("-0123456789.,") == "":
        mark = f' with "{convention}" for decimals' if convention else ""
        return f"{reason} that can be read{mark} (see source.decimal)"
    return reason

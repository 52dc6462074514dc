"""From cells to typed rows. No value becomes null silently: a row with one that is unreadable is rejected."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config import Pipeline
from offkilter.sources.files.cells import Cells, as_typed, cleaned, composed
from offkilter.sources.files.content import reading
from offkilter.sources.files.parsing.dates import DAY, SECOND
from offkilter.sources.files.parsing.non_data import Parsed, non_data
from offkilter.sources.files.parsing.numbers import finite, has_no_result, parse_numbers, without_missing
from offkilter.sources.files.parsing.times import INSTANT, Moments, mask, parse_moments, with_clocks
from offkilter.sources.files.parsing.zones import to_utc
from offkilter.sources.files.pieces import Piece, read_cells
from offkilter.sources.files.schema import layout
from offkilter.sources.files.schema.layout import WIDE_TIME, Field, TableLayout
from offkilter.sources.needs import columns_in, needs_of
from offkilter.sql.columns import can_not_raise

# A row's time lies between these days (2 January 1900 and 2200). Beyond them are placeholders and typing errors.
FIRST_DAY, LAST_DAY = -25_566, 84_006
TYPES = dict.fromkeys((layout.TEXT, layout.CODE, layout.NUMERAL), pa.string())
TYPES |= {layout.NUMBER: pa.float64(), layout.WHOLE: pa.int64(), layout.BOOLEAN: pa.bool_()}
TYPES |= {layout.TIME: INSTANT, layout.DATE: pa.date32()}
TRUE, FALSE = ("true",), ("false",)
_ONE, _ZERO = ("1", "1.0"), ("0", "0.0")
_EXPECTED = {layout.BOOLEAN: "true or false", layout.TIME: "a date or time"}
_GRID = 300 * SECOND  # interval readings fall on whole multiples of this


@dataclass(frozen=True)
class RowParser:
    """What of a pipeline bears on reading its files."""

    kinds: Mapping[str, str]
    zone: str
    time_format: str | None
    customer: str | None
    time: tuple[str, ...]  # empty unless the files have the row's time themselves
    row_times: frozenset[str]  # the columns that `time_format` is about
    readings: bool
    filtered: frozenset[str] | None  # the columns that `where` reads; None unless it is safe on spoilt rows
    for_model: bool = False  # a failed calculation is a missing number, and true and false are the same as 1 and 0
    ignored: frozenset[str] = frozenset()  # nothing uses these columns, so their values spoil no row

    @classmethod
    def of(cls, pipeline: Pipeline, kinds: Mapping[str, str]) -> Self:
        source, needs = pipeline.source, needs_of(pipeline)
        derived = {name.lower() for name in source.columns}
        own = {name.lower(): name for name in kinds if name.lower() not in derived}
        time = [own.get(name.lower(), "") for name in source.time_columns]
        in_where = columns_in(source.where)
        safe = source.where and can_not_raise(source.where) and not in_where & derived
        ignores = getattr(pipeline, "ignores", None)
        return cls(
            kinds,
            source.timezone,
            source.time_format,
            own.get((source.customer or "").lower()),
            tuple(time) if all(time) else (),
            frozenset(name for name in kinds if "time" in needs.uses(name)),
            source.cumulative is not None,
            frozenset(own[name] for name in in_where if name in own) if safe else None,
            needs.everything,
            frozenset(name for name in kinds if ignores and ignores(name) and not needs.get(name)),
        )


def read_rows(piece: Piece, recipe: RowParser) -> Iterator[pa.RecordBatch]:
    """The columns in use, then `_rejected`, `_row`, and `_excusable`: what `where` reads of the row is sound."""
    with reading(piece.uri):
        for cells in read_cells(piece, readings=recipe.readings):
            yield typed_rows(cells, piece.table, recipe)


def typed_rows(cells: Cells, table: TableLayout, recipe: RowParser) -> pa.RecordBatch:
    columns: dict[str, pa.Array] = {}
    unreadable: dict[str, np.ndarray] = {}
    if recipe.time:
        columns[recipe.time[0]], unreadable[recipe.time[0]] = _row_times(cells, table, recipe)
    for name, kind in recipe.kinds.items():
        if name not in table.fields:
            columns[name] = pa.nulls(cells.length, TYPES.get(kind, pa.null()))
        elif name not in columns:
            columns[name], spoilt = typed(cells.values(table.fields[name].at), name, table.fields[name], recipe)
            unreadable |= {name: spoilt} if spoilt is not None and name not in recipe.ignored else {}
    skipped = np.zeros(cells.length, bool)
    if table.format in {"csv", "xlsx"}:
        skipped = non_data(cells, _parsed(table, recipe, columns, unreadable))
    reasons, texts, excusable = _rejections(cells, table, recipe, unreadable, skipped)
    batch = pa.record_batch(
        {name: columns[name] for name in recipe.kinds} | {"_rejected": reasons, "_row": texts, "_excusable": excusable}
    )
    return batch.filter(pa.array(~skipped)) if skipped.any() else batch


def typed(values: pa.Array, name: str, field: Field, recipe: RowParser) -> tuple[pa.Array, np.ndarray | None]:
    """A column as its kind, and which of its values are unreadable."""
    kind, text = recipe.kinds[name], pa.types.is_string(values.type)
    if kind in {layout.TEXT, layout.CODE}:
        texts = composed(values) if text else cleaned(as_typed(values))
        return without_missing(texts) if kind == layout.CODE else texts, None
    if kind == layout.TIME:
        moments = _moments(values, name, field, recipe)
        return moments.instants(recipe.zone), _filled(values) & ~moments.valid
    is_flag = kind == layout.NUMBER and field.seen == layout.BOOLEAN and recipe.for_model
    if is_flag or (kind == layout.BOOLEAN and not pa.types.is_boolean(values.type)):
        true, false = (TRUE + _ONE, FALSE + _ZERO) if recipe.for_model else (TRUE, FALSE)
        words = pc.utf8_lower(as_typed(values))
        known = pc.is_in(words, pa.array(true + false))
        flags = pc.if_else(known, pc.is_in(words, pa.array(true)), None)
        return flags.cast(TYPES[kind]), _filled(words) & ~mask(known)
    if kind not in {layout.NUMBER, layout.NUMERAL}:
        return values.cast(TYPES[kind]) if kind in TYPES else values, None
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        numbers, spoilt = finite(values.cast(pa.float64(), safe=False))
    else:
        numbers, spoilt = parse_numbers(as_typed(values), field.convention if text else ".")
    if recipe.for_model and spoilt.true_count:
        spoilt = pc.and_not(spoilt, has_no_result(as_typed(values)))
    if kind == layout.NUMERAL:
        plain = pc.if_else(pc.match_substring_regex(values, r"^-?\d+$"), values, None) if text else as_typed(values)
        numbers = pc.if_else(numbers.is_valid(), pc.coalesce(plain, as_typed(numbers)), None)
    return numbers, mask(spoilt)


def _filled(values: pa.Array) -> np.ndarray:
    return mask((without_missing(values) if pa.types.is_string(values.type) else values).is_valid())


def _moments(values: pa.Array, name: str, field: Field, recipe: RowParser) -> Moments:
    time_format = recipe.time_format if name in recipe.row_times else None
    return parse_moments(values, recipe.zone, field.convention, field.style, time_format)


def row_moments(cells: Cells, table: TableLayout, recipe: RowParser) -> Moments:
    day = table.fields[recipe.time[0]]
    moments = _moments(cells.values(day.at), recipe.time[0], day, recipe)
    if table.wide == "clock":
        return with_clocks(moments, cells.values(WIDE_TIME), recipe.zone, "overnight")
    if len(recipe.time) == 2:
        clock = table.fields[recipe.time[1]]
        return with_clocks(moments, cells.values(clock.at), recipe.zone, clock.style)
    return moments


def _row_times(cells: Cells, table: TableLayout, recipe: RowParser) -> tuple[pa.Array, np.ndarray]:
    moments = row_moments(cells, table, recipe)
    valid = moments.valid & (moments.micros >= FIRST_DAY * DAY) & (moments.micros < LAST_DAY * DAY)
    utc = moments.utc(recipe.zone)
    if recipe.zone != "UTC" and table.format != "parquet" and not moments.absolute.all():
        later = to_utc(moments.micros, recipe.zone, later=True)
        repeated = np.flatnonzero(valid & ~moments.absolute & (later > utc))
        field = table.fields.get(recipe.customer or "")
        customers = cells.values(field.at).take(repeated).to_pylist() if field else [None] * len(repeated)
        second = _second_pass(repeated, customers, moments.micros)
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
    table: TableLayout, recipe: RowParser, columns: dict[str, pa.Array], unreadable: dict[str, np.ndarray]
) -> Parsed:
    keys = {name: field.at for name, field in table.fields.items()}
    return Parsed(
        names={key: name for name, key in keys.items()},
        numbers={key: columns[name] for name, key in keys.items() if recipe.kinds[name] == layout.NUMBER},
        timeless=unreadable[recipe.time[0]] if recipe.time else None,
        times=frozenset(keys[name] for name in recipe.time),
        customer=keys.get(recipe.customer or ""),
    )


def _rejections(
    cells: Cells, table: TableLayout, recipe: RowParser, unreadable: dict[str, np.ndarray], skipped: np.ndarray
) -> tuple[pa.Array, pa.Array, pa.Array]:
    reasons = {row: reason for row, reason in cells.faults.items() if not skipped[row]}
    excusable = np.full(cells.length, recipe.filtered is not None)
    excusable[list(reasons)] = False
    for name, spoilt in unreadable.items():
        if name in (recipe.filtered or ()):
            excusable &= ~spoilt
        rows = [row for row in np.flatnonzero(spoilt & ~skipped).tolist() if row not in reasons]
        parts = recipe.time if recipe.time[:1] == (name,) else (name,)
        picked = pa.array(rows, pa.int64())
        shown = [as_typed(cells.values(table.fields[part].at).take(picked)).to_pylist() for part in parts]
        reasons |= {row: _reason(parts, values, table, recipe) for row, *values in zip(rows, *shown, strict=True)}
    rejected = sorted(reasons)
    where = np.full(cells.length, -1)
    where[rejected] = np.arange(len(rejected))
    slots = pa.array(where, mask=where < 0)
    texts = pa.array(cells.texts(rejected), pa.string())
    return pa.array([reasons[row] for row in rejected], pa.string()).take(slots), texts.take(slots), pa.array(excusable)


def _reason(names: tuple[str, ...], values: list[str | None], table: TableLayout, recipe: RowParser) -> str:
    if None in values:
        return f"{names[values.index(None)]}: no time"
    value, kind = " ".join(map(str, values))[:60], recipe.kinds[names[0]]
    reason = f'{" and ".join(names)}: "{value}" is not {_EXPECTED.get(kind, "a number")}'
    convention = table.fields[names[0]].convention
    if kind == layout.TIME and value[:1].isdigit():
        return f"{reason} that can be read{f' as {convention}' if convention else ''} (see source.time_format)"
    if kind != layout.TIME and value.strip("-0123456789.,") == "":
        mark = f' with "{convention}" for decimals' if convention else ""
        return f"{reason} that can be read{mark} (see source.decimal)"
    return reason

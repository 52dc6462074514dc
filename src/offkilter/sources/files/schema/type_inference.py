"""Type inference: what one column's values say about how to read them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config.source import Source
from offkilter.config.time_format import DAY_FIRST, MONTH_FIRST, YEAR_FIRST, interpret
from offkilter.sources import layout
from offkilter.sources.files.cells import as_typed
from offkilter.sources.files.formats.parquet import OTHER
from offkilter.sources.layout import IN_PATH, OPEN, Field
from offkilter.sources.parsing.dates import DAY
from offkilter.sources.parsing.numbers import has_no_result, read_either_way, two_way_example, without_missing
from offkilter.sources.parsing.times import (
    are_midnights,
    clock_style,
    date_order,
    mask,
    parse_timestamps,
    time_style,
)

_STRAY_SHARE = 0.01  # up to this share of other values are errors in a column of numbers
_FEW_NUMBERS = 20  # with no more than this, "0, 1, 2, 3+" are categories
_TRIED = 50  # values, to rule out cheaply that a column holds times


@dataclass(frozen=True)
class InferredType:
    field: Field
    example: str = ""  # for a message: a value that is ambiguous, or else any
    unsure: bool = False  # more of the file could change the answer


def stored_kind(stored: str | None) -> str | None:
    """The kind that a Parquet type is. None if only its values can tell."""
    if stored in {None, IN_PATH, "string", OTHER}:
        return None
    if stored in {"tinyint", "smallint", "int", "bigint"}:
        return layout.WHOLE
    if str(stored).startswith(("float", "double", "decimal")):
        return layout.NUMBER
    return layout.TIME if str(stored).startswith(("timestamp", "nanos")) else stored


def needs_values(field: Field, uses: set[str]) -> bool:
    if uses & {"time", "clock"}:
        return True
    if field.stored not in {None, IN_PATH}:  # text in Parquet is text, unless it is calculated with
        return stored_kind(field.stored) is None and "number" in uses
    return "number" in uses or not uses & {"typed", "text"}


def infer_type(field: Field, values: pa.Array, uses: set[str], source: Source) -> InferredType:
    """`values` are a sample of the column."""
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        wall = parse_timestamps(values.drop_null(), source.timezone).wall(source.timezone)
        clock = bool((wall % DAY).any())
        midnights = are_midnights(values.unique(), source.timezone) if clock else None
        return InferredType(
            field.model_copy(update={"seen": layout.TIME, "clock": clock, "midnights": midnights}),
            unsure=(not clock or bool(midnights)) and pa.types.is_timestamp(values.type),
        )
    tally = pc.value_counts(as_typed(values))
    distinct = without_missing(tally.field("values"))
    distinct, counts = distinct.drop_null(), tally.field("counts").filter(distinct.is_valid()).to_numpy()
    if not len(distinct):
        return InferredType(field, unsure=True)
    commonest = distinct[int(counts.argmax())].as_py()
    if "clock" in uses:
        return InferredType(
            field.model_copy(update={"seen": layout.TEXT, "style": clock_style(distinct), "clock": True})
        )
    if "time" in uses:
        return _as_times(field, distinct, counts, source, of_row=True) or _as_text(field, commonest)
    # A failed calculation says nothing against a column of numbers, however often it occurs.
    results = ~mask(has_no_result(distinct))
    if not results.any():
        return InferredType(field, unsure=True)
    distinct, counts = distinct.filter(results), counts[results]
    numeric, shows = read_either_way(distinct)
    readable = mask(numeric)
    share = counts[readable].sum() / counts.sum()
    if share < 0.5:
        if pc.all(pc.is_in(pc.utf8_lower(distinct), pa.array(["true", "false"]))).as_py():
            return InferredType(field.model_copy(update={"seen": layout.BOOLEAN}))
        if times := _as_times(field, distinct, counts, source, of_row=False):
            return times
        if "number" not in uses or not share:
            return _as_text(field, commonest)
    strays = counts[~readable].sum()
    mixed = strays > 1 and 1 - share > _STRAY_SHARE and ((~readable).sum() > 2 or readable.sum() <= _FEW_NUMBERS)
    numbers = distinct.filter(numeric)
    coded = not shows and pc.any(pc.match_substring_regex(numbers, r"^(0\d+|\d{16,})$")).as_py()
    example = two_way_example(numbers)
    if source.decimal and (example or shows in {None, OPEN}):
        shows = source.decimal
    seen = layout.CODE if coded or (mixed and "number" not in uses) else layout.NUMBER
    return InferredType(field.model_copy(update={"seen": seen, "shows": shows}), example, unsure=shows == OPEN)


def _as_text(field: Field, example: str) -> InferredType:
    return InferredType(field.model_copy(update={"seen": layout.TEXT}), example)


def _as_times(
    field: Field, distinct: pa.Array, counts: np.ndarray, source: Source, *, of_row: bool
) -> InferredType | None:
    given, zone = source.time_format if of_row else None, source.timezone
    if not of_row and not _any_time(distinct[:_TRIED], zone):
        return None
    order, example = (None, "") if given else date_order(distinct)
    style = time_style(distinct)
    timestamps = parse_timestamps(distinct, zone, DAY_FIRST if order == OPEN else order, style, given)
    share = counts[timestamps.valid].sum() / counts.sum()
    if order != OPEN and (not share or (not of_row and share < 0.5)):
        return None
    if order == OPEN and source.time_format:
        order = interpret(source.time_format)[0]
    clock = bool((timestamps.wall(zone)[timestamps.valid] % DAY).any())
    known = field.model_copy(update={"seen": layout.TIME, "shows": order, "style": style, "clock": clock})
    if clock:
        midnights = not style and are_midnights(distinct, zone, DAY_FIRST if order == OPEN else order, given)
        known = known.model_copy(update={"midnights": midnights})
    # A large file in order of time may begin with nothing but midnight, or with 01/01.
    at_midnight = of_row and not clock and pc.any(pc.match_substring_regex(distinct, r":|^\d{9}")).as_py()
    return InferredType(
        known, example, unsure=order == OPEN or bool(example and not order) or at_midnight or bool(known.midnights)
    )


def _any_time(texts: pa.Array, zone: str) -> bool:
    dated = texts.filter(pc.match_substring_regex(texts, r"\d\D+\d"))
    orders = (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)
    return 2 * len(dated) >= len(texts) and any(parse_timestamps(dated, zone, order).valid.any() for order in orders)


def proven_mark(values: pa.Array) -> str | None:
    """The decimal mark that a column proves, if it is a column of numbers."""
    distinct = without_missing(values.unique()).drop_null()
    readable, shows = read_either_way(distinct)
    return shows if shows != OPEN and readable.true_count >= 0.9 * len(distinct) else None

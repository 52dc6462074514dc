"""Tables with a column for each interval, or for each customer. Each cell becomes a row."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config.time_format import DAY_FIRST, MONTH_FIRST
from offkilter.sources.files.cells import Cells, as_typed, heading
from offkilter.sources.files.non_data import TOTAL_HEADING
from offkilter.sources.layout import WIDE_CUSTOMER, WIDE_VALUE, Key
from offkilter.sources.names import fold
from offkilter.sources.parsing.dates import DAY, MINUTE, clock_time
from offkilter.sources.parsing.numbers import without_missing
from offkilter.sources.parsing.times import mask, parse_timestamps

_NUMBERED = re.compile(r"(\D*?)[ _]?(\d{1,3})")
_INTERVALS_A_DAY = (24, 48, 96, 144, 288)
_HELPER = re.compile(  # of folded headings
    r"(iso)?(year|quarter|month|week|weekday|day|hour|minute)(name|number|no|of(year|month|week|day))?"
    r"|dow|(is)?(weekend|holiday)|index|unnamed:\d+|_+indexlevel\d+"
)
_FIGURE = r"^(?:[A-Z]{1,3}\W)?\PL*\d"  # what is meant as a number, even if it can't be read: 5, CHF 5, 5 kg


def intervals(header: Sequence[str], *, readings: bool) -> tuple[Literal["clock", "time"], dict[int, str]] | None:
    """What the headings give, and the clock or time of each interval's column, by its position.

    Use belongs to its interval's start. A meter's `readings` keep the time at which they were taken.
    """
    texts = pa.array(header, pa.string())
    dated = parse_timestamps(texts, "UTC", DAY_FIRST).valid | parse_timestamps(texts, "UTC", MONTH_FIRST).valid
    if dated.sum() > 1:
        return "time", {index: header[index] for index in np.flatnonzero(dated).tolist()}
    clocks = _clocks(header, readings) or _numbered(header)
    minutes = {index: micros // MINUTE for index, micros in clocks.items()}
    return ("clock", {index: f"{at // 60:02}:{at % 60:02}" for index, at in minutes.items()}) if clocks else None


def _clocks(header: Sequence[str], readings: bool) -> dict[int, int]:
    found = {}
    for index, text in enumerate(header):
        # Leaves out a unit or a prefix: "kWh 00:30", "00:30 (kWh)".
        bare = re.sub(r"^[^\W\d]+[ _]*|\s*[(\[].*$", "", text)
        if re.search(r"\d[:.]\d|\d\s*[AaPp][Mm]", bare) and (clock := clock_time(bare, "range", "UTC")):
            found[index] = clock[0]
    if len(found) < 2:
        return {}
    for before, index in pairwise(found):  # a day may run on past midnight, as a gas day from 06:00 does
        if found[before] - found[index] >= DAY // 2:
            found[index] += DAY
    first, second, last = (list(found.values())[index] for index in (0, 1, -1))
    if second == 2 * first and last == DAY and not readings:  # 00:30 ... 24:00 name the intervals' ends
        return {index: micros - first for index, micros in found.items()}
    return found


def _numbered(header: Sequence[str]) -> dict[int, int]:
    """H1 ... H24, or 0 ... 47."""
    series: dict[str, dict[int, int]] = {}
    for index, text in enumerate(header):
        if match := _NUMBERED.fullmatch(text):
            series.setdefault(match[1], {})[index] = int(match[2])
    whole_days = [
        numbers
        for numbers in series.values()
        if len(numbers) in _INTERVALS_A_DAY
        and sorted(numbers.values()) in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    ]
    if len(whole_days) != 1:
        return {}
    numbers, first = whole_days[0], min(whole_days[0].values())
    return {index: (number - first) * DAY // len(numbers) for index, number in numbers.items()}


def why_no_customer(name: str) -> str | None:
    """For a heading that is never a customer's."""
    if not name:
        return "no heading"
    if re.fullmatch(TOTAL_HEADING, name):
        return "a total"
    return "part of the calendar, or a row's number" if _HELPER.fullmatch(fold(name)) else None


def customers(header: Mapping[Key, str], others: Collection[Key]) -> dict[Key, str]:
    """Each customer's id, by its column's key. Only the header decides, since a column may be blank for years."""
    names = {key: heading(name) for key, name in header.items() if key not in others}
    return {key: name for key, name in names.items() if not why_no_customer(name)}


def _texts(values: pa.Array) -> pa.Array:
    if pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        return pa.nulls(len(values), pa.string())
    return as_typed(values) if pa.types.is_binary(values.type) else values.cast(pa.string())


def _among_figures(cells: Cells, values: pa.Array, labels: Collection[Key]) -> np.ndarray:
    """False for a column of remarks and for a row of units. A word among numbers is kept, to be rejected."""
    figures = mask(pc.match_substring_regex(values, _FIGURE)).reshape(len(labels), cells.length)
    if not figures.any():  # then the readings themselves are unreadable
        return ~figures
    rows = figures.any(axis=0)
    for key in cells.columns.keys() - set(labels):
        rows |= mask(pc.match_substring_regex(as_typed(cells.values(key)), r"\d"))
    return np.outer(figures.any(axis=1), rows)


def melted(cells: Cells, labels: dict[Key, str], label_key: str) -> Cells:
    """`labels` has each column's clock, time or customer. A blank cell is no reading, so it gives no row."""
    values = without_missing(pa.concat_arrays([_texts(cells.values(key)) for key in labels]))
    wanted = values.is_valid().to_numpy(zero_copy_only=False).reshape(len(labels), cells.length)
    if label_key == WIDE_CUSTOMER:
        wanted &= _among_figures(cells, values, labels)
    faulty = [row for row in cells.faults if wanted[:, row].any()]
    if faulty:  # such a row is rejected once
        wanted[:, faulty] = False
        wanted[0, faulty] = True
    interval, row = np.nonzero(wanted)
    columns = {key: column.take(row) for key, column in cells.columns.items() if key not in labels}
    columns[label_key] = pc.take(pa.array(labels.values(), pa.string()), interval)
    columns[WIDE_VALUE] = values.filter(wanted.ravel())
    moved = {old: int(np.searchsorted(row[interval == 0], old)) for old in faulty}
    faults = {new: cells.faults[old] for old, new in moved.items()}
    lines = dict(zip(moved.values(), cells.texts(faulty), strict=True))
    return Cells(columns, len(row), faults, lines, cells.delimiter)

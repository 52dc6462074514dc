"""Rows that an export has among its data: blank rows, repeated headers, units, subtotals and footers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources.files.cells import Cells
from offkilter.sources.layout import Key
from offkilter.sources.names import fold
from offkilter.sources.parsing.times import mask

_SUBTOTAL = r"sub[- ]?tota+l[es]?|grand[- ]total|zwischensumme|gesamtsumme|sous[- ]total|total general|total général"
_TOTAL = rf"{_SUBTOTAL}|tota+l[esi]?|totaux|sum|summe|gesamt|gesamtergebnis|ergebnis|somme|suma|合計|合计|小計|小计"
TOTAL_LABEL = rf"(?i)^[\s*=]*(?:(?:{_TOTAL})(?:[\s:(].*)?|.*\s(?:{_TOTAL}))[\s:*=]*$"
TOTAL_HEADING = rf"(?i)(?:{_TOTAL})\s*(?:[(\[].*)?:?"  # Not "Total Fitness"
_SUBTOTAL_LABEL = rf"(?i)^[\s*=]*(?:(?:{_SUBTOTAL})(?:[\s:(].*)?|.*\s(?:{_SUBTOTAL}))[\s:*=]*$"
_ROUNDING = 0.011  # a total may be off by a cent
_GROUPS_IN_A_TOTAL = 200
_NEARLY_ALL = 0.9
_FOOTER_CELLS = 2  # "Exported by", "Ann"


@dataclass(frozen=True)
class ParsedColumns:
    """What has been made of a run of cells."""

    names: Mapping[Key, str]  # of the columns in use
    numbers: Mapping[Key, pa.Array]
    timeless: np.ndarray | None  # the rows with no readable time; None if the source has no time
    times: frozenset[Key]  # the columns that hold times
    customer: Key | None


def non_data(cells: Cells, parsed: ParsedColumns) -> np.ndarray:
    """Which rows to leave out without counting them as rejected. A row that may be invalid data is not among them."""
    found, labelled = np.zeros(cells.length, bool), _labels(cells, parsed)
    suspects = np.flatnonzero(_suspects(cells, parsed)).tolist()
    rows = dict(zip(suspects, cells.rows(suspects), strict=True))
    for index, row in rows.items():
        found[index] = (not any(row.values()) and not _has_own_text(cells, index)) or _repeats_header(row, parsed)
        if parsed.timeless is not None and labelled[index]:
            # Not so a payment to "Total Fitness" whose time is missing: that has its other cells filled.
            leading = [row.get(key) for key in (0, parsed.customer or 0, *parsed.times)]
            found[index] = labelled[index].strip() in leading or list(row.values()).count("") > 1
    found |= _totals(cells, parsed, labelled, rows, found)
    found |= _group_totals(cells, parsed, rows, found)
    for key in (parsed.customer, *parsed.times) if parsed.timeless is not None else ():
        found |= _totals_without(key, cells, parsed, found)
    first = next((index for index in range(cells.length) if not found[index]), None)
    if cells.first and first in rows and _is_units(rows[first], parsed):
        found[first] = True
    if cells.last:
        found[_footer(cells, rows, found, parsed) :] = True
    return found


def _has_own_text(cells: Cells, index: int) -> bool:
    return bool(cells.lines.get(index, "").replace(cells.delimiter, "").strip(' \t"\x00\x1a\ufeff'))


def _suspects(cells: Cells, parsed: ParsedColumns) -> np.ndarray:
    """A cheap first cut, so that ordinary rows never reach Python."""
    if parsed.timeless is not None:
        return parsed.timeless
    if parsed.numbers:
        return np.all([mask(values.is_null()) for values in parsed.numbers.values()], axis=0)
    filled = np.sum([mask(cells.values(key).is_valid()) for key in cells.columns], axis=0)
    named = [mask(pc.equal(cells.values(key), name)) for key, name in parsed.names.items() if isinstance(key, int)]
    return (filled < min(2, len(cells.columns))) | (named[0] if len(named) > 1 else False)


def _labels(cells: Cells, parsed: ParsedColumns) -> np.ndarray:
    """Each row's cell that reads like "Total", or ""."""
    labels = np.full(cells.length, "", object)
    for key, column in cells.columns.items():
        if not pa.types.is_string(column.type):
            continue
        rows = None
        if key in parsed.numbers:
            rows = np.flatnonzero(mask(parsed.numbers[key].is_null()))
        elif key in parsed.times:
            rows = np.flatnonzero(parsed.timeless) if parsed.timeless is not None else np.zeros(0, int)
        texts = column if rows is None else column.take(rows)
        if _may_have_label(texts):
            hits = np.flatnonzero(mask(pc.match_substring_regex(texts, TOTAL_LABEL)))
            labels[hits if rows is None else rows[hits]] = texts.take(hits).to_pylist()
    return labels


def _may_have_label(texts: pa.Array) -> bool:
    """One search of all the column's bytes is many times quicker than one for each cell."""
    content = texts.buffers()[2]
    whole = pa.array([content.to_pybytes() if content else b""], pa.binary())
    return pc.match_substring_regex(whole, r"(?i)tota|sum|gesamt|ergebnis|somme|\xe8\xa8\x88|\xe8\xae\xa1")[0].as_py()


def _repeats_header(row: dict[Key, str], parsed: ParsedColumns) -> bool:
    names = {key: name for key, name in parsed.names.items() if isinstance(key, int)}
    return bool(names) and all(fold(row.get(key, "")) == fold(name) for key, name in names.items())


def _totals(
    cells: Cells, parsed: ParsedColumns, labelled: np.ndarray, rows: dict[int, dict[Key, str]], found: np.ndarray
) -> np.ndarray:
    """Totals that have a time, or no label. "Total" is also a company, so they must add up."""
    totals = np.zeros(cells.length, bool)
    named = np.flatnonzero((labelled != "") & ~found)
    # Without a label, it must have nothing but numbers.
    bare = [index for index, row in rows.items() if not found[index] and not any(map(_is_word, row.values()))]
    bare = [index for index in bare if not any(rows[index].get(key) for key in (*parsed.times, parsed.customer or ""))]
    if not len(named) and not bare:
        return totals
    candidates = np.zeros(cells.length, bool)
    candidates[named] = candidates[bare] = True
    adds_up = _adds_up(parsed, candidates | found)
    totals[bare] = adds_up[bare]
    plain = np.array([not re.match(_SUBTOTAL_LABEL, label) for label in labelled[named]], bool)
    # One such row may add up by chance, and one may not because its rows began in the block before.
    for group in (named[plain], named[~plain]):
        totals[group] = 2 * adds_up[group].sum() > len(group)
    if not parsed.numbers or totals[named[~plain]].any():
        totals[named[~plain]] = True
    if parsed.customer is not None and len(named):
        customers = cells.values(parsed.customer).take(named)
        totals[named[mask(pc.match_substring_regex(customers.cast(pa.string()), _SUBTOTAL_LABEL))]] = True
    return totals


def _group_totals(
    cells: Cells, parsed: ParsedColumns, rows: dict[int, dict[Key, str]], found: np.ndarray
) -> np.ndarray:
    """Subtotals with no label and no time, which may repeat their group's name. A group of one row may have none.

    One such row could be invalid data that adds up by chance, so nearly all of them must.
    """
    totals = np.zeros(cells.length, bool)
    timeless = [index for index, row in rows.items() if index and not any(row.get(key) for key in parsed.times)]
    timeless = [index for index in timeless if any(rows[index].get(key) for key in parsed.numbers)]
    if parsed.timeless is None or all(found[timeless]):
        return totals
    marks = [
        index
        for index, above in zip(timeless, cells.rows([index - 1 for index in timeless]), strict=True)
        if found[index] or all(cell == above[key] or not _is_word(cell) for key, cell in rows[index].items())
    ]
    apart = found.copy()
    apart[marks] = True
    counted, adds_up, several = np.r_[0, np.cumsum(~apart)], np.zeros(len(marks), bool), False
    for column in parsed.numbers.values():
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        running = np.r_[0, np.cumsum(np.where(apart, 0, np.nan_to_num(values)))]
        changes = np.r_[0, np.cumsum(np.diff(running) != 0)]
        for place, mark in enumerate(marks):
            # It starts at any row since the last subtotal or, if it is over several groups, at an earlier one.
            since = np.arange(marks[place - 1] if place else 0, mark)
            starts = np.r_[0, marks[max(place - _GROUPS_IN_A_TOTAL, 0) : place], since].astype(int)
            fitting = starts[np.abs(running[mark] - running[starts] - values[mark]) < _ROUNDING]
            adds_up[place] |= (counted[fitting] < counted[mark]).any()
            several = several or bool((changes[mark] - changes[fitting] > 1).any())
    if several and adds_up.sum() >= max(2, _NEARLY_ALL * len(marks)):
        totals[marks] = adds_up
    return totals


def _totals_without(key: Key | None, cells: Cells, parsed: ParsedColumns, found: np.ndarray) -> np.ndarray:
    """Subtotals that only a blank cell sets apart, under or above their groups. Again, nearly all must add up."""
    none = np.zeros(cells.length, bool)
    if key is None or key not in cells.columns or cells.values(key).null_count < 3:
        return none
    marks = mask(cells.values(key).is_null()) & ~found
    for (name, values), step in product(parsed.numbers.items(), (1, -1)):
        agrees = _adds_up(replace(parsed, numbers={name: values[::step]}), (marks | found)[::step])[::step] & marks
        at = np.flatnonzero(agrees)
        # Rows that merely repeat their neighbours prove nothing.
        if len(at) >= max(3, _NEARLY_ALL * marks.sum()) and values.take(at) != values.take(at - step):
            return agrees
    return none


def _is_word(cell: str) -> bool:
    return bool(cell) and not any(mark.isdigit() for mark in cell)


def _adds_up(parsed: ParsedColumns, apart: np.ndarray) -> np.ndarray:
    """Which of the rows `apart` hold the sum of the other rows since an earlier one of them, or since the start."""
    marks, agrees = np.flatnonzero(apart), np.zeros(len(apart), bool)
    counted = np.cumsum(~apart)[marks]
    for column in parsed.numbers.values():
        values = column.cast(pa.float64(), safe=False).fill_null(0).to_numpy()
        running, stated = np.cumsum(np.where(apart, 0, values))[marks], values[marks]
        for back in (1, 2, 3, len(marks)):  # blank rows and lesser subtotals may lie between
            summed, count = (each - np.r_[np.zeros(back), each][: len(marks)] for each in (running, counted))
            agrees[marks] |= (stated != 0) & (count > 0) & np.isclose(summed, stated, rtol=1e-9, atol=_ROUNDING)
    return agrees


def _is_units(row: dict[Key, str], parsed: ParsedColumns) -> bool:
    """A row under the header with "kWh" or "m3" where a number should be, and no number or time anywhere."""
    under_numbers = [row.get(key, "") for key in parsed.numbers]
    return any(under_numbers) and not any(re.search(r"(?<![A-Za-z^])\d|\d\d", cell) for cell in row.values())


def _footer(cells: Cells, rows: dict[int, dict[Key, str]], found: np.ndarray, parsed: ParsedColumns) -> int:
    """Where the remarks under the table begin."""
    start = cells.length
    while start - 1 in rows or (start and found[start - 1]):
        start -= 1
    apart = False  # a blank row or a total lies between the table and here
    for index in range(start, cells.length):
        row = rows.get(index, {})
        filled = [cell for cell in row.values() if cell]
        apart = apart or not filled or bool(found[index])
        dated = any(re.match(r"\d", row.get(key, "")) for key in parsed.times)
        remark = len(filled) == 1 and len(row) > 1 and " " in filled[0] and not dated
        labelled = bool(filled) and filled[0].endswith(":")
        few = len(filled) <= _FOOTER_CELLS and (apart or (2 * len(filled) <= len(row) and not dated))
        # Where rows have no time, one with few cells may well be data.
        is_remark = remark or (few and parsed.timeless is not None)
        if not (found[index] or labelled or (is_remark and not _may_be_data(cells, index, apart, parsed))):
            start = index + 1
    return start


def _may_be_data(cells: Cells, index: int, apart: bool, parsed: ParsedColumns) -> bool:
    """A last row that only lacks its time must be counted as rejected."""
    if any(values[index].is_valid for values in parsed.numbers.values()):
        return True
    if parsed.customer is None or index in cells.faults:
        return False
    customers = cells.values(parsed.customer)
    name = customers[index].as_py()
    return bool(name) and (pc.index(customers, name).as_py() < index or not (apart or " " in name))

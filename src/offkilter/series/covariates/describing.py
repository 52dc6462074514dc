"""What each covariate is, judged by all of its stored values: number or text, its levels, and what no row means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import days_between
from offkilter.series.covariates.reader import TableReader
from offkilter.series.covariates.tables import VALUES
from offkilter.series.covariates.values import NONE, OTHER, CovariateColumn
from offkilter.series.covariates.versions import covered_days
from offkilter.spellings import float_texts
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.store.parts import scan_parts

MAX_LEVELS = 32
_TALLIED = 200  # texts, numbers and customers of each covariate in one file
_STRAY_WORDS = 0.05  # of the values of a column with many different numbers, which then are errors
_SPARSE = 0.5  # of its customers' days. A table that lists fewer is a list of events.
_LONGEST_EVENT = 31  # days


@dataclass
class Tally:
    rows: int = 0
    words: int = 0  # values that are not numbers
    ones: int = 0
    zeros: int = 0
    listed: int = 0  # pairs of customer and day
    days: set[date] = field(default_factory=set)
    texts: Counter[str] = field(default_factory=Counter)  # a number counts as its text
    customers: set[str] = field(default_factory=set)  # a sample

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Tally(*(mine | theirs if isinstance(mine, set) else mine + theirs for mine, theirs in pairs))


Tallies = dict[tuple[str, bool], Tally]  # by name, and whether the values are dated


def tally_parts(store: Store, parts: Sequence[Part]) -> Tallies:
    found: Tallies = {}
    for part in parts:
        for rows in scan_parts(store, [part], VALUES, columns=["customer", "name", "day", "time", "value", "text"]):
            for name in rows["name"].unique().to_pylist():
                key = name, part.days is not None
                found[key] = found.get(key, Tally()) + tally_of(rows.filter(pc.field("name") == name))
    return found


def tally_of(rows: pa.Table) -> Tally:
    counts = rows.group_by(["text", "value"]).aggregate([([], "count_all")]).combine_chunks()
    texts = pc.coalesce(counts["text"].chunk(0), float_texts(counts["value"].chunk(0)))
    by_text = pa.table({"text": texts, "rows": counts["count_all"]}).group_by("text").aggregate([("rows", "sum")])
    commonest = by_text.sort_by([("rows_sum", "descending"), ("text", "ascending")])[:_TALLIED].to_pydict()
    is_timed = rows["time"].null_count < rows.num_rows
    return Tally(
        rows=rows.num_rows,
        words=rows["value"].null_count,
        ones=pc.sum(pc.equal(rows["value"], 1)).as_py() or 0,
        zeros=pc.sum(pc.equal(rows["value"], 0)).as_py() or 0,
        listed=(rows.group_by(["customer", "day"]).aggregate([]) if is_timed else rows).num_rows,
        days=set(rows["day"].unique().drop_null().to_pylist()),
        texts=Counter(dict(zip(commonest["text"], commonest["rows_sum"], strict=True))),
        customers=set(rows["customer"].unique().drop_null()[:_TALLIED].to_pylist()),
    )


def describe(name: str, tally: Tally, reader: TableReader, fleet: int, *, is_alone: bool) -> CovariateColumn:
    """`fleet` is the number of customers, and `is_alone` says that the table has no other covariate."""
    table = reader.table
    dated, shared = table.time is not None, table.customer is None
    is_text = tally.words > 0 and (len(tally.texts) <= MAX_LEVELS or tally.words > _STRAY_WORDS * tally.rows)
    zero = table.missing == "zero"
    if table.missing is None and tally.rows and not reader.is_own:
        zero = _lists_events(tally, is_text, fleet, is_alone=is_alone)
    levels: list[str] = []
    if is_text:
        by_count = sorted(tally.texts, key=lambda text: (-tally.texts[text], text))
        levels = list(dict.fromkeys([NONE] * zero + by_count))
        if len(levels) > MAX_LEVELS:  # one that stands once, such as an address, teaches nothing
            repeated = (text for text in levels if text != OTHER and tally.texts[text] != 1)
            levels = [*list(repeated)[: MAX_LEVELS - 1], OTHER]
    return CovariateColumn(name, levels, zero, dated, shared)


def _lists_events(tally: Tally, is_text: bool, fleet: int, *, is_alone: bool) -> bool:
    days = sorted(tally.days)
    span = len(covered_days(days, days_between(days[0], days[-1]))) if days else 0
    customers = fleet if len(tally.customers) >= _TALLIED else max(len(tally.customers), 1)
    is_sparse = tally.listed < _SPARSE * span * customers
    if tally.ones == tally.rows or (is_text and len(tally.texts) == 1):
        # Beside other columns and on most days, it is a constant: a shop is not closed from where the table ends.
        return is_alone or is_sparse or span <= _LONGEST_EVENT
    # A 0 that cancels one promotion must not make all the other days unknown.
    are_flags = tally.ones + tally.zeros == tally.rows and tally.ones >= tally.zeros
    return (is_text or are_flags) and is_sparse

"""The `unknown` table: the buckets that are neither measured nor silent, because of a fault in the data."""

from collections.abc import Collection, Sequence
from datetime import date
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.hashing import digest
from offkilter.plurals import counted
from offkilter.series.history.conflicts import Decision
from offkilter.series.history.damage import DataFault
from offkilter.series.tables import UNKNOWN
from offkilter.store.manifest import DayTotals

_NOTICES = 3  # for each kind of fault, about its latest days


def unknown_rows(faults: Sequence[DataFault], before: pa.Table, decision: Decision) -> pa.Table:
    """`before` are the touched days' rows. Damage in a file that is gone can not be seen again, so it stays."""
    held = {(hold.customer, hold.day) for hold in decision.holds}
    kept = [
        row
        for row in before.to_pylist()
        if (row["customer"], row["day"]) in held or row["day"] in decision.fuller_stays
    ]
    found = [
        {"customer": customer, "day": each.day, "start": start, "end": end, "reason": each.reason}
        for each in faults
        for customer, (start, end) in each.unknown
    ]
    rows = pa.Table.from_pylist([*kept, *found], UNKNOWN).group_by(UNKNOWN.names).aggregate([])
    return rows.sort_by([(name, "ascending") for name in UNKNOWN.names])


def new_notices(faults: Sequence[DataFault], before: pa.Table) -> list[str]:
    """A fault is noticed once, however often its day is read."""
    known = set(zip(*(before[name].to_pylist() for name in ("customer", "day", "reason")), strict=True))
    news = [
        each
        for each in faults
        if each.notice and any((customer, each.day, each.reason) not in known for customer, _ in each.unknown)
    ]
    notices = []
    for _, group in groupby(news, key=lambda each: each.reason):
        alike = sorted(group, key=lambda each: each.day)
        notices += [str(each.notice) for each in alike[-_NOTICES:]]
        if earlier := {each.day for each in alike[:-_NOTICES]} - {each.day for each in alike[-_NOTICES:]}:
            notices[-1] += f" The same goes for {counted(len(earlier), 'earlier day')}, the first {min(earlier)}."
    return notices


def with_unknown(days: dict[date, DayTotals], touched: Collection[date], rows: pa.Table) -> dict[date, DayTotals]:
    """A day is scored again when what is unknown of it changes."""
    changed = {}
    for day in set(rows["day"].unique().to_pylist()) & days.keys() & set(touched):
        own = rows.filter(pc.field("day") == day).select(["customer", "start", "end"]).to_pylist()
        changed[day] = days[day].model_copy(update={"digest": digest([days[day].digest, own])})
    return days | changed

"""Format 1 had no spans. The first run after it reads the files that are there, and estimates spans for the others.

That run publishes like any other, with one manifest, so a kill leaves the store as it was.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from offkilter.buckets import by_month
from offkilter.run.attempt import Workspace
from offkilter.series.history.past import StoredDays
from offkilter.series.tables import ACTIVITY, HISTORY, SPANS
from offkilter.sources.origins import file_key, name_key
from offkilter.store.manifest import DayTotals, Part, SourceFile
from offkilter.store.parts import read_parts

_TICK = timedelta(microseconds=1)


def with_estimated_spans(
    definition: StoredDays, present: Collection[int], workspace: Workspace, zone: str, spelt: Callable[[str], str]
) -> StoredDays:
    """Nothing says which of a day's files had which rows, so each is taken to have had the day's whole span."""
    if definition.sources.has_spans:
        return definition
    files_on: dict[date, list[SourceFile]] = {}
    for file in definition.sources.files:
        for day in file.days:
            files_on.setdefault(day, []).append(file)
    # Days that the files which are there can supply need no spans: they are simply read again.
    days = [
        day for day in sorted(definition.days) if any(file_key(file) not in present for file in files_on.get(day, ()))
    ]
    parts: list[Part] = []
    for month in by_month(days):
        spans = [
            span | {"customer": spelt(span["customer"]), "file": file_key(file), "name": name_key(file.uri)}
            for span in _whole_days(definition, workspace, month, zone)
            for file in files_on[span["day"]]
        ]
        parts += workspace.write("spans", pa.Table.from_pylist(spans, SPANS), by_day=True)
    return replace(definition, tables=definition.tables | {"spans": tuple(parts)})


def _whole_days(definition: StoredDays, workspace: Workspace, days: list[date], zone: str) -> list[dict]:
    def read(name: str, schema: pa.Schema, columns: list[str]) -> pa.Table:
        return read_parts(
            workspace.store, definition.tables[name], schema, days=days, columns=["customer", "day", *columns]
        )

    buckets = (
        read("history", HISTORY, ["time"]).group_by(["customer", "day"]).aggregate([("time", "min"), ("time", "max")])
    )
    spans = []
    for row in buckets.join(read("activity", ACTIVITY, ["rows"]), ["customer", "day"]).to_pylist():
        totals = definition.sources.days[row["day"]]
        last = min(row.pop("time_max") + definition.sources.every - _TICK, totals.last)
        first = min(max(row.pop("time_min"), _first_hour(row["day"], totals, zone)), last)
        spans.append(row | {"first": first, "last": last, "feed": 0, "rejected": 0, "digest": 0, "counted": True})
    return spans


def _first_hour(day: date, totals: DayTotals, zone: str) -> datetime:
    """Hour 0 also has the rows of customers whose own day starts earlier."""
    hour = next((hour for hour, rows in enumerate(totals.by_hour) if rows), 0)
    return datetime.combine(day - timedelta(days=0 if hour else 2), time(hour), ZoneInfo(zone))

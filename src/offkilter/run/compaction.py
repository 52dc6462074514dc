"""Merging each month's small files, so that a table has a few files a month rather than one a day."""

from collections import defaultdict
from datetime import date
from itertools import accumulate

import pyarrow as pa

from offkilter import files
from offkilter.run.timings import loose_timings
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.store.parts import read_parts, write_part
from offkilter.tables import RUNS, SCHEMAS

# This runs without Spark, where the DAG's tasks run. These sizes keep it to a few hundred megabytes of memory.
_SMALL_BYTES = 3 << 20
_MERGED_BYTES = 6 << 20
_OPEN_MONTH_FILES = 8
_LOOSE_TIMINGS = 40


def compact(store: Store, folder: str) -> None:
    """Changes no table's rows. If another writer gets in first, the next run tries again."""
    manifest = store.latest()
    tables = {name: _merge_months(store, folder, name, parts) for name, parts in manifest.tables.items()}
    timings = loose_timings(store)
    if len(timings) >= _LOOSE_TIMINGS:
        loose = pa.Table.from_pylist([timing.model_dump() for timing in timings.values()], RUNS)
        runs = pa.concat_tables([read_parts(store, manifest.parts("runs"), RUNS), loose])
        tables["runs"] = write_part(store, folder, "runs", runs.group_by(RUNS.names).aggregate([]))
    if tables == manifest.tables or not store.commit(manifest.model_copy(update={"tables": tables}), "compact"):
        return
    if len(timings) >= _LOOSE_TIMINGS:
        files.delete(timings, below=store.root)


def _merge_months(store: Store, folder: str, name: str, parts: tuple[Part, ...]) -> tuple[Part, ...]:
    months: dict[date, list[Part]] = defaultdict(list)
    for part in parts:
        if part.days and part.size < _SMALL_BYTES:
            months[part.days[0].replace(day=1)].append(part)
    for month, small in months.items():
        small.sort(key=lambda part: part.size)
        totals = accumulate(part.size for part in small)
        group = [part for part, total in zip(small, totals, strict=True) if total <= _MERGED_BYTES]
        if len(group) >= (_OPEN_MONTH_FILES if month == max(months) else 2):
            rows = read_parts(store, group, SCHEMAS[name]).sort_by([("customer", "ascending"), ("day", "ascending")])
            kept = (part for part in parts if part not in group)
            parts = (*kept, *write_part(store, folder, name, rows, by_day=True))
    return parts

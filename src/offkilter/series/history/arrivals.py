"""What newly read files say of themselves: whether they are cut short, and which days' rows lack a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.series.tables import SPANS
from offkilter.sources.origins import feed_key, file_key
from offkilter.store import Store
from offkilter.store.manifest import Part, SourceFile
from offkilter.store.parts import read_parts

_BROKEN_ROW = r"^the row has \d+ cells|JSON"
_CUTS = 8  # the ends of about a week's exports


def with_truncation(fresh: Sequence[SourceFile], others: Sequence[SourceFile], rejects: pa.Table) -> list[SourceFile]:
    """A file without a last line end is cut short if a row is broken, or if the files like it do have one."""
    broken = set(rejects.filter(pc.match_substring_regex(rejects["reason"], _BROKEN_ROW))["file"].to_pylist())
    ended = Counter[int]()
    for file in (*others, *fresh):
        ended[feed_key(file.uri)] += 0 if file.truncated else -1 if file.layout.get("unterminated") else 1
    return [
        file.model_copy(update={"truncated": file.uri in broken or ended[feed_key(file.uri)] >= 0})
        if file.layout.get("unterminated")
        else file
        for file in fresh
    ]


def with_undated(
    file: SourceFile, undated: int, before: SourceFile | None, store: Store, spans: Sequence[Part]
) -> SourceFile:
    """Rows without a time are shared among the file's days. A file that grows gained them with its new days."""
    known = {day: count for day, count in before.undated.items() if day in file.days} if before else {}
    if undated < sum(known.values()):
        known = {}
    shares, added = Counter[date](known), undated - sum(known.values())
    if added:
        days = [day for day in file.days if not before or not before.days or day > before.days[-1]] or file.days[-1:]
        own = read_parts(store, spans, SPANS, days=days, where=pc.field("file") == file_key(file))
        totals = own.group_by("day").aggregate([("rows", "sum")]).sort_by("day")
        # Rounding the running total keeps the sum.
        running = totals["rows_sum"].to_numpy().cumsum()
        reached = (added * running // max(running.max(initial=0), 1)).tolist()
        shares.update(
            {day: to - since for day, since, to in zip(totals["day"].to_pylist(), [0, *reached], reached, strict=False)}
        )
    return file.model_copy(update={"undated": dict(sorted((+shares).items()))})


def unassigned_by_day(files: Sequence[SourceFile]) -> Mapping[date, int]:
    totals = Counter[date]()
    for file in files:
        totals.update(file.orphans)
        totals.update(file.undated)
    return totals


def latest_cuts(earlier: Sequence[datetime], files: Sequence[SourceFile], now: datetime) -> tuple[datetime, ...]:
    """Where exports end, at most one for each hour."""
    ends = sorted(end for end in (*earlier, *(file.last for file in files)) if end and end <= now)
    by_hour = {int(end.timestamp()) // 3600: end for end in ends}
    return tuple(by_hour.values())[-_CUTS:]

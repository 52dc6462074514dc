"""The days of a source that is a table. A table has the whole truth about each day that it has rows on.

The exception is retention. It deletes the oldest rows, and seldom at a customer's midnight. If it goes by the time of
loading, it also leaves some late rows behind. History keeps those days as they were.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import by_month
from offkilter.series.history.conflicts import Conflicts, Decision, among
from offkilter.series.history.losses import day_range, withdraw_command
from offkilter.series.tables import ACTIVITY
from offkilter.store.manifest import DayTotals, Part, SourceFile, without_days
from offkilter.store.parts import read_parts

_STRAGGLERS = 0.25  # of a day's rows: with fewer left, it has expired
_STRAYS = 0.05  # of a usual day's rows. So few, as with mistyped dates, do not show where the table begins.
_RECENT_DAYS = 7  # on which a customer that is still in the table has rows


@dataclass(frozen=True)
class TableDays(Conflicts):
    activity: tuple[Part, ...]
    totals: Mapping[date, DayTotals]  # of the days in history

    def replace_days(self) -> Decision:
        supplied, reopened = sorted({day for file in self.files.values() for day in file.days}), set(self._reopened)
        intact, expired = self._retention(supplied)
        decision = Decision((*without_days(self.stored, reopened), *without_days(self.fresh, reopened)), intact=intact)
        staying = expired | reopened.difference(supplied)
        for days in by_month(reopened):
            lost = self._lost(staying.intersection(days))
            decision.spans += self._write(pa.concat_tables([self._present(days), lost]))
            for each in lost.group_by("day").aggregate([("file", "distinct")]).to_pylist():
                decision.lost[each["day"]] = set(each["file_distinct"])
        decision.fuller_stays = set(decision.lost)
        return decision

    def _lost(self, days: Collection[date]) -> pa.Table:
        return self._read(self.stored, days, self._is_lost & pc.field("counted"))

    def _present(self, days: Collection[date]) -> pa.Table:
        unchanged = self._read(self.stored, days, ~self._is_lost & ~among("file", self.fresh_files))
        return pa.concat_tables([unchanged, self._read(self.fresh, days)])

    def _retention(self, supplied: Sequence[date]) -> tuple[date | None, set[date]]:
        """The first day that is still there in earnest, and the days with rows that retention has been at."""
        expired, last = set[date](), max(self.totals, default=date.min)
        least = _STRAYS * median([each.rows for each in self.totals.values()] or [0])
        for place, day in enumerate(supplied):
            is_stray = day < last and (day not in self.totals or self.totals[day].rows < least)
            if is_stray and day not in self._reopened:
                continue
            if self._has_expired(day, supplied):
                expired.add(day)
                continue
            kept = set(supplied[:place]) - expired
            expired |= self._cut(day, follows_expired=any(each < day and each not in kept for each in self.totals))
            if not is_stray:
                return day, expired
        return None, expired

    def _has_expired(self, day: date, supplied: Sequence[date]) -> bool:
        """A customer that was deleted from the whole table has no say in that."""
        if not self._lost([day]).num_rows:
            return False
        still_in = among("customer", self._present([day, *supplied[-_RECENT_DAYS:]])["customer"].to_pylist())
        had = read_parts(self.workspace.store, self.activity, ACTIVITY, days=[day], where=still_in)
        return self._present([day])["rows"].to_numpy().sum() < _STRAGGLERS * had["rows"].to_numpy().sum()

    def _cut(self, first: date, *, follows_expired: bool) -> set[date]:
        """Where retention has cut through a day. In customers' own zones, that can be on the next day too."""
        start = pc.min(self._present([first])["first"])
        lost = self._lost([day for day in self._reopened if 0 <= (day - first).days <= 1])
        cut = lost.filter(pc.field("first") < start)
        customers, of_all = (pc.count_distinct(each["customer"]).as_py() for each in (cut, lost))
        # One customer's early rows may as well have been deleted for a reason of their own.
        return set(cut["day"].to_pylist()) if follows_expired or customers >= min(2, of_all) else set()


def table_notices(
    address: str, before: Sequence[SourceFile], now: Sequence[SourceFile], decision: Decision
) -> Iterator[str]:
    """Days that expire are no news."""
    gone = {day for file in before for day in file.days} - {day for file in now for day in file.days}
    if days := {day for day in gone if day > decision.intact} if decision.intact else gone | decision.fuller_stays:
        yield (
            f"{address} has lost {'its' if decision.intact else 'nearly all'} rows of {day_range(days)}. That history "
            f"stays. If those rows were wrong, run: {withdraw_command(days)} --yes"
        )

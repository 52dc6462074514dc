"""What a table's new and changed files mean for its stored values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from offkilter.buckets import DAY, HOUR
from offkilter.sources.origins import export_key, file_key
from offkilter.store.manifest import SourceFile

ALWAYS = date(1970, 1, 1)  # the one day of a file of fixed values
GRAIN = 300  # seconds: the shortest bucket
_LONGEST_GAP = 366  # days. A date further from all others is mistyped, and must not stretch what a file covers.


def step_of(clocks: Sequence[Sequence[int]]) -> int:
    """The seconds that one value covers. `clocks` are a table's times of day, on the local clock and in UTC."""

    def step(times: Sequence[int]) -> int:
        gaps = {later - earlier for earlier, later in pairwise([*times, times[0] + DAY])} if times else {DAY}
        return gaps.pop() if len(gaps) == 1 else min(*gaps, HOUR)

    return max(map(step, clocks), default=DAY)


def covered_days(days: Sequence[date], among: Sequence[date] | set[date]) -> set[date]:
    """Those of `among` that lie between the sorted `days` that a file lists."""
    starts = [later for earlier, later in pairwise(days) if (later - earlier).days > _LONGEST_GAP]
    ends = [earlier for earlier, later in pairwise(days) if (later - earlier).days > _LONGEST_GAP]
    runs = list(zip([*days[:1], *starts], [*ends, *days[-1:]], strict=True))
    return {day for day in among if any(first <= day <= last for first, last in runs)}


@dataclass(frozen=True)
class Rewrite:
    """Two versions of one file."""

    old: SourceFile
    new: SourceFile

    @property
    def is_same(self) -> bool:
        return file_key(self.old) == file_key(self.new)

    @property
    def has_rolled(self) -> bool:
        """Whether it starts later than it did, as a weather forecast does."""
        return bool(self.old.first and self.new.first and self.new.first > self.old.first)

    def replaced_days(self, *, is_timed: bool) -> set[date]:
        """The days on which a row that the new version lacks was deleted, rather than left behind."""
        old, new = self.old, self.new
        if self.is_same:
            return set(old.days)
        if new.rejected or not new.days:  # a row that can not be read is not one that was deleted
            return set()
        days = covered_days(new.days, old.days)
        # Its last rows were deleted, unless it is cut short or holds just a few corrections.
        later = {day for day in old.days if day > new.days[-1]}
        is_cut = new.layout.get("unterminated") and not old.layout.get("unterminated")
        if not is_cut and len(later) <= len(days):
            days |= later
        return days - {new.days[0]} if is_timed and self.has_rolled else days


def deleted_from_table(
    before: Collection[SourceFile], now: Collection[SourceFile], *, is_timed: bool
) -> dict[str, set[date]]:
    """By file, the days on which its stored values go. Those before the table's first day have expired, and stay."""
    days, present = {day for file in now for day in file.days}, set(map(file_key, now))
    if not days:
        return {}
    first, last = min(days), max(days)
    has_rolled = any(day < first for file in before for day in file.days)
    start = first + timedelta(days=is_timed and has_rolled and first < last)
    return {file.uri: {day for day in file.days if day >= start} for file in before if file_key(file) not in present}


def export_ranks(files: Sequence[SourceFile]) -> list[tuple[int, float]]:
    """For each file, its place from old to new, and when it was written. The part files of one job share both."""
    newest: dict[int, tuple[float, str]] = {}
    for file in sorted(files, key=lambda file: (file.modified, file.uri)):
        newest[export_key(file.uri)] = file.modified, file.uri
    places = {each: place for place, each in enumerate(sorted(newest.values()))}
    return [(places[each], each[0]) for each in (newest[export_key(file.uri)] for file in files)]

"""What to say when source files are gone, emptied or shortened. Their days stay, and files that expire are no news."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

from offkilter.plurals import counted
from offkilter.series.history.conflicts import Decision
from offkilter.series.history.row_ids import IdMatch
from offkilter.sources.origins import feed_key, file_key
from offkilter.store.manifest import SourceFile

_WRITTEN_APART = 3600  # seconds. Files that were copied in together are in no telling order.


def day_range(days: Iterable[date]) -> str:
    first, *_, last = sorted(days) * 2
    return str(first) if first == last else f"{first} to {last}"


def withdraw_command(days: Collection[date]) -> str:
    return f"offkilter withdraw FILE --from {min(days)} --to {max(days)}"


def some_of(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"{first} and {counted(len(others), 'other')}" if others else first


def loss_notices(
    before: Sequence[SourceFile],
    now: Sequence[SourceFile],
    unreadable: Mapping[str, str],
    touched: Collection[date],
    decision: Decision,
) -> list[str]:
    """`unreadable` has the problem of each file that is listed, but is empty or damaged."""
    present, keys, oldest = {file.uri: file for file in now}, set(map(file_key, now)), _Oldest(now)
    found: dict[str, dict[str, set[date]]] = defaultdict(dict)
    for file in before:
        key, successor = file_key(file), present.get(file.uri)
        days = {day for day in file.days if day not in touched or key in decision.lost.get(day, ())}
        days -= set(successor.days) if successor else set()
        if key in keys or not days:
            continue
        if successor and successor.first and successor.last and file.last:
            has_rolled = successor.last > file.last and max(days) < successor.days[0]
            found["Rows are gone from"] |= {} if has_rolled else {file.uri: days}
        elif successor or file.uri in unreadable:
            found["Nothing can be read from"][file.uri] = days
        elif not oldest.has_expired(file) and not was_replaced(file, touched, decision):
            found["The source no longer has"][file.uri] = days
    notices = []
    for opening, files in found.items():
        if days := set().union(*files.values()):
            notices.append(
                f"{opening} {some_of(files)}. The history of {day_range(days)} stays. "
                f"If those rows were wrong, run: {withdraw_command(days)}"
            )
    return notices


def was_replaced(file: SourceFile, touched: Collection[date], decision: Decision) -> bool:
    """A rolling export under a new name takes over all but its oldest days."""
    return any(day in touched and file_key(file) not in decision.lost.get(day, ()) for day in file.days[-1:])


def moved_ids_notices(
    matches: Sequence[IdMatch], present: Collection[int], touched: Collection[date], decision: Decision
) -> list[str]:
    stranded = {
        each.old_day
        for each in matches
        if each.old_day != each.new_day
        and each.new_file in present
        and each.old_file not in present
        and (each.old_day not in touched or each.old_file in decision.lost.get(each.old_day, ()))
    }
    if not stranded:
        return []
    return [
        f"Some rows of {day_range(stranded)} have come again with the same source.id on another day. Their old files "
        f"are gone, so they still count on the old day too. To drop that history, run: {withdraw_command(stranded)}"
    ]


def decision_notices(decision: Decision, fresh: Sequence[SourceFile]) -> list[str]:
    """Each is said once, when its files are `fresh`."""
    new, cut = {file.uri for file in fresh}, {file.uri for file in fresh if file.truncated}
    undecided, partial = (
        {day: files for day, files in each.items() if not files.isdisjoint(new)}
        for each in (decision.undecided, decision.partial)
    )
    notices = []
    if damaged := {day: files for day, files in (partial | undecided).items() if files <= cut}:
        notices.append(
            f"{some_of(set().union(*damaged.values()))} is cut short, in the middle of a row. "
            f"The published history of {day_range(damaged)} stays."
        )
    if undecided := {day: files for day, files in undecided.items() if day not in damaged}:
        notices.append(
            f"It can not be told whether the rows of {some_of(set().union(*undecided.values()))} on "
            f"{day_range(undecided)} add to those of a file that is gone, or replace them. The published history "
            f"stays. To use only what the source holds now, run: {withdraw_command(undecided)}"
        )
    if partial := {day: files for day, files in partial.items() if day not in undecided | damaged}:
        notices.append(
            f"{some_of(set().union(*partial.values()))} has fewer customers or hours on {day_range(partial)} than "
            f"the file that it replaces. Their history stays. If it was wrong, run: {withdraw_command(partial)}"
        )
    return notices


class _Oldest:
    """A lifecycle rule removes the files that were written first, and a script those with the earliest rows."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        ages = defaultdict(list)
        for file in files:
            if file.last:
                for feed in (None, feed_key(file.uri)):
                    ages[feed].append((file.last, file.modified))
        self._oldest = {feed: tuple(map(min, zip(*each, strict=True))) for feed, each in ages.items()}

    def has_expired(self, file: SourceFile) -> bool:
        oldest = self._oldest.get(feed_key(file.uri)) or self._oldest.get(None)
        if oldest is None:
            return False
        if file.last is None:  # format 1 kept only its days
            return bool(file.days) and file.days[-1] <= oldest[0].date()
        return file.last <= oldest[0] or 0 < file.modified < oldest[1] - _WRITTEN_APART

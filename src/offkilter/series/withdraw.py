"""Taking days out of the store, so that the next run reads them from whatever the source then holds."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TypeVar

from offkilter.buckets import day_end, day_start, last_day_of
from offkilter.config import Pipeline
from offkilter.errors import OffkilterError, Unreachable
from offkilter.run.source_files import inspected_files
from offkilter.series.covariates.upkeep import unsupplied_values, without_values
from offkilter.series.history.supply import unsupplied
from offkilter.series.periods import stored_period
from offkilter.series.tables import DAILY_TABLES, HISTORY_TABLES, SPANS, result_tables
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import file_key
from offkilter.sources.tables.versions import open_tables
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Scored, Snapshot, SourceFile, without_days
from offkilter.store.parts import read_parts
from offkilter.store.published import require_published

Stored = TypeVar("Stored", bound=Snapshot)
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Withdrawal:
    dropped: list[date]
    unsupplied: list[date]  # the source can not supply all of their rows again
    day: date | None  # for the run that has to follow: one already scored, so that it has no news to swallow


def withdraw_range(pipeline: Pipeline, first: date, last: date, *, yes: bool = False) -> Withdrawal:
    """Days that the source can not supply again are dropped only with `yes`."""
    if first > last:
        raise OffkilterError(f"--from {first} is after --to {last}.")
    store = Store.of(pipeline)
    manifest = store.latest()
    require_published(store, manifest)
    if manifest.sources is None:
        raise OffkilterError(f"{store.root} keeps no history of days: each of its runs reads the source afresh.")
    days = stored_days(manifest, first, last)
    if not days:
        raise OffkilterError(f"{store.root} holds no day from {first} to {last}. Nothing was changed.")
    lacking = sorted(
        {
            *unsupplied_days(pipeline, manifest, days),
            *unsupplied_values(pipeline, manifest, own=False).intersection(days),
        }
    )
    dropped = [day for day in days if yes or day not in lacking]
    if dropped:
        withdraw_days(store, dropped)
    return Withdrawal(dropped, lacking, last_scored_day(manifest, set(dropped).intersection(lacking)))


def last_scored_day(manifest: Manifest, but: Collection[date]) -> date | None:
    days = manifest.scored.keys() - _closing(manifest, but)
    return max((day for day in days if not manifest.scored[day].missing), default=None)


def stored_days(manifest: Manifest, first: date, last: date) -> list[date]:
    """The days in a range that have history or results, be it set aside or not."""
    snapshots = (manifest, *manifest.set_aside)
    days = {day for each in snapshots if each.sources for day in each.sources.days}
    days |= {
        day
        for each in snapshots
        if stored_period(each) == "day"
        for day, state in each.scored.items()
        if not state.missing
    }
    return sorted(day for day in days if first <= day <= last)


def withdraw_days(store: Store, days: Collection[date]) -> Manifest:
    """Drops the days' history, covariates and results. Verdicts stay."""
    while True:
        manifest = store.latest()
        set_aside = tuple(_without_results(_without_history(each, days), days) for each in manifest.set_aside)
        changed = _without_results(without_history(manifest, days), days).model_copy(update={"set_aside": set_aside})
        if committed := store.commit(without_values(changed, days), "withdraw"):
            return committed


def without_history(manifest: Manifest, days: Collection[date]) -> Manifest:
    """Opens no file. Results stay, and are scored again if their days come back different."""
    return _without_history(manifest, days).model_copy(update={"withdrawals": manifest.withdrawals + 1})


def _without_history(stored: Stored, days: Collection[date]) -> Stored:
    if stored.sources is None:
        return stored
    dropped = set(days)
    # A meter's use is spread over the days between its readings, so a file counts for all days from first to last.
    still_read = tuple(file for file in stored.sources.files if not any(_spans(file, day) for day in dropped))
    left = {day: totals for day, totals in stored.sources.days.items() if day not in dropped}
    sources = stored.sources.withdrawing(dropped).model_copy(update={"files": still_read, "days": left})
    tables = _tables_without(stored, HISTORY_TABLES, dropped)
    tables |= {name: without_days(tables[name], _closing(stored, days)) for name in DAILY_TABLES if name in tables}
    return stored.model_copy(update={"tables": tables, "sources": sources})


def _closing(stored: Snapshot, days: Collection[date]) -> set[date]:
    """The days that results go by: with weeks or months, the last of each."""
    return {last_day_of(day, stored_period(stored)) for day in days}


def _without_results(stored: Stored, days: Collection[date]) -> Stored:
    closing = _closing(stored, days)
    due_again = {day: Scored(digest="", missing=True) for day in closing if day in stored.scored}
    tables = _tables_without(stored, result_tables(stored), closing)
    return stored.model_copy(update={"tables": tables, "scored": stored.scored | due_again})


def _tables_without(stored: Snapshot, names: Collection[str], days: set[date]) -> dict:
    return {name: without_days(parts, days) if name in names else parts for name, parts in stored.tables.items()}


def _spans(file: SourceFile, day: date) -> bool:
    return bool(file.days) and file.days[0] <= day <= file.days[-1]


@open_tables()
def unsupplied_days(pipeline: Pipeline, manifest: Manifest, days: Collection[date]) -> list[date]:
    """Of `days`, those that hold rows which the source has no whole version of any more."""
    try:
        present = inspected_files(pipeline, manifest, day=min(days, default=None))
    except Unreachable:
        raise
    except OffkilterError:
        return sorted(days)
    read = {file_key(file): file for file in (manifest.sources.files if manifest.sources else ())}
    earlier = {file.uri: file for file in read.values()}
    unread = [file for file in present if file_key(file) not in read and not _looks_cut(file, earlier.get(file.uri))]
    known = [read[file_key(file)] for file in present if file_key(file) in read]
    gone_days = {day for key in read.keys() - set(map(file_key, present)) for day in read[key].days}
    store, zone, found = Store.of(pipeline), pipeline.source.timezone, []
    for day in sorted(days):
        try:
            spans = read_parts(store, manifest.parts("spans"), SPANS, days=[day]).to_pandas().dropna(subset="first")
        except OffkilterError:  # this is also how a damaged file is taken out
            spans = SPANS.empty_table().to_pandas()
        start, end = day_start(day, zone), day_end(day, zone)
        if len(spans):
            is_present = spans["file"].isin([file_key(file) for file in known])
            is_whole = spans["file"].isin([file_key(file) for file in known if not file.truncated])
            lost = unsupplied(spans[~is_present & spans["counted"]], spans[is_whole])
            # A rolling export lacks the day's first hours, and an unfinished one its last.
            supplied, ends = lost.empty, [(start, lost["first"].min() + _HOUR), (lost["last"].max() - _HOUR, end)]
        else:
            supplied, ends = day not in gone_days and any(_spans(file, day) for file in known), [(start, end)]
        if not supplied and not (
            unread and all(connector_of(pipeline, unread).has_rows_between(unread, *each) for each in ends)
        ):
            found.append(day)
    return found


def _looks_cut(file: SourceFile, earlier: SourceFile | None) -> bool:
    if earlier is None or file.size >= earlier.size:
        return False
    return 2 * file.size < earlier.size or bool(file.layout.get("unterminated")) > bool(
        earlier.layout.get("unterminated")
    )

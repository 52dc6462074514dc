"""Taking days out of the store, so that the next run reads them from whatever the source then holds."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TypeVar

import pandas as pd

from offkilter.buckets import day_start
from offkilter.errors import OffkilterError
from offkilter.history.origins import file_key, name_key
from offkilter.pipeline import Pipeline
from offkilter.run.source_files import inspected_files
from offkilter.source.peek import has_rows_between
from offkilter.store import Store
from offkilter.store.manifest import HISTORY_TABLES, RESULT_TABLES, Manifest, Scored, Snapshot, SourceFile, without_days
from offkilter.store.parts import read_parts
from offkilter.store.published import require_published
from offkilter.tables import SPANS

Stored = TypeVar("Stored", bound=Snapshot)
_HOUR = timedelta(hours=1)
_RIVAL_SHARE = 0.5  # of a lost file's rows: fewer in the same hours are late rows, not another version of it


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
    unsupplied = unsupplied_days(pipeline, manifest, days)
    dropped = [day for day in days if yes or day not in unsupplied]
    if dropped:
        withdraw_days(store, dropped)
    return Withdrawal(dropped, unsupplied, last_scored_day(manifest, set(dropped).intersection(unsupplied)))


def last_scored_day(manifest: Manifest, but: Collection[date]) -> date | None:
    return max((day for day, state in manifest.scored.items() if not state.missing and day not in but), default=None)


def stored_days(manifest: Manifest, first: date, last: date) -> list[date]:
    """The days in a range that have history or results, be it set aside or not."""
    snapshots = (manifest, *manifest.set_aside)
    days = {day for each in snapshots if each.sources for day in each.sources.days}
    days |= {day for each in snapshots for day, state in each.scored.items() if not state.missing}
    return sorted(day for day in days if first <= day <= last)


def withdraw_days(store: Store, days: Collection[date]) -> Manifest:
    """Drops the days' history and results. Verdicts stay."""
    while True:
        manifest = store.latest()
        set_aside = tuple(_without_results(_without_history(each, days), days) for each in manifest.set_aside)
        changed = _without_results(without_history(manifest, days), days).model_copy(update={"set_aside": set_aside})
        if committed := store.commit(changed, "withdraw"):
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
    left = {day: delivery for day, delivery in stored.sources.days.items() if day not in dropped}
    sources = stored.sources.model_copy(update={"files": still_read, "days": left})
    return stored.model_copy(update={"tables": _tables_without(stored, HISTORY_TABLES, dropped), "sources": sources})


def _without_results(stored: Stored, days: Collection[date]) -> Stored:
    due_again = {day: Scored(digest="", missing=True) for day in days if day in stored.scored}
    tables = _tables_without(stored, RESULT_TABLES, set(days))
    return stored.model_copy(update={"tables": tables, "scored": stored.scored | due_again})


def _tables_without(stored: Snapshot, names: Collection[str], days: set[date]) -> dict:
    return {name: without_days(parts, days) if name in names else parts for name, parts in stored.tables.items()}


def _spans(file: SourceFile, day: date) -> bool:
    return bool(file.days) and file.days[0] <= day <= file.days[-1]


def unsupplied_days(pipeline: Pipeline, manifest: Manifest, days: Collection[date]) -> list[date]:
    """Of `days`, those that hold rows which the source has no version of any more."""
    try:
        present = inspected_files(pipeline, manifest)
    except OffkilterError:
        return sorted(days)
    read = {file_key(file): file for file in (manifest.sources.files if manifest.sources else ())}
    unread = [file for file in present if file_key(file) not in read]
    known = [read[file_key(file)] for file in present if file_key(file) in read]
    gone_days = {day for key in read.keys() - set(map(file_key, present)) for day in read[key].days}
    store, unsupplied = Store.of(pipeline), []
    for day in sorted(days):
        try:
            spans = read_parts(store, manifest.parts("spans"), SPANS, days=[day]).to_pandas().dropna(subset="first")
        except OffkilterError:  # this is also how a damaged file is taken out
            spans = SPANS.empty_table().to_pandas()
        if len(spans):
            lost = _without_rival(spans, known)
            starts, supplied = lost["first"].min(), lost.empty
        else:
            starts = day_start(day, pipeline.source.timezone)
            supplied = day not in gone_days and any(_spans(file, day) for file in known)
        if not supplied and unread:
            # A rolling export holds the day, but not its first hours.
            ends = starts + (_HOUR if len(spans) else 24 * _HOUR)
            supplied = bool(has_rows_between(pipeline, unread, day_start(day, pipeline.source.timezone), ends))
        unsupplied += [] if supplied else [day]
    return unsupplied


def _without_rival(spans: pd.DataFrame, files: list[SourceFile]) -> pd.DataFrame:
    """The day's spans of lost files, less those of which a file that is there holds another version."""
    is_present = spans["file"].isin([file_key(file) for file in files])
    present, lost = spans[is_present], spans[~is_present & spans["counted"]]
    pairs = lost.reset_index().merge(present, on="customer", suffixes=("", "_present"))
    overlapping = pairs[(pairs["first"] <= pairs["last_present"]) & (pairs["first_present"] <= pairs["last"])]
    rivalled = lost.index.isin(overlapping["index"]) & (present["rows"].sum() >= _RIVAL_SHARE * lost["rows"].sum())
    names = set(present["name"])
    for file in files:
        if name_key(file.uri) in names and file.first:
            rivalled |= ((lost["name"] == name_key(file.uri)) & (lost["last"] >= file.first)).to_numpy()
    return lost[~rivalled]

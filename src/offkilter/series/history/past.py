"""The stored history that a run builds on.

When the pipeline file defines its data anew, all that was published is set aside, and returns if the change is undone.
Meanwhile, a day whose files are gone keeps each metric that is still defined as it was.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from offkilter.buckets import period_of
from offkilter.hashing import digest
from offkilter.plurals import counted
from offkilter.series.config import SeriesPipeline
from offkilter.series.history.losses import day_range
from offkilter.series.tables import DAILY_TABLES, HISTORY_TABLES, result_tables
from offkilter.sources.needs import columns_in, inputs_of
from offkilter.store.manifest import DayTotals, Manifest, Part, Redefinition, Snapshot, Sources, on_days, without_days

Signatures = tuple[tuple[str, str], ...]
# The other keys of `source` say where files are and how they are written, not what their rows mean.
_MEANING = {"customer", "time", "timezone", "where", "sheet", "cumulative", "wide"}


def signatures(pipeline: SeriesPipeline) -> tuple[Signatures, Signatures]:
    """For each metric and each breakdown column, a digest of all that its values depend on."""
    source = pipeline.source
    shared = [source.model_dump(mode="json", include=_MEANING, exclude_defaults=True), pipeline.bucket]
    totals = source.cumulative.columns if source.cumulative else ()
    keys = {source.customer or "", *source.time_columns, *totals, *columns_in(source.where)}

    def signature(text: str, columns: set[str]) -> str:
        inputs = inputs_of(pipeline, keys | columns)
        return digest([shared, text, {name: sql for name, sql in source.columns.items() if name.lower() in inputs}])

    metrics = tuple((name, signature(each.sql, columns_in(each.sql))) for name, each in pipeline.metrics.items())
    return metrics, tuple((name, signature(name, {name})) for name in pipeline.breakdown_columns)


@dataclass(frozen=True)
class StoredDays:
    """Days of history that one definition has stored."""

    sources: Sources
    # Of these days alone. `history` and `breakdown` are by day, whatever the pipeline's period. Where those that were
    # published are of today's weeks or months, they are here too, as `period_history` and `period_breakdown`.
    tables: dict[str, tuple[Part, ...]]
    days: frozenset[date]
    metrics: tuple[tuple[str, int] | None, ...]  # for each of today's metrics, its name and position there
    breakdowns: tuple[str | None, ...]


@dataclass(frozen=True)
class Past:
    definitions: tuple[StoredDays, ...]
    redefinition: Redefinition | None = None

    @property
    def days(self) -> dict[date, DayTotals]:
        return {
            day: each.sources.days[day] for each in self.definitions for day in each.days if day in each.sources.days
        }

    def parts(self, table: str) -> tuple[Part, ...]:
        return tuple(part for each in self.definitions for part in each.tables.get(table, ()))

    def notices(self, days: Collection[date]) -> list[str]:
        """`days` are those that have history under today's definition."""
        earlier = self.redefinition and self.redefinition.set_aside[-1].sources
        if not earlier or not (lacking := earlier.days.keys() - set(days)):
            return []
        return [
            f"The pipeline file defines its data anew, and {counted(len(lacking), 'day')} ({day_range(lacking)}) "
            "can not be read again in full. That history is set aside, and returns if the change is undone."
        ]


def past_of(base: Manifest, pipeline: SeriesPipeline) -> Past:
    if base.sources is None:
        return Past(())
    if base.sources.fingerprint == pipeline.data_fingerprint():
        return Past((_stored_days(base, pipeline, set()),))
    current = _set_aside(base)
    undone = next((each for each in base.set_aside if _is_defined_as(each, pipeline)), None)
    # Each day comes from the definition that has most of today's metrics, and among those from the latest.
    known = sorted((current, *reversed(base.set_aside)), key=lambda each: -_shared_metrics(each, pipeline))
    definitions: list[StoredDays] = []
    for each in known:
        if _shared_metrics(each, pipeline):
            definitions.append(
                _stored_days(each, pipeline, {day for definition in definitions for day in definition.days})
            )
    set_aside = (*(each for each in base.set_aside if each is not undone), current)
    return Past(tuple(definitions), Redefinition(start=_start(current, undone, pipeline), set_aside=set_aside))


def _is_defined_as(stored: Snapshot, pipeline: SeriesPipeline) -> bool:
    return stored.sources is not None and stored.sources.fingerprint == pipeline.data_fingerprint()


def _shared_metrics(stored: Snapshot, pipeline: SeriesPipeline) -> int:
    return sum(each is not None for each in _places(stored, pipeline)[0])


def _places(stored: Snapshot, pipeline: SeriesPipeline) -> tuple[tuple, tuple]:
    assert stored.sources is not None
    metrics, breakdowns = own = signatures(pipeline)
    theirs = own if _is_defined_as(stored, pipeline) else (stored.sources.metrics, stored.sources.breakdowns)
    metric_at = {signature: (name, place) for place, (name, signature) in enumerate(theirs[0])}
    breakdown_at = {signature: name for name, signature in theirs[1]}
    return tuple(metric_at.get(each) for _, each in metrics), tuple(breakdown_at.get(each) for _, each in breakdowns)


def _stored_days(stored: Snapshot, pipeline: SeriesPipeline, taken: set[date]) -> StoredDays:
    assert stored.sources is not None
    tables = {name: without_days(stored.tables.get(name, ()), taken) for name in HISTORY_TABLES}
    period = period_of(stored.sources.every)
    for name, daily in DAILY_TABLES.items():
        tables[f"period_{name}"] = stored.tables.get(name, ()) if period == pipeline.period != "day" else ()
        tables[name] = tables[name if period == "day" else daily]
    days = {*stored.sources.days, *(day for part in tables["spans"] for day in part.days or ())} - taken
    return StoredDays(stored.sources, tables, frozenset(days), *_places(stored, pipeline))


def _set_aside(base: Manifest) -> Snapshot:
    """Files are read afresh when it returns. Those of format 1 stay listed, since no spans stand in for them."""
    assert base.sources is not None
    sources = base.sources.model_copy(update={"files": ()}) if base.sources.has_spans else base.sources
    tables = {name: parts for name, parts in base.tables.items() if name not in {"runs", "rejected"}}
    return Snapshot(tables=tables, sources=sources, generations=base.generations, held=base.held, scored=base.scored)


def _start(current: Snapshot, undone: Snapshot | None, pipeline: SeriesPipeline) -> Snapshot:
    """Results stay until their days are scored again. Those that an undone change had replaced come back."""
    if current.sources and period_of(current.sources.every) != pipeline.period:
        current = Snapshot()  # a day's results are not those of the week that it closes
    if undone is None:
        return current.model_copy(update={"sources": None})
    restored = {day: state for day, state in undone.scored.items() if not state.missing}
    results = {
        name: without_days(current.tables.get(name, ()), set(restored))
        + on_days(undone.tables.get(name, ()), set(restored))
        for name in {*result_tables(current), *result_tables(undone)}
    }
    scored = dict(sorted((current.scored | restored).items()))
    return undone.model_copy(update={"tables": undone.tables | results, "scored": scored, "sources": None})

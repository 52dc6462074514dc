"""Erasing one customer from a store, old versions too."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from offkilter import files
from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.maintenance.upkeep import upkeep_of
from offkilter.run.folder import drop_lease, run_key, take_lease
from offkilter.run.source_files import names_one_of
from offkilter.series.covariates.tables import DESCRIBED
from offkilter.series.covariates.upkeep import readers_by_key, unsupplied_days
from offkilter.spellings import is_customer, plain_id
from offkilter.store import Damaged, Store, backtests
from offkilter.store.manifest import CovariateFiles, Manifest, ModelVersion, Part, Snapshot, SourceFile, forgotten_name
from offkilter.store.mentions import mentioning
from offkilter.store.parts import read_parts, write_part
from offkilter.store.published import holds_rows, require_published

Stored = TypeVar("Stored", bound=Snapshot)
_FOLDERS = ("data", "runs", *backtests.FOLDERS)


def forget_customer(pipeline: Pipeline, customer: str) -> None:
    """Safe to repeat, which finishes the work of a call that was interrupted."""
    store, run = Store.of(pipeline), f"forget-{uuid.uuid4().hex}"
    names = {forgotten_name(each) for each in _spellings(customer)}
    if not store.numbers() and (not names.isdisjoint(store.forgotten()) or _is_elsewhere(pipeline, customer)):
        store.mark_forgotten(names)  # nothing is published, but backtests may have run
        if not store.numbers():
            _delete_the_past(store, 1)
            return
    try:
        while True:
            manifest = store.latest()
            require_published(store, manifest)
            take_lease(store, run, manifest.number)
            erased = _without(pipeline, f"data/{run_key(run)}/forget", manifest, customer, names)
            is_new = names.isdisjoint(manifest.forgotten)
            if is_new and erased.paths() == manifest.paths() and not _is_elsewhere(pipeline, customer):
                raise OffkilterError(f'There is no customer "{customer}" in {store.root}. Nothing was changed.')
            forgotten = tuple(sorted({*manifest.forgotten, *names}))
            update = {"forgotten": forgotten, "set_aside": tuple(map(_without_levels, erased.set_aside))}
            if committed := store.commit(_without_levels(erased).model_copy(update=update), "forget"):
                break
    finally:
        drop_lease(store, run)
    upkeep_of(store, pipeline.kind).erase_loose_traces(customer)
    _delete_the_past(store, committed.number)


def _spellings(customer: str) -> set[str]:
    plain = plain_id(customer)
    return {customer, plain, *[f"{plain}.0"] * plain.removeprefix("-").isdecimal()}


def _without(pipeline: Pipeline, folder: str, manifest: Manifest, customer: str, names: Collection[str]) -> Manifest:
    store = Store.of(pipeline)
    upkeep = upkeep_of(store, pipeline.kind)

    @cache
    def rewrite(name: str, part: Part) -> tuple[Part, ...]:
        # Rows of replaced days are erased too, so the whole file is searched.
        stored = read_parts(store, [part.model_copy(update={"days": None})])
        kept = stored.filter(~is_customer(customer)) if "customer" in stored.column_names else stored
        if name == "rejected":
            kept = kept.filter(pc.invert(mentioning(kept, names)))
        others = kept
        for spelling in sorted(_spellings(customer)):
            kept = upkeep.without_mentions(spelling, name, kept)
        if kept is others and kept.num_rows == stored.num_rows:
            return (part,)
        if part.days is not None:
            kept = kept.filter(pc.field("day").isin(pa.array(part.days, pa.date32())))
        return write_part(store, folder, name, kept, by_day=part.days is not None)

    def rewrite_all(tables: dict[str, tuple[Part, ...]]) -> dict[str, tuple[Part, ...]]:
        of_rows = {name: parts for name, parts in tables.items() if holds_rows(parts)}
        return tables | {name: tuple(new for part in of_rows[name] for new in rewrite(name, part)) for name in of_rows}

    def erase_models(model_version: ModelVersion) -> ModelVersion:
        for spelling in sorted(_spellings(customer)):
            model_version = upkeep.models_without(spelling, model_version, f"{folder}/{uuid.uuid4().hex[:8]}")
        return model_version.model_copy(update={"tables": rewrite_all(model_version.tables)})

    def unnamed(reader: Pipeline, listed: tuple[SourceFile, ...]) -> tuple[SourceFile, ...]:
        """A file with the id in its name is read again, unless it has no other customer's rows."""
        return tuple(file for file in listed if not names_one_of(reader, file.uri, names))

    def erase(stored: Stored) -> Stored:
        sources = stored.sources
        sources = sources and sources.model_copy(update={"files": unnamed(pipeline, sources.files)})
        changed = {"tables": rewrite_all(stored.tables), "sources": sources}
        return stored.with_model_versions(erase_models).model_copy(update=changed)

    def erase_names(table: CovariateFiles) -> CovariateFiles:
        """If such a file is gone, nothing else would say that its days can not be read again."""
        reader = readers_by_key(pipeline).get(table.key)
        kept = unnamed(reader or pipeline, table.files)
        uris = {file.uri for file in kept}
        days = {day for file in table.files if file.uri not in uris for day in file.days}
        gone = days & unsupplied_days(reader, table) if days else days
        return table.model_copy(update={"files": kept, "gone": tuple(sorted({*table.gone, *gone}))})

    covariates = tuple(map(erase_names, manifest.covariates))
    changed = {"set_aside": tuple(map(erase, manifest.set_aside)), "covariates": covariates}
    return erase(manifest).model_copy(update=changed)


def _without_levels(stored: Stored) -> Stored:
    """A covariate's texts may name the customer. The next run lists them again."""
    return stored.model_copy(
        update={"tables": {name: each for name, each in stored.tables.items() if name != DESCRIBED}}
    )


def _is_elsewhere(pipeline: Pipeline, customer: str) -> bool:
    """In a loose file, an earlier version, a backtest, or the files of a run that did not publish."""
    store = Store.of(pipeline)
    for entry in (entry for folder in _FOLDERS for entry in files.walk(store.uri(folder))):
        if entry.uri.endswith(".parquet"):
            with suppress(Damaged, FileNotFoundError):
                rows = read_parts(store, [Part(path=store.path(entry.uri), size=entry.size)])
                if "customer" in rows.column_names and rows.filter(is_customer(customer)).num_rows:
                    return True
    return upkeep_of(store, pipeline.kind).has_loose_traces(customer)


def _delete_the_past(store: Store, first_kept: int) -> None:
    """Earlier versions, and whatever earlier or running runs wrote. A running run will plan again or fail."""
    found = [entry.uri for folder in _FOLDERS for entry in files.walk(store.uri(folder))]
    numbers = store.numbers()
    needed = {store.uri(path) for each in numbers if each >= first_kept for path in store.manifest(each).paths()}
    older = [uri for number in numbers if number < first_kept for uri in store.manifest_uris(number)]
    for name in backtests.backtest_names(store):  # records first, so that none outlives its files
        backtests.delete_backtest(store, name)
    files.delete([*older, *(uri for uri in found if uri not in needed)], below=store.root)

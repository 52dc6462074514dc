"""Erasing one customer from a store, old versions too."""

import re
import uuid
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from offkilter import files
from offkilter.errors import OffkilterError
from offkilter.run.lease import drop_lease, take_lease
from offkilter.run.plan import run_key
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Part, forgotten_name
from offkilter.store.parts import read_parts, write_part
from offkilter.store.published import require_published
from offkilter.verdicts import erase_verdicts


def forget_customer(store: Store, customer: str) -> None:
    """Safe to repeat, which finishes the work of a call that was interrupted."""
    name, run = forgotten_name(customer), f"forget-{uuid.uuid4().hex}"
    try:
        while True:
            manifest = store.latest()
            require_published(store, manifest)
            take_lease(store, run, manifest.number)
            erased = _without(store, f"data/{run_key(run)}/forget", manifest, customer)
            if erased == manifest and name not in manifest.forgotten:
                raise OffkilterError(f'There is no customer "{customer}" in {store.root}. Nothing was changed.')
            forgotten = tuple(sorted({*manifest.forgotten, name}))
            if committed := store.commit(erased.model_copy(update={"forgotten": forgotten}), "forget"):
                break
    finally:
        drop_lease(store, run)
    erase_verdicts(store, customer)
    _delete_the_past(store, committed.number)


def _without(store: Store, folder: str, manifest: Manifest, customer: str) -> Manifest:
    @cache
    def rewrite(name: str, part: Part) -> tuple[Part, ...]:
        if not part.path.endswith(".parquet") or name == "model_files":
            return (part,)
        # Rows of replaced days are erased too, so the whole file is searched.
        stored = read_parts(store, [part.model_copy(update={"days": None})])
        if "customer" not in stored.column_names or not pc.any(_theirs(name, stored, customer)).as_py():
            return (part,)
        if part.days is not None:
            stored = stored.filter(pc.field("day").isin(pa.array(part.days, pa.date32())))
        kept = stored.filter(pc.invert(_theirs(name, stored, customer)))
        return write_part(store, folder, name, kept, by_day=part.days is not None)

    def rewrite_all(tables: dict[str, tuple[Part, ...]]) -> dict[str, tuple[Part, ...]]:
        return {name: tuple(new for part in parts for new in rewrite(name, part)) for name, parts in tables.items()}

    generations = tuple(each.model_copy(update={"tables": rewrite_all(each.tables)}) for each in manifest.generations)
    return manifest.model_copy(update={"tables": rewrite_all(manifest.tables), "generations": generations})


def _theirs(name: str, rows: pa.Table, customer: str) -> pa.ChunkedArray:
    theirs = pc.equal(rows["customer"].cast(pa.string()), customer)
    if name == "rejected":
        # A broken row may hold the id without its customer having been read.
        mentions = pc.match_substring_regex(rows["row"], rf"(^|\W){re.escape(customer)}($|\W)")
        theirs = pc.coalesce(theirs, mentions)
    return pc.fill_null(theirs, False)


def _delete_the_past(store: Store, first_kept: int) -> None:
    """Earlier versions, and whatever earlier or running runs wrote. A running run will plan again or fail."""
    folders = ("data", "runs", "backtest")
    found = [entry.uri for folder in folders for entry in files.walk(store.uri(folder))]
    numbers = store.numbers()
    needed = {store.uri(path) for each in numbers if each >= first_kept for path in store.manifest(each).paths()}
    older = [uri for number in numbers if number < first_kept for uri in store.manifest_uris(number)]
    files.delete([*older, *(uri for uri in found if uri not in needed)], below=store.root)

"""Finding a store's damaged files, by reading every one that its latest version needs."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from offkilter import files
from offkilter.run.timings import loose_timings
from offkilter.store import Damaged, Store
from offkilter.store.manifest import Manifest, Part
from offkilter.store.parts import read_file
from offkilter.threads import side_by_side
from offkilter.verdicts import LABELS, LOG, UNDO


@dataclass(frozen=True)
class Damage:
    """Files are named by their addresses."""

    manifests: list[str]
    parts: dict[str, Part]
    verdicts: dict[str, list[bytes]]  # the lines that can still be read
    timings: list[str]

    @property
    def uris(self) -> list[str]:
        return [*self.manifests, *self.parts, *self.verdicts, *self.timings]


def find_damage(store: Store, manifest: Manifest) -> Damage:
    parts = list(_stored_parts(manifest).values())
    faults = side_by_side(lambda part: _is_damaged(partial(read_file, store, part)), parts)
    timings = {entry.uri for entry in files.walk(store.uri("timings")) if entry.uri.endswith(".json")}
    return Damage(
        manifests=[uri for number in store.numbers() for uri in _damaged_manifests(store, number)],
        parts={store.uri(part.path): part for part, fault in zip(parts, faults, strict=True) if fault},
        verdicts=_damaged_verdicts(store),
        timings=[uri for uri in sorted(timings - loose_timings(store).keys()) if files.stat(uri)],
    )


def _stored_parts(manifest: Manifest) -> dict[str, Part]:
    snapshots = (manifest, *manifest.set_aside)
    groups = [each.tables for each in snapshots] + [models.tables for each in snapshots for models in each.generations]
    return {part.path: part for tables in groups for parts in tables.values() for part in parts}


def _is_damaged(read: Callable[[], object]) -> bool:
    try:
        read()
    except Damaged:
        return True
    except FileNotFoundError:  # no longer needed
        pass
    return False


def _damaged_manifests(store: Store, number: int) -> list[str]:
    """A copy may be absent: format 1 had none, and a writer can be killed before it has made one."""
    original, copy = store.manifest_uris(number)
    damaged = [uri for uri in (original, copy) if _is_damaged(partial(store.read_manifest, uri))]
    return [original, *damaged] if not files.stat(original) and files.stat(copy) else damaged


def _damaged_verdicts(store: Store) -> dict[str, list[bytes]]:
    found = {}
    for entry in files.walk(store.uri("verdicts")):
        if entry.uri.endswith(".jsonl"):
            lines = files.read(entry.uri).splitlines(keepends=True)
            if not lines or not _are_verdicts(lines):
                found[entry.uri] = [line for line in lines if _are_verdicts([line])]
    return found


def _are_verdicts(lines: list[bytes]) -> bool:
    try:
        rows = [json.loads(line.decode()) for line in lines]
        pa.table({name: pa.array([row.get(name) for row in rows], pa.string()) for name in LOG.names}).cast(LOG)
        return all(row["verdict"] in (*LABELS, UNDO) and row["incident"] and row["at"] for row in rows)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False

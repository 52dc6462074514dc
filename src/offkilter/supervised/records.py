"""What a stage notes about its table, so that the next run can keep some of its files."""

from collections.abc import Iterable
from typing import ClassVar, Self

from offkilter.run.attempt import Attempt, Workspace, base_manifest
from offkilter.store import Damaged
from offkilter.store.manifest import Part, Record
from offkilter.store.parts import read_file, write_file


class TableRecord(Record):
    table: ClassVar[str]

    definition: str  # a digest of all that the rows depend on, beside their inputs
    paths: frozenset[str]  # of the table's files. `forget` and `repair` change those behind the record's back.

    @classmethod
    def load(cls, attempt: Attempt, definition: str) -> Self | None:
        """None unless it still holds."""
        plan = attempt.plan
        base = base_manifest(plan)
        if plan.request.force or not (parts := base.tables.get(f"{cls.table}_record")):
            return None
        try:
            record = cls.model_validate_json(read_file(plan.store, parts[0]))
        except (Damaged, ValueError):
            return None
        return record if (record.definition, record.paths) == (definition, paths_of(base.parts(cls.table))) else None

    def save(self, workspace: Workspace) -> tuple[Part, ...]:
        path = f"{workspace.folder}/{self.table}_record.json"
        return (write_file(workspace.store, path, self.model_dump_json().encode()),)


def paths_of(parts: Iterable[Part]) -> frozenset[str]:
    return frozenset(part.path for part in parts)

"""The `ids` table, by which a row is known again when it comes on another day or after its file is gone."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from offkilter.run.attempt import Workspace
from offkilter.series.history.conflicts import Decision
from offkilter.series.tables import IDS
from offkilter.store.manifest import Part, on_days, without_days
from offkilter.store.parts import read_parts


@dataclass(frozen=True)
class IdMatch:
    """A file that was read before has an id of a new file, each on some day."""

    old_file: int
    old_day: date
    new_file: int
    new_day: date


def kept_ids(
    workspace: Workspace, stored: tuple[Part, ...], touched: set[date], unchanged: Collection[int], decision: Decision
) -> tuple[Part, ...]:
    """Less those of files that were replaced, or read again."""
    kept = list(without_days(stored, touched))
    for part in on_days(stored, touched):
        owners = (
            read_parts(workspace.store, [part], IDS, columns=["day", "file"]).group_by(["day", "file"]).aggregate([])
        )
        live = [
            row
            for row in owners.to_pylist()
            if row["file"] in unchanged or row["file"] in decision.lost.get(row["day"], ())
        ]
        if len(live) == owners.num_rows:
            kept.append(part)
        elif live:
            own = pa.Table.from_pylist(live, owners.schema)
            rows = read_parts(workspace.store, [part], IDS).join(own, ["day", "file"], join_type="left semi")
            kept += workspace.write("ids", rows.sort_by("day"), by_day=True)
    return tuple(kept)

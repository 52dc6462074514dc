"""Merging some customers' new values into their stored ones. The newest file's value wins."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.series.covariates.tables import VALUES
from offkilter.series.covariates.versions import ALWAYS

KEYS = ["customer", "day", "time"]
SHARED = ""  # as the customer of a value that is for all, until it is written


@dataclass(frozen=True)
class Deleted:
    """One table's stored values that go, whether or not new ones take their place."""

    names: Sequence[str]
    days: Collection[date] = ()  # from any file
    file_days: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # see `file_days`

    def among(self, stored: pa.Table) -> np.ndarray:
        day = stored["day"].cast(pa.int32()).to_numpy()
        goes = np.isin(day, file_days(0, self.days)) | np.isin(stored["file"].to_numpy() + day, self.file_days)
        return goes & pc.is_in(stored["name"], pa.array(self.names, pa.string())).to_numpy()


def file_days(file: int, days: Collection[date]) -> np.ndarray:
    """One number for each pair. A file's key is a hash, so the sums do not collide."""
    return np.array([(day - ALWAYS).days for day in days], np.int64) + file


def new_values(groups: pa.Table, names: Sequence[str]) -> pa.Table:
    """Rows of VALUES: in each bucket the mean number, and the commonest text or else the first in the alphabet.

    `groups` have, for the covariate at each place in `names`, `sum_<place>`, `count_<place>` and `text_<place>`.
    """
    pieces = [VALUES.empty_table()]
    for place, name in enumerate(names):
        own = {each: groups[f"{each}_{place}"] for each in ("sum", "count", "text")}
        rows = pa.table({each: groups[each] for each in (*KEYS, "end", "file", "modified", "rows")} | own)
        rows = rows.filter(pc.field("sum").is_valid() | pc.field("text").is_valid())
        if _has_repeats(rows, KEYS):
            rows = _combined(rows)
        added = {"name": pa.repeat(name, rows.num_rows), "value": pc.divide(rows["sum"], rows["count"])}
        columns = [added[each] if each in added else rows[each] for each in VALUES.names]
        pieces.append(pa.table(columns, VALUES))
    return pa.concat_tables(pieces)


def _has_repeats(rows: pa.Table, keys: list[str]) -> bool:
    return rows.group_by(keys).aggregate([]).num_rows < rows.num_rows


def _combined(rows: pa.Table) -> pa.Table:
    def grouped(table: pa.Table, keys: list[str], **how: str) -> pa.Table:
        found = table.group_by(keys, use_threads=False).aggregate(list(how.items()))
        return found.rename_columns([*keys, *how])

    how = {"sum": "sum", "count": "sum", "end": "max", "modified": "max", "file": "max"}
    by_text = grouped(rows, [*KEYS, "text"], rows="sum", **how).sort_by([("rows", "descending"), ("text", "ascending")])
    return grouped(by_text, KEYS, text="first", **how)


def merged(stored: pa.Table, new: pa.Table, deleted: Sequence[Deleted]) -> pa.Table:
    if not stored.num_rows:
        return new
    goes = np.any([each.among(stored) for each in deleted], axis=0)
    rows = pa.concat_tables([stored.filter(pa.array(~goes)), new]).sort_by("modified")  # stable, so new wins a tie
    numbered = rows.select([*KEYS, "name"]).append_column("row", pa.array(np.arange(rows.num_rows)))
    return rows.take(numbered.group_by([*KEYS, "name"]).aggregate([("row", "max")])["row_max"])


def changed_days(before: pa.Table, after: pa.Table, names: Collection[str]) -> list[date]:
    """On which any of these covariates has other values."""
    rows = pa.concat_tables([before, after]).filter(pc.field("name").isin(pa.array(names, pa.string())))
    # A mean depends on the order of its rows in its last digits.
    rows = rows.select([*KEYS, "name", "text"]).append_column("value", rows["value"].cast(pa.float32(), safe=False))
    counts = rows.group_by(rows.column_names).aggregate([([], "count_all")])
    return counts.filter(pc.field("count_all") == 1)["day"].unique().to_pylist()

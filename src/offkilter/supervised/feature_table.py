"""Writing the `features` table from a task, and what the task reports back."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Workspace
from offkilter.store.manifest import Part, Record, forgotten_name
from offkilter.store.tables import INSTANT
from offkilter.supervised.failures import Failures
from offkilter.supervised.labels import MAX_CLASSES, Class, cleaned, count_labels
from offkilter.supervised.layout import DRAW, LABEL, Layout, with_distinct_draws

PART_ROWS = 250_000


class Written(Record):
    parts: tuple[Part, ...] = ()
    rows: int = 0
    labelled: int = 0
    labels: tuple[tuple[Class, int], ...] = ()  # complete only where there are few enough to be classes
    unmatched: int = 0  # labels that belong to no row
    failures: tuple[Failures, ...] = ()

    @classmethod
    def total(cls, each: Iterable[Self]) -> Self:
        parts: list[Part] = []
        failures: list[Failures] = []
        sums: Counter[str] = Counter()
        labels: Counter[Class] = Counter()
        for written in each:
            parts += written.parts
            failures += written.failures
            sums.update(written.model_dump(exclude={"parts", "labels", "failures"}))
            labels.update(dict(written.labels))
        counts = tuple(sorted(labels.items())[: MAX_CLASSES + 1])
        return cls(parts=tuple(parts), labels=counts, failures=tuple(failures), **sums)

    def without_labels(self, blank: Collection[Class]) -> Self:
        kept = tuple((label, rows) for label, rows in self.labels if label not in blank)
        lost = sum(rows for label, rows in self.labels if label in blank)
        return self.model_copy(update={"labels": kept, "labelled": self.labelled - lost})


class Built(Record):
    """What `features` tells the later stages."""

    layout: Layout
    features: Written
    validation: Written = Written()
    blank_labels: tuple[str, ...] = ()  # the files hold these, but they count as no label
    stray_labels: tuple[tuple[Class, int], ...] = ()  # so do these, each with its number of rows
    inferred_texts: tuple[str, ...] = ()  # columns that are text only because of some of their values
    kinds: dict[str, str] = {}  # noqa: RUF012  # how the source's columns were read


@dataclass(frozen=True)
class FeatureWriter:
    workspace: Workspace
    table: str
    layout: Layout

    def write(self, rows: pa.Table) -> Written:
        labels = cleaned(rows[LABEL]) if LABEL in rows.column_names else pa.chunked_array([pa.nulls(len(rows))])
        if "time" in self.layout.keys:
            rows = rows.set_column(rows.column_names.index("time"), "time", rows["time"].cast(INSTANT))
        draws = [DRAW] if DRAW in rows.column_names else []
        if draws and "id" not in self.layout.keys:
            rows = with_distinct_draws(rows)
        if self.layout.sparse and pc.min(pc.list_flatten(rows["indices"])).as_py() in range(-(2**31), 0):
            raise OffkilterError("features: a sparse row has a negative index.")
        # Labels are stored as text: a task that has none could not know their type, and all files need the same.
        features = self.layout.features or ("indices", "values")
        rows = rows.select([*self.layout.keys, *features, *draws]).append_column(LABEL, labels.cast(pa.string()))
        slices = (rows.slice(start, PART_ROWS) for start in range(0, rows.num_rows, PART_ROWS))
        return Written(
            parts=tuple(part for each in slices for part in self.workspace.write(self.table, each)),
            rows=rows.num_rows,
            labelled=rows.num_rows - labels.null_count,
            labels=tuple(count_labels(labels).items()),
        )


def without_forgotten(rows: pa.Table, forgotten: frozenset[str]) -> pa.Table:
    if not forgotten or "customer" not in rows.column_names:
        return rows
    names = pc.unique(rows["customer"]).to_pylist()
    erased = [name for name in names if forgotten_name(name) in forgotten]
    return rows.filter(pc.invert(pc.is_in(rows["customer"], pa.array(erased, pa.string())))) if erased else rows

"""The labelled rows of a run, as tasks read them from the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offkilter import files
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.supervised.feature_table import Built
from offkilter.supervised.layout import LABEL
from offkilter.supervised.split import GIVEN

Item = TypeVar("Item")


@dataclass(frozen=True)
class Rows:
    """Some files of `features`, and of `validation`, whose rows are never trained on."""

    store: Store
    features: tuple[Part, ...]
    validation: tuple[Part, ...] = ()
    labelled_only: bool = True
    blank_labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, store: Store, built: Built, *, labelled_only: bool = True) -> "Rows":
        strays = pa.array([label for label, _ in built.stray_labels]).cast(pa.string()).to_pylist()
        return cls(store, built.features.parts, built.validation.parts, labelled_only, (*built.blank_labels, *strays))

    def __iter__(self) -> Iterator[pa.Table]:
        """A file at a time, and never an empty table."""
        for part in (*self.features, *self.validation):
            rows = read_part(self.store, part)
            if self.blank_labels:
                blank = pc.is_in(rows[LABEL], pa.array(self.blank_labels))
                rows = rows.set_column(rows.column_names.index(LABEL), LABEL, pc.if_else(blank, None, rows[LABEL]))
            if self.labelled_only and rows[LABEL].null_count:
                rows = rows.filter(pc.is_valid(rows[LABEL]))
            if rows.num_rows:
                yield rows.append_column(GIVEN, pa.nulls(rows.num_rows)) if part in self.validation else rows

    @property
    def size(self) -> int:
        return sum(part.size for part in (*self.features, *self.validation))

    def divided(self, count: int) -> list["Rows"]:
        """At most `count` shares of about the same size."""

        def of(parts: tuple[Part, ...]) -> list[tuple[Part, ...]]:
            return even_runs(parts, [part.size for part in parts], count)

        shares = [replace(self, features=parts, validation=()) for parts in of(self.features)]
        return shares + [replace(self, features=(), validation=parts) for parts in of(self.validation)]


def even_runs(items: Sequence[Item], weights: Sequence[float], count: int) -> list[tuple[Item, ...]]:
    """At most `count` runs of neighbouring items, of about the same weight."""
    runs = (np.cumsum(weights) - np.divide(weights, 2)) * count // max(sum(weights), 1)
    return [tuple(item for _, item in run) for _, run in groupby(zip(runs, items, strict=True), key=itemgetter(0))]


def read_part(store: Store, part: Part) -> pa.Table:
    """Not through a dataset, which takes a dot in a column's name for a path into a struct."""
    return pq.ParquetFile(pa.BufferReader(files.read(store.uri(part.path)))).read()

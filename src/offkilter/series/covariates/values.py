"""The covariates that a task is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import days_between
from offkilter.series.covariates.tables import COLUMNS, DATED, DESCRIBED, FIXED, VALUES
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.store.parts import read_parts

NONE, OTHER = "none", "other"  # the levels of a day that is not listed, and of the rarest texts
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class CovariateColumn:
    name: str
    levels: Sequence[str] = ()  # of a text column, the commonest first; the same for every customer
    zero: bool = False  # a bucket without a value has 0, or NONE, which is then the first level
    dated: bool = True
    shared: bool = False  # by all customers


class Cells(NamedTuple):
    """Some rows of VALUES. Days and instants count from 1970, and a null is NaN."""

    day: np.ndarray
    time: np.ndarray
    end: np.ndarray
    value: np.ndarray  # of a text, its place among the levels


@dataclass(frozen=True)
class CovariateValues:
    columns: tuple[CovariateColumn, ...] = ()
    rows: pa.Table = field(default_factory=VALUES.empty_table)

    @classmethod
    def load(
        cls, store: Store, tables: Mapping[str, Sequence[Part]], theirs: pc.Expression, first: date, last: date
    ) -> Self:
        """The values of some customers, and those that are for all."""
        if not (columns := stored_columns(store, tables)):
            return cls()
        # What is for all is filed under the source's days, which may lie beside a customer's own.
        own, shared = days_between(first, last), days_between(first - _DAY, last + _DAY)
        pieces = [read_parts(store, tables.get(FIXED, ()), VALUES, where=theirs)]
        for days, where, is_shared in [(own, theirs, False), (shared, pc.field("customer").is_null(), True)]:
            if any(column.dated and column.shared == is_shared for column in columns):
                pieces.append(read_parts(store, tables.get(DATED, ()), VALUES, days=days, where=where))
        return cls(columns, pa.concat_tables(pieces))

    def of(self, customer: str, column: CovariateColumn) -> Cells:
        return self._cells.get((None if column.shared else customer, column.name), _NO_CELLS)

    @cached_property
    def _cells(self) -> dict[tuple[str | None, str], Cells]:
        rows = self.rows
        day = rows["day"].cast(pa.int32()).to_numpy().astype(float)
        time, end = (rows[name].cast(pa.int64()).to_numpy() / 1e6 for name in ("time", "end"))
        value = rows["value"].to_numpy().copy()
        for column in self.columns:
            if column.levels:
                theirs = pc.equal(rows["name"], column.name)
                value[theirs.to_numpy()] = _places(rows["text"].filter(theirs), column.levels)
        numbered = rows.select(["customer", "name"]).append_column("row", pa.array(np.arange(rows.num_rows)))
        numbered = numbered.filter(pa.array(np.isfinite(value)))
        groups = numbered.group_by(["customer", "name"], use_threads=False).aggregate([("row", "list")])
        keys = zip(groups["customer"].to_pylist(), groups["name"].to_pylist(), strict=True)
        cells = (Cells(day[at], time[at], end[at], value[at]) for at in groups["row_list"].to_numpy())
        return dict(zip(keys, cells, strict=True))


_NO_CELLS = Cells(*np.empty((4, 0)))


def stored_columns(store: Store, tables: Mapping[str, Sequence[Part]]) -> tuple[CovariateColumn, ...]:
    return tuple(CovariateColumn(**row) for row in read_parts(store, tables.get(DESCRIBED, ()), COLUMNS).to_pylist())


def _places(texts: pa.ChunkedArray, levels: Collection[str]) -> np.ndarray:
    places = pc.index_in(texts, pa.array(levels, pa.string()))
    if OTHER in levels:
        places = pc.if_else(texts.is_valid(), places.fill_null(list(levels).index(OTHER)), places)
    return places.to_numpy()

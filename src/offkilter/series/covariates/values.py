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
from offkilter.spellings import float_texts, plain_id
from offkilter.store import Store
from offkilter.store.manifest import Part
from offkilter.store.parts import read_parts

NONE, OTHER = "none", "other"  # the levels of a day that is not listed, and of the rarest texts
_DAY = timedelta(days=1)
_USED = ["customer", "name", "day", "time", "end", "value", "text"]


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
        cls, store: Store, tables: Mapping[str, Sequence[Part]], customers: Collection[str], first: date, last: date
    ) -> Self:
        """The values of some customers, and those that are for all."""
        if not (columns := stored_columns(store, tables)):
            return cls()
        ids, who = sorted(map(plain_id, customers)), pc.field("customer")
        theirs = (who >= ids[0]) & (who <= ids[-1]) & who.isin(ids) if ids else pc.scalar(False)
        # What is for all is filed under the source's days, which may lie beside a customer's own.
        own, wider = days_between(first, last), days_between(first - _DAY, last + _DAY)
        pieces = []
        for table, days, shared in [(FIXED, None, False), (DATED, own, False), (DATED, wider, True)]:
            if names := [each.name for each in columns if (each.dated, each.shared) == (table == DATED, shared)]:
                where = (who.is_null() if shared else theirs) & pc.field("name").isin(names)
                pieces.append(read_parts(store, tables.get(table, ()), VALUES, days=days, where=where, columns=_USED))
        return cls(columns, pa.concat_tables(pieces))

    def of(self, customer: str, column: CovariateColumn) -> Cells:
        return self._cells.get((None if column.shared else plain_id(customer), column.name), _NO_CELLS)

    @cached_property
    def last_shared(self) -> dict[str, tuple[object, np.ndarray]]:
        """By name, the latest array of a covariate that is for all, and its grid. Most customers have the same."""
        return {}

    @cached_property
    def _cells(self) -> dict[tuple[str | None, str], Cells]:
        rows = self.rows
        day = rows["day"].cast(pa.int32()).to_numpy().astype(float)
        time, end = (rows[name].cast(pa.int64()).to_numpy() / 1e6 for name in ("time", "end"))
        value = rows["value"].to_numpy().copy()
        for column in self.columns:
            if column.levels:
                theirs = pc.equal(rows["name"], column.name)
                value[theirs.to_numpy()] = _places(rows.select(["text", "value"]).filter(theirs), column.levels)
        numbered = rows.select(["customer", "name"]).append_column("row", pa.array(np.arange(rows.num_rows)))
        numbered = numbered.filter(pa.array(np.isfinite(value)))
        groups = numbered.group_by(["customer", "name"], use_threads=False).aggregate([("row", "list")])
        keys = zip(groups["customer"].to_pylist(), groups["name"].to_pylist(), strict=True)
        cells = (Cells(day[at], time[at], end[at], value[at]) for at in groups["row_list"].to_numpy())
        return dict(zip(keys, cells, strict=True))


_NO_CELLS = Cells(*np.empty((4, 0)))


def stored_columns(store: Store, tables: Mapping[str, Sequence[Part]]) -> tuple[CovariateColumn, ...]:
    return tuple(CovariateColumn(**row) for row in read_parts(store, tables.get(DESCRIBED, ()), COLUMNS).to_pylist())


def _places(rows: pa.Table, levels: Collection[str]) -> np.ndarray:
    """A file in which every value looked like a number gave no texts."""
    texts = rows["text"]
    if texts.null_count:
        texts = pc.coalesce(texts, float_texts(rows["value"].combine_chunks()))
    places = pc.index_in(texts, pa.array(levels, pa.string()))
    if OTHER in levels:
        places = pc.if_else(texts.is_valid(), places.fill_null(list(levels).index(OTHER)), places)
    return places.to_numpy()

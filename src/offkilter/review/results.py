"""One version of a pipeline's published results. A page or a digest reads through one of these."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache, reduce

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.incidents.verdicts import current_lines, verdict_log
from offkilter.anomaly.tables import TABLES
from offkilter.config import Pipeline
from offkilter.review.search import has_text
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Part
from offkilter.store.parts import read_parts
from offkilter.store.tables import table_spec
from offkilter.threads import side_by_side


@dataclass(frozen=True)
class Profile:
    id: str
    name: str
    zone: str
    owner: str | None = None
    holidays: str | None = None  # its own region, if it has one
    has_namesake: bool = False

    @property
    def label(self) -> str:
        """Tells it from every other customer."""
        return f"{self.name} ({self.id})" if self.has_namesake else self.name


@dataclass(frozen=True)
class Results:
    pipeline: Pipeline
    store: Store
    manifest: Manifest
    file_error: str = ""  # where `pipeline` is what the file last said without one

    @classmethod
    def latest(cls, pipeline: Pipeline, *, backtest: bool = False) -> Results:
        store = Store.of(pipeline, backtest=backtest)
        return cls(pipeline, store, store.latest())

    @cached_property
    def scored_days(self) -> set[date]:
        return {day for day, state in self.manifest.scored.items() if not state.missing}

    @property
    def last_day(self) -> date | None:
        return max(self.scored_days, default=None)

    @property
    def overdue_days(self) -> list[date]:
        """The days after the last one scored whose data was due and has not come."""
        later = (day for day in self.manifest.scored if self.last_day and day > self.last_day)
        return sorted(day for day in later if not self.pipeline.calendar.is_closed(day))

    def read(
        self,
        name: str,
        *,
        days: Collection[date] | None = None,
        where: pc.Expression | None = None,
        columns: list[str] | None = None,
    ) -> pa.Table:
        schema = table_spec(self.pipeline.kind, name).schema

        def read(*parts: Part) -> pa.Table:
            return read_parts(self.store, parts, schema, days=days, where=where, columns=columns)

        return pa.concat_tables(side_by_side(read, self.manifest.parts(name)) or [read()])

    def read_customers(self, name: str, days_of: Mapping[str, Set[date]], columns: list[str]) -> pa.Table:
        """Each customer's own days, and perhaps more. A file is searched only for the customers who need it."""

        def read(part: Part) -> pa.Table:
            needing = [customer for customer, days in days_of.items() if not days.isdisjoint(part.days or ())]
            parts = [part] if needing else []
            return read_parts(self.store, parts, TABLES[name].schema, where=of_customers(needing), columns=columns)

        empty = TABLES[name].schema.empty_table().select(columns)
        return pa.concat_tables([empty, *side_by_side(read, self.manifest.parts(name))])

    def _whole(self, name: str) -> pa.Table:
        pieces = side_by_side(lambda part: _whole_part(self.store, name, part), self.manifest.parts(name))
        return pa.concat_tables([TABLES[name].schema.empty_table(), *pieces])

    @cached_property
    def verdict_log(self) -> pa.Table:
        return verdict_log(self.store)

    @cached_property
    def verdicts(self) -> pa.Table:
        return current_lines(self.verdict_log)

    @property
    def last_judged(self) -> datetime:
        """Every later verdict or undo has a later time."""
        return pc.max(self.verdict_log["at"]).as_py() or datetime.fromtimestamp(0, UTC)

    @cached_property
    def incidents(self) -> pa.Table:
        """Every row of `incidents`, with the `verdict` that stands."""
        rows = self._whole("incidents")
        return rows.append_column("verdict", look_up(rows["id"], self.verdicts, "incident", "verdict"))

    @cached_property
    def profile_rows(self) -> pa.Table:
        return self._whole("profiles")

    def profiles(self, customers: Collection[str]) -> dict[str, Profile]:
        """A customer that the `customers` file does not list goes by its id, in the source's zone."""
        listed = {row["customer"]: row for row in self.profile_rows.filter(among("customer", customers)).to_pylist()}
        names = {each: listed.get(each, {}).get("name") or each or self.pipeline.name for each in customers}
        shown = pc.coalesce(self.profile_rows["name"], self.profile_rows["customer"])
        bearers = Counter(shown.filter(pc.is_in(shown, pa.array(names.values(), pa.string()))).to_pylist())
        found = {}
        for customer, name in names.items():
            row = listed.get(customer, {})
            zone, others = row.get("timezone") or self.pipeline.source.timezone, bearers[name] - bool(row)
            found[customer] = Profile(customer, name, zone, row.get("owner"), row.get("holidays"), others > 0)
        return found

    def matching(self, text: str) -> pc.Expression:
        """Rows whose customer has this text in its id, name or owner."""
        named = self.profile_rows.filter(has_text("name", text) | has_text("owner", text))["customer"]
        return has_text("customer", text) | among("customer", named)

    @property
    def bucket(self) -> timedelta:
        return self.manifest.sources.every if self.manifest.sources else timedelta(hours=1)


@lru_cache(maxsize=1024)  # a part never changes, and every page needs these small tables
def _whole_part(store: Store, name: str, part: Part) -> pa.Table:
    return read_parts(store, [part], TABLES[name].schema)


def look_up(keys: pa.ChunkedArray, table: pa.Table, key: str, column: str) -> pa.ChunkedArray:
    """For each of `keys`, `column` of the first row of `table` that has it."""
    return table[column].take(pc.index_in(keys, table[key]))


def among(column: str, values: Collection[str]) -> pc.Expression:
    # An empty chunked array would lose its type.
    listed = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else pa.array(values, pa.string())
    return pc.field(column).isin(listed)


def of_customers(customers: Collection[str]) -> pc.Expression:
    """For a few customers of a large table. Unlike `among`, it lets every version of pyarrow skip row groups."""
    return reduce(operator.or_, (pc.field("customer") == customer for customer in customers), pc.scalar(False))

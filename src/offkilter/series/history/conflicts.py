"""The days on which new rows meet rows from lost files: finding them, and gathering what decides them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import by_month
from offkilter.run.attempt import Workspace
from offkilter.series.config import SeriesPipeline
from offkilter.series.history.reconciliation import DayContext, Hold, reconcile
from offkilter.series.history.spans import Export, Overlap, spans_of, spans_table
from offkilter.series.tables import SPANS
from offkilter.sources.origins import export_key, feed_key, file_key, name_key
from offkilter.store.manifest import Part, SourceFile, without_days
from offkilter.store.parts import read_parts, scan_parts

_OWN = ["file", "customer", "day"]
_CONTENT = ["customer", "day", "first", "last", "rows", "digest"]
Overlaps = Mapping[tuple[int, int, str, date], Overlap]


@dataclass
class Decision:
    spans: tuple[Part, ...]  # the whole table
    holds: list[Hold] = field(default_factory=list)
    fuller_stays: set[date] = field(default_factory=set)  # here a stored bucket stays if it has more rows
    undecided: dict[date, set[str]] = field(default_factory=dict)  # the files whose rows were left out
    partial: dict[date, set[str]] = field(default_factory=dict)
    lost: dict[date, set[int]] = field(default_factory=dict)  # the lost files that still count on a touched day
    intact: date | None = None  # of a table: the days before it have expired


@dataclass(frozen=True)
class Conflicts:
    workspace: Workspace
    stored: tuple[Part, ...]  # spans
    fresh: tuple[Part, ...]
    files: Mapping[int, SourceFile]  # those that are there, by key
    fresh_files: Collection[int]
    touched: Collection[date]

    def _read(self, parts: Sequence[Part], days: Collection[date], where: pc.Expression | None = None) -> pa.Table:
        return read_parts(self.workspace.store, parts, SPANS, days=days, where=where)

    @cached_property
    def _is_lost(self) -> pc.Expression:
        return ~among("file", self.files)

    @cached_property
    def _reopened(self) -> list[date]:
        """The touched days that have spans which are lost, not counted, or read again. Others only gain spans."""
        where = self._is_lost | among("file", self.fresh_files) | ~pc.field("counted")
        parts = scan_parts(self.workspace.store, self.stored, SPANS, days=self.touched, where=where, columns=["day"])
        return sorted({day for rows in parts for day in rows["day"].unique().to_pylist()})

    @cached_property
    def _sorted_out(self) -> tuple[list[Part], pa.Table, pa.Table]:
        """The spans that need no decision, as files; then the lost and the new ones of the days that do."""
        undisputed: list[Part] = []
        lost, new = [SPANS.empty_table()], [SPANS.empty_table()]
        for days in by_month(self._reopened):
            stored, fresh = self._read(self.stored, days), self._read(self.fresh, days)
            counted = stored.filter(pc.field("counted"))
            gone, known = counted.filter(self._is_lost), counted.filter(~self._is_lost)
            unchanged = ~among("file", self.fresh_files)
            waiting = stored.filter(~pc.field("counted") & ~self._is_lost & unchanged)
            arrived = pa.concat_tables([fresh.join(known, _OWN, join_type="left anti"), waiting])
            # A file that grows, or is saved again, holds most of its days as they were.
            is_open = among("day", gone.join(arrived, _CONTENT, join_type="left anti")["day"].unique().to_pylist())
            sure = [known.filter(unchanged), fresh.join(known, _OWN, join_type="left semi"), arrived.filter(~is_open)]
            undisputed += self._write(pa.concat_tables(sure))
            lost.append(gone.filter(is_open))
            new.append(arrived.filter(is_open))
        return undisputed, pa.concat_tables(lost), pa.concat_tables(new)

    def _write(self, spans: pa.Table) -> tuple[Part, ...]:
        counted = spans.set_column(SPANS.get_field_index("counted"), "counted", pa.repeat(True, spans.num_rows))
        return self.workspace.write("spans", counted.sort_by("day"), by_day=True)

    @cached_property
    def rivals(self) -> list[SourceFile]:
        """The files with new rows on a day that also has lost ones."""
        return [self.files[key] for key in self._sorted_out[2]["file"].unique().to_pylist()]

    @cached_property
    def challenged(self) -> pa.Table:
        """The lost spans of the customers' days that have new rows."""
        _, lost, new = self._sorted_out
        return lost.join(new, ["customer", "day"], join_type="left semi")

    def decide(
        self,
        pipeline: SeriesPipeline,
        zone_of: Callable[[str], str],
        known_feeds: Collection[int],
        overlaps: Overlaps,
        shared_ids: Collection[tuple[int, int]],
    ) -> Decision:
        undisputed, lost, new = self._sorted_out
        reopened = set(self._reopened)
        decision = Decision((*without_days(self.stored, reopened), *without_days(self.fresh, reopened), *undisputed))
        is_mergeable = all(metric.aggregate.merge for metric in pipeline.metrics.values())
        exports, customers = self._exports(known_feeds)
        context = DayContext(
            exports,
            overlaps,
            shared_ids,
            self._lost_ranges(exports.values(), lost),
            lambda export, customer: customer in customers[export.key],
            zone_of,
            pipeline.bucket,
            is_mergeable,
        )
        supplied = {day for file in self.files.values() for day in file.days}
        lost_days, decided = lost["day"].unique().to_pylist(), [lost.filter(~among("day", supplied))]
        for day in lost_days:
            theirs = lost.filter(pc.field("day") == day)
            if day not in supplied:
                decision.fuller_stays.add(day)
                decision.lost[day] = set(theirs["file"].unique().to_pylist())
                continue
            found = reconcile(spans_of(theirs), spans_of(new.filter(pc.field("day") == day)), context)
            decided.append(spans_table(found.spans))
            decision.holds += found.holds
            decision.lost[day] = {span.file for span in found.spans if span.file not in self.files}
            decision.undecided |= {day: found.undecided} if found.undecided else {}
            decision.partial |= {day: found.partial} if found.partial else {}
        decision.spans += self.workspace.write("spans", pa.concat_tables(decided).sort_by("day"), by_day=True)
        return decision

    def _exports(self, known_feeds: Collection[int]) -> tuple[dict[int, Export], dict[int, set[str]]]:
        """By file key, and each export's customers by its own key."""
        keys, groups = {export_key(file.uri) for file in self.rivals}, defaultdict(list)
        for file in self.files.values():
            if file.days and export_key(file.uri) in keys:
                groups[export_key(file.uri)].append(file)
        own = {file_key(file): key for key, group in groups.items() for file in group}
        days = {day for group in groups.values() for file in group for day in file.days}
        fresh = self._read(self.fresh, days, among("file", own))
        spans = pa.concat_tables([fresh, self._read(self.stored, days, among("file", own.keys() - self.fresh_files))])
        rows: dict[int, dict[date, int]] = defaultdict(lambda: defaultdict(int))
        for each in spans.group_by(["file", "day"]).aggregate([("rows", "sum")]).to_pylist():
            rows[own[each["file"]]][each["day"]] += each["rows_sum"]
        customers = defaultdict(set)
        for each in spans.group_by("file").aggregate([("customer", "distinct")]).to_pylist():
            customers[own[each["file"]]].update(each["customer_distinct"])
        exports = {key: _export(key, group, known_feeds, rows[key]) for key, group in groups.items()}
        return {file: exports[key] for file, key in own.items()}, customers

    def _lost_ranges(self, exports: Collection[Export], lost: pa.Table) -> dict:
        days = {day + timedelta(days=step) for export in exports for day in export.rows for step in (-1, 0, 1)}
        spans = self._read(self.stored, days, self._is_lost & among("name", lost["name"].unique().to_pylist()))
        ranges = spans.group_by("name").aggregate([("first", "min"), ("last", "max")]).to_pylist()
        return {each["name"]: (each["first_min"], each["last_max"]) for each in ranges}


def _export(key: int, files: Sequence[SourceFile], known_feeds: Collection[int], rows: Mapping[date, int]) -> Export:
    feed = feed_key(files[0].uri)
    return Export(
        key=key,
        uri=files[0].uri,
        names=frozenset(name_key(file.uri) for file in files),
        feed=feed,
        is_known_feed=feed in known_feeds,
        is_damaged=any(file.truncated for file in files),
        first=min(file.first for file in files if file.first),
        last=max(file.last for file in files if file.last),
        rows=rows,
    )


def among(column: str, values: Collection) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(values), SPANS.field(column).type))

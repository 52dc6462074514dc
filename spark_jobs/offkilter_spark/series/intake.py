"""Sorts the source's files into those that `history` already counts and the others, and reads the others once."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from offkilter import files as storage
from offkilter.errors import DamagedFile
from offkilter.hashing import digest
from offkilter.run.attempt import Attempt
from offkilter.run.rejects import account_rows, too_many_rejected
from offkilter.series.config import SeriesPipeline
from offkilter.series.history.arrivals import with_truncation, with_undated
from offkilter.series.history.past import Past
from offkilter.series.history.spellings import published_among, stored_spellings
from offkilter.series.profiles import own_zones
from offkilter.series.tables import PROFILES
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import file_key
from offkilter.store.manifest import Part, Snapshot, SourceFile
from offkilter.store.mentions import mentioning
from offkilter_spark.series.aggregation import aggregate
from offkilter_spark.series.reading import CustomerRows
from offkilter_spark.series.spans import Scan, scan_files, typed_spellings, unreadable_rows
from offkilter_spark.sources.derived import finished_rows

_NAMED = 3  # damaged files, in the notices of one run


@dataclass(frozen=True)
class Intake:
    reader: CustomerRows
    zones: str  # a digest
    before: tuple[SourceFile, ...]  # the source at the last run
    unchanged: list[SourceFile]
    fresh: list[SourceFile]
    unreadable: dict[str, str]  # the problem of each file that is empty or damaged
    spans: tuple[Part, ...]  # of the fresh files
    rejects: pa.Table
    summary: list[str]
    notices: list[str]

    @cached_property
    def files(self) -> list[SourceFile]:
        return [*self.unchanged, *self.fresh]

    @cached_property
    def is_table(self) -> bool:
        return connector_of(self.reader.pipeline, self.files or self.before).is_table

    @cached_property
    def present(self) -> dict[int, SourceFile]:
        return {file_key(file): file for file in self.files}

    @cached_property
    def unchanged_keys(self) -> set[int]:
        return set(map(file_key, self.unchanged))


def take_in(attempt: Attempt, spark: SparkSession, past: Past) -> Intake:
    plan, base, pipeline = attempt.plan, attempt.view, attempt.plan.pipeline
    assert isinstance(pipeline, SeriesPipeline)
    profiles, old = _profiles(plan.side_files), base.sources
    zones = digest(own_zones(profiles, pipeline.source.timezone))
    published = past.redefinition.start if past.redefinition else base
    reader = CustomerRows(spark, pipeline, profiles, plan.forgotten, stored_spellings(plan.store, base, published))
    before = {file.uri: file for file in old.files} if old else {}
    is_reusable = old and old.has_spans and old.zones == zones and not past.redefinition
    unchanged = {file.uri: file for file in plan.files if is_reusable and before.get(file.uri) == file}
    reader, scan, damaged = _scan(
        attempt, reader, [file for file in plan.files if file.uri not in unchanged], published
    )
    is_first = old is None or past.redefinition is not None
    if damaged and old is None:
        raise DamagedFile(*min(damaged.items()))

    rejects = unreadable_rows(reader, scan.files)
    fresh = [
        with_undated(file, scan.undated[file.uri], before.get(file.uri), plan.store, scan.spans)
        for file in with_truncation(scan.files, list(before.values()), rejects)
    ]
    customers = rejects["customer"].unique().to_pylist()
    rejects = rejects.filter(pc.invert(mentioning(rejects, plan.forgotten)))
    examples = [f"{row['file']}: {row['reason']}" for row in rejects.slice(0, 1).to_pylist()]
    # So many bad rows in a first read mean that it misreads. Later, or for one customer, the data is at fault.
    is_one_customer = len(customers) == 1 and customers[0] is not None and pipeline.source.customer is not None
    spares_others = is_one_customer and any(file.rows > file.rejected for file in fresh)
    is_strict = not pipeline.source.max_rejected or (is_first and not spares_others)
    summary = account_rows(pipeline, fresh, examples, is_strict=is_strict) if fresh else []
    unreadable = plan.unreadable | damaged
    notices = [f"{uri}: {problem} It is left out." for uri, problem in sorted(unreadable.items()) if problem][:_NAMED]
    return Intake(
        reader=reader,
        zones=zones,
        before=tuple(before.values()),
        unchanged=list(unchanged.values()),
        fresh=fresh,
        unreadable=unreadable,
        spans=scan.spans,
        rejects=rejects,
        summary=summary or ["No source file is new or changed."],
        notices=notices + too_many_rejected(pipeline, fresh, examples),
    )


def _scan(
    attempt: Attempt, reader: CustomerRows, files: list[SourceFile], published: Snapshot
) -> tuple[CustomerRows, Scan, dict[str, str]]:
    """Reads the files again in the rare case that some are damaged, or that a new customer's id has zeros."""
    if files:  # only analysed, so that bad SQL fails before any file is read
        aggregate(
            reader.spark, reader.dated(finished_rows(reader.keyed(files), reader.pipeline, files)), reader.pipeline
        )
    scan = scan_files(reader, files, attempt.workspace)
    sound = [file for file in files if file.uri not in scan.damaged]
    spellings = typed_spellings(reader, sound) if scan.respelt and sound else {}
    known = {*reader.spellings.values(), *published_among(attempt.plan.store, published, spellings)}
    new = {customer: typed for customer, typed in spellings.items() if customer not in known}
    if not new and not scan.damaged:
        return reader, scan, {}
    reader = replace(reader, spellings=reader.spellings | new)
    return reader, scan_files(reader, sound, attempt.workspace), scan.damaged


def _profiles(side_files: dict[str, str]) -> pa.Table:
    uri = side_files.get("profiles.parquet")
    return pq.read_table(pa.BufferReader(storage.read(uri))) if uri else PROFILES.empty_table()

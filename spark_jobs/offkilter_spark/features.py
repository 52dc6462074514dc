"""features: bring `history` in line with the source, reading as few files as that takes.

A metric may be any aggregate, so a day can not be patched. Each day that a new, changed or deleted file
touches is aggregated again from every file that has rows on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter import files as storage
from offkilter.buckets import days_between
from offkilter.pipeline.anomaly import AnomalyPipeline
from offkilter.pipeline.base import digest
from offkilter.profiles import own_zones
from offkilter.run.agenda import make_agenda
from offkilter.run.attempt import Attempt
from offkilter.run.delivery import Deliveries
from offkilter.run.rejects import account_rows
from offkilter.source.inspection import context_days
from offkilter.store.manifest import Output, Part, SourceFile, Sources
from offkilter.store.parts import read_parts
from offkilter.tables import PROFILES, REJECTED
from offkilter_spark.aggregation import aggregate
from offkilter_spark.buckets import with_buckets
from offkilter_spark.history import Written, with_true_hours, write_history
from offkilter_spark.source import read_source

MAX_KEPT_REJECTS = 100_000  # for each run; all are counted
_UNREADABLE = "_rejected IS NOT NULL"
_NO_CUSTOMER = "_rejected IS NULL AND _customer IS NULL"
_USABLE = "_rejected IS NULL AND _customer IS NOT NULL"


@dataclass(frozen=True)
class _Reader:
    spark: SparkSession
    pipeline: AnomalyPipeline
    zones: dict[str, str]
    forgotten: tuple[str, ...]

    def rows(self, files: Sequence[SourceFile]) -> DataFrame:
        rows = read_source(self.spark, self.pipeline, list(files))
        if self.forgotten:
            rows = rows.where(F.col("_customer").isNull() | ~F.sha2("_customer", 256).isin(*self.forgotten))
        return with_buckets(self.spark, rows, self.pipeline, self.zones)


def run(attempt: Attempt, spark: SparkSession) -> Output:
    plan, base, pipeline = attempt.plan, attempt.view, attempt.plan.pipeline
    assert isinstance(pipeline, AnomalyPipeline)
    profiles = _profiles(plan.side_files)
    reader = _Reader(spark, pipeline, own_zones(profiles, pipeline.source.timezone), plan.forgotten)
    fingerprint, zones = pipeline.data_fingerprint(), digest(reader.zones)
    old = base.sources
    old_files, old_days = (old.files, old.days) if old else ((), {})
    reusable = {file.uri: file for file in old_files if old and (old.fingerprint, old.zones) == (fingerprint, zones)}
    unchanged = [file for file in plan.files if reusable.get(file.uri) == file]
    unchanged_uris = {file.uri for file in unchanged}
    gone = [file for file in old_files if file.uri not in unchanged_uris]
    fresh, rejects = _survey(reader, [file for file in plan.files if file.uri not in unchanged_uris])
    examples = [f"{row['file']}: {row['reason']}" for row in rejects.slice(0, 1).to_pylist()]
    summary = account_rows(pipeline, fresh, examples) if fresh else ["No source file is new or changed."]

    reach, span = context_days(pipeline, plan.files), {day for file in (*old_files, *fresh) for day in file.days}
    touched = _around({day for file in (*gone, *fresh) for day in file.days}, reach, span)
    in_reach = _around(touched, reach, span)
    needed = [file for file in (*unchanged, *fresh) if not in_reach.isdisjoint(file.days)]
    written = Written()
    if needed:
        rows = reader.rows(needed).where(_USABLE)
        if any(not touched.issuperset(file.days) for file in needed):
            rows = rows.where(F.expr(f"unix_date(_day) IN ({', '.join(str(_number(day)) for day in touched)})"))
        size = sum(file.size for file in needed)
        written = write_history(aggregate(spark, rows, pipeline), pipeline, attempt.workspace, size)
        if pipeline.bucket > timedelta(hours=1):
            written = with_true_hours(written, rows)

    days = {day: delivery for day, delivery in old_days.items() if day not in touched} | written.days
    output = Output(
        tables=written.tables
        | {"profiles": attempt.workspace.write("profiles", profiles)}
        | _rejected_table(attempt, gone, rejects),
        replaces=dict.fromkeys(written.tables, tuple(sorted(touched))),
        sources=Sources(
            fingerprint=fingerprint,
            zones=zones,
            every=pipeline.bucket,
            listed=plan.listed,
            files=tuple(sorted((*unchanged, *fresh), key=lambda file: file.uri)),
            days=dict(sorted(days.items())),
        ),
        summary=tuple(summary),
    )
    agenda = make_agenda(plan, Deliveries(pipeline, plan.store, base.apply(output)), set(reader.zones.values()))
    facts = {"agenda": agenda.model_dump(mode="json")}
    return output.model_copy(update={"day": agenda.day, "facts": facts, "notices": agenda.notices})


def _profiles(side_files: dict[str, str]) -> pa.Table:
    uri = side_files.get("profiles.parquet")
    return pq.read_table(pa.BufferReader(storage.read(uri))) if uri else PROFILES.empty_table()


def _number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


def _around(days: set[date], reach: int, span: set[date]) -> set[date]:
    """The days within `reach` of `days`, from the first to the last of `span`."""
    if not reach or not days:
        return days
    near, last, end, step = set(), min(span), max(span), timedelta(days=reach)
    for day in sorted(days):
        start, last = max(day - step, last), min(day + step, end)
        near.update(days_between(start, last))
    return near


def _survey(reader: _Reader, files: list[SourceFile]) -> tuple[list[SourceFile], pa.Table]:
    """The files with their days and row counts filled in, and their unreadable rows."""
    if not files:
        return [], REJECTED.empty_table()
    rows = reader.rows(files)
    aggregate(reader.spark, rows, reader.pipeline)  # only analysed, so that bad SQL fails before any file is read
    counts = rows.groupBy("_index").agg(
        F.expr("count_if(NOT _copy)").alias("rows"),
        F.expr(f"count_if({_UNREADABLE})").alias("rejected"),
        F.expr(f"count_if({_NO_CUSTOMER})").alias("no_customer"),
        F.expr(f"array_sort(collect_set(if({_USABLE}, _day, NULL)))").alias("days"),
    )
    surveyed = [file.model_copy(update={"rows": 0, "rejected": 0, "no_customer": 0, "days": ()}) for file in files]
    for row in counts.collect():
        found = row.asDict()
        index = found.pop("_index")
        surveyed[index] = files[index].model_copy(update=found | {"days": tuple(row.days)})
    flawed = [file for file in surveyed if file.rejected]
    if not flawed:
        return surveyed, REJECTED.empty_table()
    unreadable = reader.rows(flawed).where(_UNREADABLE).select("_index", "_customer", "_rejected", "_row")
    rejects = [
        {"file": flawed[index].uri, "customer": customer, "reason": reason, "row": text}
        for index, customer, reason, text in unreadable.limit(MAX_KEPT_REJECTS).collect()
    ]
    return surveyed, pa.Table.from_pylist(rejects, REJECTED)


def _rejected_table(attempt: Attempt, gone: list[SourceFile], new: pa.Table) -> dict[str, tuple[Part, ...]]:
    outdated = pa.array([file.uri for file in gone if file.rejected], pa.string())
    if not len(outdated) and not new.num_rows:
        return {}
    kept = read_parts(
        attempt.plan.store, attempt.view.parts("rejected"), REJECTED, where=~pc.field("file").isin(outdated)
    )
    return {"rejected": attempt.workspace.write("rejected", pa.concat_tables([kept, new]))}

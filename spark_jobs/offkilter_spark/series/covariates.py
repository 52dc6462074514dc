"""Brings the stored covariates up to date with their files. Their rows pass only through Spark's tasks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter.buckets import days_between, first_day_of, last_closed
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.config import SeriesPipeline
from offkilter.series.covariates.config import LOOK_AHEAD
from offkilter.series.covariates.describing import MAX_LEVELS, Tally, describe, tally_parts
from offkilter.series.covariates.lacking import Lacking, Needed, lacking_notices
from offkilter.series.covariates.merging import SHARED, Deleted, changed_days, merged, new_values
from offkilter.series.covariates.reader import TableReader
from offkilter.series.covariates.tables import COLUMNS, DATED, DESCRIBED, FIXED, VALUES
from offkilter.series.covariates.values import CovariateValues, stored_columns
from offkilter.series.covariates.versions import ALWAYS
from offkilter.series.history.spellings import published_among
from offkilter.series.scoring_plan import ScoringPlan
from offkilter.series.tables import PROFILES
from offkilter.store.manifest import Manifest, Output, Part, Record, without_days
from offkilter.store.parts import read_parts
from offkilter_spark.fanout import fan_out, task_slots, use_task_cores
from offkilter_spark.series.batches import CustomerGroup, SeriesLoader, of_customers
from offkilter_spark.series.covariates_intake import TableIntake, take_in
from offkilter_spark.series.covariates_rows import TableRows
from offkilter_spark.series.merging import is_on
from offkilter_spark.series.reading import CustomerRows
from offkilter_spark.series.writing import monthly_files
from offkilter_spark.transfer import FILE_ROWS, stored_frame


def with_covariates(attempt: Attempt, spark: SparkSession, history: Output) -> Output:
    """`history`, with the covariates' tables too. These do not depend on how the pipeline file defines its data."""
    plan, base, pipeline = attempt.plan, attempt.view, attempt.plan.pipeline
    assert isinstance(pipeline, SeriesPipeline)
    if not plan.covariates and DATED not in base.tables:
        return history
    view = base.apply(history)
    customers = CustomerRows(
        spark, pipeline, read_parts(plan.store, view.parts("profiles"), PROFILES), plan.forgotten, {}
    )
    fleet = max((totals.customers for totals in view.sources.days.values()), default=0) if view.sources else 0
    stored_days = {day for part in base.parts(DATED) for day in part.days or ()}
    intakes = [
        take_in(TableRows(customers, reader, table, plan.side_files), base.covariates, stored_days)
        for reader, table in zip(TableReader.all_of(pipeline), plan.covariates, strict=True)
    ]
    dated, changed = _write(attempt, spark, DATED, [each for each in intakes if each.rows.reader.table.time], fleet)
    fixed, _ = _write(attempt, spark, FIXED, [each for each in intakes if not each.rows.reader.table.time], fleet)
    if customers.zones and any(each.rows.is_timed and not each.rows.reader.table.customer for each in intakes):
        changed |= {day + timedelta(days=step) for day in changed for step in (-1, 1)}
    output = history.model_copy(
        update={
            "tables": history.tables | {DATED: dated, FIXED: fixed, DESCRIBED: base.parts(DESCRIBED)},
            "covariates": tuple(each.rows.table for each in intakes),
            "revised": dict.fromkeys(sorted(changed), plan.id),
            "summary": (*history.summary, *(sentence for each in intakes for sentence in each.summary)),
            "notices": (*history.notices, *(notice for each in intakes for notice in each.notices)),
        }
    )
    if output.covariates == base.covariates and base.parts(DESCRIBED):
        return output
    return _described(attempt, spark, output, intakes, fleet)


class _Written(Record):
    parts: tuple[Part, ...]
    changed: tuple[date, ...]


@dataclass(frozen=True)
class _Writer:
    workspace: Workspace
    table: str
    names: list[str]
    known: list[str]  # to the last run. The days that were scored before a covariate was added are not scored again.
    deleted: list[Deleted]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        use_task_cores()
        for rows in monthly_files(iter(batches), FILE_ROWS // max(len(self.names), 1)):
            is_stored, names = pc.field("name").is_valid(), VALUES.names
            rows = rows.cast(pa.schema(VALUES.field(each.name) if each.name in names else each for each in rows.schema))
            stored = rows.filter(is_stored).select(names).cast(VALUES)
            values = merged(stored, new_values(rows.filter(~is_stored), self.names), self.deleted)
            written = _Written(parts=self._save(values), changed=tuple(changed_days(stored, values, self.known)))
            yield pa.record_batch({"written": [written.model_dump_json()]})

    def _save(self, rows: pa.Table) -> tuple[Part, ...]:
        rows = rows.sort_by("customer")
        columns = {name: rows[name] for name in VALUES.names}
        columns["customer"] = pc.if_else(pc.equal(rows["customer"], SHARED), None, rows["customer"])
        if self.table == FIXED:
            columns["day"] = pa.nulls(rows.num_rows, pa.date32())
        return self.workspace.write(self.table, pa.table(columns, VALUES), by_day=self.table == DATED)


def _write(
    attempt: Attempt, spark: SparkSession, table: str, intakes: Sequence[TableIntake], fleet: int
) -> tuple[tuple[Part, ...], set[date]]:
    """The table's files, and the days whose values have changed."""
    parts, intakes = attempt.view.parts(table), [each for each in intakes if each.touched]
    if not intakes:
        return parts, set()
    touched = {day for each in intakes for day in each.touched}
    stored = stored_frame(spark, attempt.plan.store, parts, VALUES, touched if table == DATED else None)
    frames = [
        stored.withColumns({"customer": F.coalesce("customer", F.lit(SHARED)), "day": F.coalesce("day", F.lit(ALWAYS))})
    ]
    names: list[str] = []
    for each in (each for each in intakes if each.needed):
        groups = each.rows.groups(each.needed, each.starts, len(names), fleet * len(each.touched))
        is_within = all(each.touched.issuperset(file.days) for file in each.needed)
        frames.append(groups if is_within else groups.where(is_on("day", each.touched)))
        names += each.rows.table.read
    rows = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), frames)
    months, slots = len({day.replace(day=1) for day in touched}), task_slots(spark)
    size = sum(file.rows * len(each.rows.table.read) for each in intakes for file in each.needed)
    shard = F.pmod(F.hash("customer"), min(slots, size // months // FILE_ROWS + 1))
    rows = rows.withColumn("month", F.trunc("day", "month")).repartition(slots, "month", shard)
    known = [name for each in attempt.view.covariates for name in each.names]
    writer = _Writer(attempt.workspace, table, names, known, [each.deleted for each in intakes])
    found = rows.sortWithinPartitions("month", "customer").mapInArrow(writer, "written string").collect()
    written = [_Written.model_validate_json(row[0]) for row in found]
    new = sorted((part for each in written for part in each.parts), key=lambda part: part.days or ())
    return (*without_days(parts, touched), *new), {day for each in written for day in each.changed}


def _described(
    attempt: Attempt, spark: SparkSession, output: Output, intakes: Sequence[TableIntake], fleet: int
) -> Output:
    store, view = attempt.plan.store, attempt.view.apply(output)
    parts = [*view.parts(DATED), *view.parts(FIXED)] if intakes else []
    count = min(task_slots(spark), len(parts))
    found = fan_out(spark, partial(tally_parts, store), [parts[index::count] for index in range(count)])
    before = {column.name: column for column in stored_columns(store, attempt.view.tables)}
    columns, summary, notices = [], [], []
    for intake in intakes:
        reader, ids = intake.rows.reader, set[str]()
        for name in intake.rows.table.names:
            tally = sum((each.get((name, bool(reader.table.time)), Tally()) for each in found), Tally())
            columns.append(column := describe(name, tally, reader, fleet, is_alone=len(intake.rows.table.names) == 1))
            ids |= tally.customers
            if column.zero and not reader.table.missing and not (name in before and before[name].zero):
                summary.append(f'{reader.label}: "{name}" lists events, so it is 0 or none where it has no row.')
            if column.levels and len(tally.texts) > MAX_LEVELS and name not in before:
                summary.append(f'{reader.label}: "{name}" has over {MAX_LEVELS} texts. The rarest count as "other".')
        is_new = not before.keys() & intake.rows.table.names
        if ids and is_new and not published_among(store, view, {*ids, *(f"{each}.0" for each in ids)}):
            notices.append(
                f"{reader.label}.customer: its ids, such as {json.dumps(min(ids))}, are not those of the source."
            )
    rows = pa.Table.from_pylist([asdict(column) for column in columns], COLUMNS)
    tables = output.tables | {DESCRIBED: attempt.workspace.write(DESCRIBED, rows)}
    said = {"summary": (*output.summary, *summary), "notices": (*output.notices, *notices)}
    return output.model_copy(update={"tables": tables} | said)


def notices_of_lacking(attempt: Attempt, spark: SparkSession, view: Manifest, scoring: ScoringPlan) -> list[str]:
    """Of the days that the run scores for the first time, and those that it forecasts from them."""
    pipeline, store = attempt.plan.pipeline, attempt.plan.store
    assert isinstance(pipeline, SeriesPipeline)
    columns = {column.name: column for column in stored_columns(store, view.tables) if not column.zero}
    if not columns or not scoring.news:
        return []
    ahead, period, days = pipeline.reach - LOOK_AHEAD, pipeline.period, set[date]()
    for day in scoring.news:
        first = day + timedelta(days=1) if ahead else first_day_of(day, period)
        days.update(days_between(first, last_closed(day + ahead, period)))
    tables = list(zip(TableReader.all_of(pipeline), view.covariates, strict=True))
    own = {name for reader, table in tables if reader.is_own for name in table.names}
    # A fixed value is told of when its table changes, or it would be every day.
    fixed = {name for _, table in tables if table not in attempt.view.covariates for name in table.names}
    needed = Needed(frozenset(days), max(scoring.news), period, own, fixed)
    loader = SeriesLoader(pipeline, store, view.tables, scoring)
    return lacking_notices(fan_out(spark, partial(_lacking, loader, needed), loader.divide(task_slots(spark))), columns)


def _lacking(loader: SeriesLoader, needed: Needed, group: CustomerGroup) -> Lacking:
    past = [day for day in needed.span if day <= needed.last]
    activity = loader.read("activity", past, of_customers(group) & (pc.field("events") > 0))
    values = CovariateValues.load(
        loader.store, loader.tables, [each.id for each in group], min(needed.days), needed.span[-1]
    )
    return needed.lacking(group, activity, values)

"""Which days a run of series is for, and in which buckets."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offkilter.buckets import LENGTHS, Period, period_of_dates, periods_between
from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.run.planner import PlanInputs, Scope
from offkilter.run.source_files import inspected_files
from offkilter.series.completeness import Completeness
from offkilter.series.config import SeriesPipeline
from offkilter.series.covariates.planning import plan_covariates
from offkilter.series.periods import Periods, stored_period
from offkilter.series.profiles import read_profiles
from offkilter.series.readiness import day_and_horizon, require_data
from offkilter.series.tables import ACTIVITY, PROFILES
from offkilter.sources.connector import connector_of
from offkilter.sources.tables.versions import open_tables
from offkilter.store import Store, stored_as
from offkilter.store.manifest import Manifest, SourceFile
from offkilter.store.mentions import is_forgotten
from offkilter.store.parts import read_parts

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_ALWAYS = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
_SAMPLED = 200  # customers


def ready_days(pipeline: SeriesPipeline, inputs: PlanInputs) -> Scope:
    base, request, source_files = inputs.base, inputs.request, inputs.files
    clockless = connector_of(pipeline, source_files).dates_only(source_files)
    pipeline = pipeline if pipeline.every else pipeline.with_bucket(_bucket(pipeline, inputs.store, base, source_files))
    day, until = day_and_horizon(pipeline, base, request, inputs.listed)
    if day is not None:
        with _naming(inputs.unreadable, source_files, pipeline):
            require_data(Completeness(pipeline, inputs.store, base, inputs.listed), source_files, request, day, until)
    covariates = plan_covariates(pipeline, base, inputs.forgotten, inputs.asked)
    return Scope(pipeline, day, until, _profiles_file(pipeline, inputs.forgotten, clockless), covariates)


def _bucket(pipeline: SeriesPipeline, store: Store, base: Manifest, source_files: list[SourceFile]) -> timedelta:
    """For a file that leaves `every` open. A store keeps its bucket once that has models, or days that are lost."""
    stored, clockless = base.sources, connector_of(pipeline, source_files).dates_only(source_files)
    if stored and stored_period(base) != "day":
        return stored.every
    if (
        clockless
        and not base.parts("models")
        and (period := _period_of_rows(pipeline, store, base, source_files)) != "day"
    ):
        return LENGTHS[period]
    if stored and stored_as(pipeline, base).data_fingerprint() == stored.fingerprint:
        names = {file.uri for file in source_files}
        if not stored.days.keys() <= {day for file in stored.files if file.uri in names for day in file.days}:
            return stored.every
    return _DAY if clockless else _HOUR


def _period_of_rows(pipeline: SeriesPipeline, store: Store, base: Manifest, source_files: list[SourceFile]) -> Period:
    """From some customers' dates: those that are stored, and those of files that are quick to look through."""
    known = {(file.uri, file.version) for file in base.sources.files} if base.sources else set()
    fresh, zone = [file for file in source_files if (file.uri, file.version) not in known], pipeline.source.timezone
    dates = defaultdict[str, set[date]](set)
    rows = [read_parts(store, base.parts("activity"), ACTIVITY, columns=["customer", "day"])]
    if fresh and (seen := connector_of(pipeline, fresh).customers_and_times(fresh, *_ALWAYS)):
        days = pc.local_timestamp(seen["time"].cast(pa.timestamp("us", zone))).cast(pa.date32())
        rows.append(pa.table({"customer": seen["customer"], "day": days}))
    for table in rows:
        by_customer = table.group_by("customer").aggregate([("day", "distinct")]).sort_by("customer")
        for row in by_customer.slice(0, _SAMPLED).to_pylist():
            dates[row["customer"]].update(row["day_distinct"])
    return period_of_dates(dates.values())


def replayed_days(pipeline: SeriesPipeline, store: Store, first: date, last: date) -> Iterator[tuple[date, bool]]:
    """The dates of a backtest's runs, and whether each has data, as far as the runs before it have shown."""
    if not pipeline.every:
        with open_tables():
            pipeline = pipeline.with_bucket(_bucket(pipeline, store, Manifest(), inspected_files(pipeline, Manifest())))
    for day in periods_between(first, last, pipeline.period):
        known = Completeness(pipeline, store, store.latest())
        if pipeline.period == "day" or not known.days:
            yield min(day, last), day in known.days or not known.days
        elif Periods(known).latest(min(day, last)) == day:
            yield min(day, last), not Periods(known).gap(day)


@contextmanager
def _naming(unreadable: dict[str, str], source_files: list[SourceFile], pipeline: Pipeline) -> Iterator[None]:
    """Where a day is not there, says what is known of why."""
    try:
        yield
    except OffkilterError as error:
        causes = [f"{uri}: {problem or 'is empty.'}" for uri, problem in sorted(unreadable.items())[-1:]]
        causes += [] if source_files or causes else [f"There are no data files at {pipeline.source.address}."]
        error.args = (" ".join([str(error), *causes]),)
        raise


def _profiles_file(pipeline: SeriesPipeline, forgotten: tuple[str, ...], clockless: bool) -> dict[str, bytes]:
    if pipeline.customers is None:
        return {}
    rows = [row for row in read_profiles(pipeline).to_pylist() if not is_forgotten(row["customer"], forgotten)]
    if clockless:  # a date without a time is the same date in every zone
        rows = [row | {"timezone": None} for row in rows]
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, PROFILES), sink)
    return {"profiles.parquet": sink.getvalue()}

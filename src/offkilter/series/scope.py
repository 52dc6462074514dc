"""Which days a run of series is for, and in which buckets."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.run.planner import PlanInputs, Scope
from offkilter.series.completeness import Completeness
from offkilter.series.config import SeriesPipeline
from offkilter.series.profiles import read_profiles
from offkilter.series.readiness import day_and_horizon, require_data
from offkilter.series.tables import PROFILES
from offkilter.sources.connector import connector_of
from offkilter.store import stored_as
from offkilter.store.manifest import Manifest, SourceFile
from offkilter.store.mentions import is_forgotten

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def ready_days(pipeline: SeriesPipeline, inputs: PlanInputs) -> Scope:
    base, request, source_files = inputs.base, inputs.request, inputs.files
    clockless = connector_of(pipeline, source_files).dates_only(source_files)
    pipeline = pipeline if pipeline.every else pipeline.with_bucket(_bucket(pipeline, base, source_files, clockless))
    day, until = day_and_horizon(pipeline, base, request, inputs.listed)
    if day is not None:
        with _naming(inputs.unreadable, source_files, pipeline):
            require_data(Completeness(pipeline, inputs.store, base, inputs.listed), source_files, request, day, until)
    return Scope(pipeline, day, until, _profiles_file(pipeline, inputs.forgotten, clockless))


def _bucket(pipeline: SeriesPipeline, base: Manifest, source_files: list[SourceFile], clockless: bool) -> timedelta:
    """For a file that leaves `every` open. Days that can not be read again keep the store to the bucket that it has."""
    if base.sources and stored_as(pipeline, base).data_fingerprint() == base.sources.fingerprint:
        names = {file.uri for file in source_files}
        if not base.sources.days.keys() <= {
            day for file in base.sources.files if file.uri in names for day in file.days
        }:
            return base.sources.every
    return _DAY if clockless else _HOUR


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

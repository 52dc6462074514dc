"""check_source: refuse what can be refused without Spark, see that the day is ready, and fix the plan."""

import hashlib
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter import files
from offkilter.buckets import local_day
from offkilter.errors import OffkilterError
from offkilter.history.ownership import rival_owner
from offkilter.pipeline import AnomalyPipeline, Pipeline
from offkilter.pipeline.base import digest
from offkilter.profiles import read_profiles
from offkilter.run.delivery import Deliveries
from offkilter.run.lease import take_lease
from offkilter.run.mentions import is_forgotten
from offkilter.run.plan import Plan, Request, run_uri
from offkilter.run.readiness import day_and_horizon, require_data, require_marker
from offkilter.run.source_files import inspected_files
from offkilter.run.timings import record_timing
from offkilter.source.inspection import dates_only
from offkilter.store import Store, settled
from offkilter.store.manifest import Manifest, SourceFile
from offkilter.tables import PROFILES

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def make_plan(pipeline: Pipeline, request: Request, *, backtest: bool = False) -> Plan:
    """Raises NotReady while the day's data is still to come, and NothingToDo where none is due."""
    started, store, listed = time.monotonic(), Store.of(pipeline, backtest=backtest), datetime.now(UTC)
    base = store.latest()
    if base.kind not in (None, pipeline.kind):
        raise OffkilterError(f"kind: {store.root} holds a pipeline of kind {base.kind}. Choose another name or store.")
    forgotten = (Store.of(pipeline).latest() if backtest else base).forgotten
    unreadable: dict[str, str] = {}
    source_files = inspected_files(pipeline, base, forgotten, unreadable)
    rival = rival_owner(pipeline, base, source_files)
    if isinstance(pipeline, AnomalyPipeline):
        clockless = dates_only(pipeline, source_files)
        pipeline = pipeline.model_copy(
            update={"every": pipeline.every or _bucket(pipeline, base, source_files, clockless)}
        )
        day, until = day_and_horizon(pipeline, base, request, listed)
        if day is not None:
            with _naming(unreadable, source_files, pipeline):
                require_data(Deliveries(pipeline, store, base, listed), source_files, request, day, until)
        side_files = _profiles_file(pipeline, forgotten, clockless)
    else:
        from offkilter.supervised.checks import check_plan

        check_plan(pipeline, source_files, base, request)
        day, until = request.day or local_day(request.now, pipeline.source.timezone) - _DAY, listed
        if request.scheduled:
            require_marker(pipeline, day)
        side_files = {uri: _side_file(uri) for uri in pipeline.side_files() if not files.is_s3(uri)}

    take_lease(store, request.run, base.number)
    copies = {}
    for uri, content in side_files.items():
        name = f"side/{hashlib.sha256(content).hexdigest()[:16]}/{uri.rpartition('/')[2]}"
        copies[uri] = run_uri(store, request.run, name)
        files.write(copies[uri], content)
    plan = Plan(
        id="",
        root=store.root,
        request=request,
        pipeline=pipeline,
        day=day,
        until=until,
        catch_up=request.day is None and not request.backfill,
        base=base.number,
        listed=listed,
        files=tuple(source_files),
        unreadable=unreadable,
        rival=rival,
        side_files=copies,
        forgotten=forgotten,
    )
    plan = plan.model_copy(update={"id": digest(plan.model_dump(mode="json", exclude={"listed", "until"}))})
    files.write(plan.uri, plan.model_dump_json().encode())
    record_timing(store, request.run, day, "check_source", "success", time.monotonic() - started)
    return plan


def _bucket(pipeline: AnomalyPipeline, base: Manifest, source_files: list[SourceFile], clockless: bool) -> timedelta:
    """For a file that leaves `every` open. Days that can not be read again keep the store to the bucket that it has."""
    if base.sources and settled(pipeline, base).data_fingerprint() == base.sources.fingerprint:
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
        causes += [] if source_files or causes else [f"There are no data files at {pipeline.source.path}."]
        error.args = (" ".join([str(error), *causes]),)
        raise


def _profiles_file(pipeline: AnomalyPipeline, forgotten: tuple[str, ...], clockless: bool) -> dict[str, bytes]:
    if pipeline.customers is None:
        return {}
    rows = [row for row in read_profiles(pipeline).to_pylist() if not is_forgotten(row["customer"], forgotten)]
    if clockless:  # a date without a time is the same date in every zone
        rows = [row | {"timezone": None} for row in rows]
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, PROFILES), sink)
    return {"profiles.parquet": sink.getvalue()}


def _side_file(uri: str) -> bytes:
    try:
        return files.read(uri)
    except OSError as error:
        raise OffkilterError(f"{uri}: {error.strerror}.") from None

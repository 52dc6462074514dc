"""check_source: refuse what can be refused without Spark, see that the day is ready, and fix the plan."""

import glob
import hashlib
import io
import time
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter import files
from offkilter.buckets import local_day
from offkilter.errors import OffkilterError
from offkilter.pipeline import AnomalyPipeline, Pipeline
from offkilter.pipeline.base import digest
from offkilter.profiles import read_profiles
from offkilter.run.delivery import Deliveries
from offkilter.run.lease import take_lease
from offkilter.run.plan import Plan, Request, run_uri
from offkilter.run.readiness import day_and_horizon, require_data, require_marker
from offkilter.run.timings import record_timing
from offkilter.source.inspection import dates_only, inspect_files
from offkilter.source.listing import list_files
from offkilter.store import Store, settled
from offkilter.store.manifest import Manifest, SourceFile, forgotten_name
from offkilter.tables import PROFILES

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def make_plan(pipeline: Pipeline, request: Request, *, backtest: bool = False) -> Plan:
    """Raises NotReady while the day's data is still to come, and NothingToDo where none is due."""
    started, store, listed = time.monotonic(), Store.of(pipeline, backtest=backtest), datetime.now(UTC)
    base = store.latest()
    if base.kind not in (None, pipeline.kind):
        raise OffkilterError(f"kind: {store.root} holds a pipeline of kind {base.kind}. Choose another name or store.")
    forgotten = (Store.of(pipeline).latest() if backtest else base).forgotten
    source_files = inspected_files(pipeline, base)
    if isinstance(pipeline, AnomalyPipeline):
        clockless = dates_only(pipeline, source_files)
        pipeline = pipeline.model_copy(update={"every": pipeline.every or (_DAY if clockless else _HOUR)})
        day, until = day_and_horizon(pipeline, request, listed)
        if day is not None:
            require_data(Deliveries(pipeline, store, base), source_files, request, day, until)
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
        side_files=copies,
        forgotten=forgotten,
    )
    plan = plan.model_copy(update={"id": digest(plan.model_dump(mode="json", exclude={"listed", "until"}))})
    files.write(plan.uri, plan.model_dump_json().encode())
    record_timing(store, request.run, day, "check_source", "success", time.monotonic() - started)
    return plan


def inspected_files(pipeline: Pipeline, base: Manifest) -> list[SourceFile]:
    """The source's files. Those that have not changed keep what the base manifest knows of them."""
    leave_out = [f"{glob.escape(Store.of(pipeline).root)}/*"]
    if customers := getattr(pipeline, "customers", None):
        leave_out.append(glob.escape(customers))
    if marker := pipeline.source.ready.marker:
        leave_out.append(glob.escape(marker).replace("{day}", "*"))
    listing = list_files(pipeline.source.path, leave_out=leave_out)
    known = {}
    if base.sources and settled(pipeline, base).data_fingerprint() == base.sources.fingerprint:
        known = {(file.uri, file.size, file.version): file for file in base.sources.files}
    return inspect_files(pipeline, [known.get((file.uri, file.size, file.version), file) for file in listing])


def _profiles_file(pipeline: AnomalyPipeline, forgotten: tuple[str, ...], clockless: bool) -> dict[str, bytes]:
    if pipeline.customers is None:
        return {}
    rows = [row for row in read_profiles(pipeline).to_pylist() if forgotten_name(row["customer"]) not in forgotten]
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

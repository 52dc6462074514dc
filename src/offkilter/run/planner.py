"""check_source: refuse what can be refused without Spark, see that the day is ready, and fix the plan."""

import glob
import hashlib
import io
import time
from datetime import UTC, date, datetime, timedelta

import pyarrow.parquet as pq

from offkilter import files
from offkilter.buckets import day_end, last_bucket_end, local_day
from offkilter.errors import NothingToDo, NotReady, OffkilterError
from offkilter.pipeline import AnomalyPipeline, Pipeline
from offkilter.pipeline.base import digest
from offkilter.profiles import read_profiles
from offkilter.run.delivery import Deliveries
from offkilter.run.lease import take_lease
from offkilter.run.plan import Plan, Request, run_uri
from offkilter.run.timings import record_timing
from offkilter.source.inspection import dates_only, inspect_files
from offkilter.source.listing import list_files
from offkilter.store import Store, settled
from offkilter.store.manifest import Manifest, SourceFile

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def make_plan(pipeline: Pipeline, request: Request, *, backtest: bool = False) -> Plan:
    """Raises NotReady while the day's data is still to come, and NothingToDo where none is due."""
    started, store, listed = time.monotonic(), Store.of(pipeline, backtest=backtest), datetime.now(UTC)
    base = store.latest()
    if base.kind not in (None, pipeline.kind):
        raise OffkilterError(f"kind: {store.root} holds a pipeline of kind {base.kind}. Choose another name or store.")
    source_files = _inspected_files(pipeline, base)
    if isinstance(pipeline, AnomalyPipeline):
        pipeline = pipeline.model_copy(
            update={"every": pipeline.every or (_DAY if dates_only(pipeline, source_files) else _HOUR)}
        )
        day, until = _day_and_horizon(pipeline, request, listed)
        if day is not None:
            _require_data(Deliveries(pipeline, store, base), source_files, request, day, until)
        side_files = _profiles_file(pipeline)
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
        forgotten=(Store.of(pipeline).latest() if backtest else base).forgotten,
    )
    plan = plan.model_copy(update={"id": digest(plan.model_dump(mode="json", exclude={"listed", "until"}))})
    files.write(plan.uri, plan.model_dump_json().encode())
    record_timing(store, request.run, day, "check_source", "success", time.monotonic() - started)
    return plan


def _inspected_files(pipeline: Pipeline, base: Manifest) -> list[SourceFile]:
    """The source's files. Those that have not changed keep what the base manifest knows of them."""
    others = [getattr(pipeline, "customers", None), pipeline.source.ready.marker, f"{Store.of(pipeline).root}/{{day}}"]
    leave_out = [glob.escape(uri).replace("{day}", "*") for uri in others if uri]
    listing = list_files(pipeline.source.path, leave_out=leave_out)
    known = {}
    if base.sources and settled(pipeline, base).data_fingerprint() == base.sources.fingerprint:
        known = {(file.uri, file.size, file.version): file for file in base.sources.files}
    return inspect_files(pipeline, [known.get((file.uri, file.size, file.version), file) for file in listing])


def _day_and_horizon(pipeline: AnomalyPipeline, request: Request, now: datetime) -> tuple[date | None, datetime]:
    zone, grace = pipeline.source.timezone, pipeline.source.ready.grace
    if request.intraday:
        until = last_bucket_end(now if request.day else min(request.now, now), zone, pipeline.bucket)
        day = request.day or local_day(until - timedelta(seconds=1), zone)
        if day > local_day(until, zone):
            raise OffkilterError(f"{day} has not begun in {zone}.")
        return day, until
    until = last_bucket_end(now - grace, zone, pipeline.bucket)
    if request.day is None and not request.scheduled:
        return None, until
    day = request.day or local_day(request.now, zone) - _DAY
    if day_end(day, zone) > now - grace:
        problem = NotReady if day_end(day, zone) <= now else OffkilterError
        raise problem(f"{day} is not complete: its data is due {_spell(grace)} after its end in {zone}.")
    if not pipeline.calendar.is_closed(day):
        require_marker(pipeline, day)
    return day, until


def _spell(grace: timedelta) -> str:
    return f"{grace / _HOUR:g}h" if grace >= _HOUR else f"{grace.total_seconds() / 60:g}min"


def require_marker(pipeline: Pipeline, day: date) -> None:
    marker = (pipeline.source.ready.marker or "").replace("{day}", day.isoformat())
    if marker and files.stat(marker) is None:
        raise NotReady(f"The data for {day} is not ready: there is no {marker} yet (source.ready.marker).")


def _require_data(
    deliveries: Deliveries, source_files: list[SourceFile], request: Request, day: date, until: datetime
) -> None:
    """With no new file, the manifest already tells whether the day is there, and no cluster need start to see."""
    pipeline, sources = deliveries.pipeline, deliveries.manifest.sources
    if not sources or sources.fingerprint != pipeline.data_fingerprint() or tuple(source_files) != sources.files:
        return
    is_open = until < day_end(day, pipeline.source.timezone)
    gap = deliveries.gaps([day], {day: until} if is_open else None).get(day)
    waits = request.day is None and not request.backfill
    if waits and _owes_earlier_days(deliveries, day):
        return
    if gap and gap.notice and (gap.after is None or (request.day is None and not is_open)):
        raise (NotReady if waits else OffkilterError)(
            gap.notice if day in sources.days else f"{gap.notice} {data_range(deliveries)}"
        )
    if day not in sources.days:
        if gap:
            raise NothingToDo(f"{day} is a closed day, so no data is due.")
        if request.day:
            raise OffkilterError(f"There is no data for {day}. {data_range(deliveries)}")
        raise NothingToDo(f"There is no data for {day}, and none is usual on a {day:%A}{' so early' * is_open}.")


def _owes_earlier_days(deliveries: Deliveries, day: date) -> bool:
    """Whether data that is already here has yet to be scored: after a pause, or the last hours of yesterday."""
    scored = deliveries.manifest.scored
    last_scored = max(scored, default=day)
    unfinished = {each for each, state in scored.items() if state.until and each < day}
    return any(last_scored < each < day for each in deliveries.days) or bool(
        unfinished - set(deliveries.gaps(unfinished))
    )


def data_range(deliveries: Deliveries) -> str:
    days = deliveries.days
    return f"The source has rows from {min(days)} to {max(days)}." if days else "The source has no rows."


def _profiles_file(pipeline: AnomalyPipeline) -> dict[str, bytes]:
    if pipeline.customers is None:
        return {}
    sink = io.BytesIO()
    pq.write_table(read_profiles(pipeline), sink)
    return {"profiles.parquet": sink.getvalue()}


def _side_file(uri: str) -> bytes:
    try:
        return files.read(uri)
    except OSError as error:
        raise OffkilterError(f"{uri}: {error.strerror}.") from None

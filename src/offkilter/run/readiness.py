"""Which day a run is for, and whether its data is ready, as far as that can be told without Spark."""

from datetime import date, datetime, timedelta

from offkilter import files
from offkilter.buckets import day_end, day_start, last_bucket_end, local_day
from offkilter.errors import NothingToDo, NotReady, OffkilterError
from offkilter.pipeline import AnomalyPipeline, Pipeline
from offkilter.run.delivery import Deliveries
from offkilter.run.plan import Request
from offkilter.source.inspection import context_days
from offkilter.source.peek import has_rows_between
from offkilter.store.manifest import SourceFile

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def day_and_horizon(pipeline: AnomalyPipeline, request: Request, now: datetime) -> tuple[date | None, datetime]:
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


def require_data(
    deliveries: Deliveries, source_files: list[SourceFile], request: Request, day: date, until: datetime
) -> None:
    """Raise if the manifest and a glance at the new files show that the day is not there. No cluster need start."""
    pipeline, sources = deliveries.pipeline, deliveries.manifest.sources
    read = sources.files if sources and sources.fingerprint == pipeline.data_fingerprint() else ()
    changed, waits = tuple(source_files) != read, request.day is None and not request.backfill
    if waits and _owes_earlier_days(deliveries, day):
        return
    if changed:
        first = min(deliveries.manifest.owed_days(day), default=day) if waits else day
        known = {file.uri: file for file in read}
        fresh = [file for file in source_files if known.get(file.uri) != file]
        if day in deliveries.days or _may_hold(pipeline, fresh, first, day):
            return
    is_open = until < day_end(day, pipeline.source.timezone)
    gap = deliveries.gaps([day], {day: until} if is_open else None).get(day)
    holds = "" if changed or day in deliveries.days else f" {data_range(deliveries)}"
    if gap and gap.notice and (gap.after is None or (waits and not is_open)):
        raise (NotReady if waits else OffkilterError)(gap.notice + holds)
    if day in deliveries.days:
        return
    if request.day and not gap:
        raise OffkilterError(f"There is no data for {day}.{holds}")
    if not (changed and read):  # otherwise there may be earlier days to repair
        usual = f"none is usual on a {day:%A}{' so early' * is_open}"
        raise NothingToDo(f"There is no data for {day}, and {'it is a closed day' if gap else usual}.")


def _may_hold(pipeline: AnomalyPipeline, fresh: list[SourceFile], first: date, last: date) -> bool:
    # A meter's use is spread over the days between its readings, and customers' own zones shift their days.
    slack = _DAY * (context_days(pipeline, fresh) + (pipeline.customers is not None))
    zone = pipeline.source.timezone
    return has_rows_between(pipeline, fresh, day_start(first, zone) - slack, day_end(last, zone) + slack) is not False


def _owes_earlier_days(deliveries: Deliveries, day: date) -> bool:
    """Whether data that is already here has yet to be scored: after a pause, or the last hours of yesterday."""
    manifest, zone = deliveries.manifest, deliveries.pipeline.source.timezone
    if any(each in deliveries.days for each in manifest.owed_days(day)):
        return True
    ends = {each: state.until for each, state in manifest.scored.items() if each < day}
    unfinished = {each for each, until in ends.items() if until and until < day_end(each, zone)}
    return bool(unfinished - set(deliveries.gaps(unfinished)))


def data_range(deliveries: Deliveries) -> str:
    days = deliveries.days
    return f"The source has rows from {min(days)} to {max(days)}." if days else "The source has no rows."

"""Which day a run is for, and whether its data is ready, as far as that can be told without Spark."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import day_end, day_start, first_day_of, last_bucket_end, last_closed, local_day
from offkilter.errors import Incomplete, NoData, NothingToDo, NotReady, OffkilterError
from offkilter.run.plan import Request
from offkilter.run.readiness import require_marker
from offkilter.series.completeness import Completeness
from offkilter.series.config import SeriesPipeline
from offkilter.series.periods import Periods
from offkilter.sources.connector import connector_of
from offkilter.sources.meters.use import context_days
from offkilter.spellings import plain_id
from offkilter.store.manifest import DayTotals, Manifest, SourceFile

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def day_and_horizon(
    pipeline: SeriesPipeline, base: Manifest, request: Request, now: datetime
) -> tuple[date | None, datetime]:
    zone, grace = pipeline.source.timezone, pipeline.source.ready.grace
    if request.intraday and pipeline.period == "day":
        until = last_bucket_end(now if request.day else min(request.now, now), zone, pipeline.bucket)
        day = request.day or local_day(until - timedelta(seconds=1), zone)
        if day > local_day(until, zone):
            raise OffkilterError(f"{day} has not begun in {zone}.")
        return day, until
    until = last_bucket_end(now - grace, zone, pipeline.bucket)
    if request.day is None and not request.scheduled:
        return None, until
    day = request.day or local_day(request.now, zone) - _DAY
    if request.day and pipeline.period != "day" and first_day_of(day, pipeline.period) <= local_day(now, zone):
        return min(day, local_day(until, zone) - _DAY), until  # the period in progress has no say
    if day_end(day, zone) > now - grace:
        problem = NotReady if day_end(day, zone) <= now else OffkilterError
        raise problem(f"{day} is not complete: its data is due {_spell(grace)} after its end in {zone}.")
    if pipeline.period == "day":
        require_first_marker(pipeline, base, day)
    return day, until


def _spell(grace: timedelta) -> str:
    return f"{grace / _HOUR:g}h" if grace >= _HOUR else f"{grace.total_seconds() / 60:g}min"


def require_first_marker(pipeline: SeriesPipeline, manifest: Manifest, day: date) -> None:
    """A day that has been scored needs none: markers expire with their files."""
    if not pipeline.calendar.is_closed(day) and (day not in manifest.scored or manifest.scored[day].missing):
        require_marker(pipeline, day)


def require_data(
    completeness: Completeness, source_files: list[SourceFile], request: Request, day: date, until: datetime
) -> None:
    """Raise if the manifest and a look at the new files show that the day is not there. No cluster need start."""
    pipeline, sources = completeness.pipeline, completeness.manifest.sources
    read = sources.files if sources and sources.fingerprint == pipeline.data_fingerprint() else ()
    known, waits = {file.uri: file for file in read}, request.day is None and not request.backfill
    fresh = [file for file in source_files if known.get(file.uri) != file]
    if pipeline.period != "day":
        if request.backfill and not request.day and last_closed(day, pipeline.period) < (request.since or day):
            raise NothingToDo(f"No {pipeline.period} ends on {day}.")
        if read:
            _require_period(Periods(completeness), fresh, request, day)
        return
    if (request.since or day) < day or (waits and _has_days_to_catch_up(completeness, day)):
        return
    is_open = until < day_end(day, pipeline.source.timezone)
    if waits and not is_open and read and not completeness.is_final(day):
        _require_whole(completeness, fresh, day)
    if fresh:
        first = min(completeness.manifest.catch_up_days(day), default=day) if waits else day
        if day in completeness.days or _may_hold(pipeline, fresh, first, day):
            return
    gap = completeness.gaps([day], {day: until} if is_open else None).get(day)
    holds = "" if fresh or day in completeness.days else f" {data_range(completeness)}"
    if gap and gap.notice and gap.after is None:
        raise (NotReady if waits else OffkilterError)(gap.notice + holds)
    if day in completeness.days:
        return
    if request.day and not gap:
        raise OffkilterError(f"There is no data for {day}.{holds}")
    if not (fresh and read):  # otherwise there may be earlier days to repair
        usual = f"none is usual on a {day:%A}{' so early' * is_open}"
        raise NothingToDo(f"There is no data for {day}, and {'it is a closed day' if gap else usual}.")


def _require_period(periods: Periods, fresh: list[SourceFile], request: Request, day: date) -> None:
    """A run waits only at a period's end. On other days, new files are read, since they may not stay."""
    daily, last = periods.daily, periods.latest(day)
    if request.day or request.backfill:
        if request.day and not (fresh or request.since) and (gap := periods.gap(last)) and gap.notice:
            raise NoData(f"{gap.notice} {data_range(daily)}")
        return
    is_done = last in daily.manifest.scored
    if last == day and not is_done and (awaited := periods.last_usual_day(last)):
        require_first_marker(daily.pipeline, daily.manifest, awaited)
        if not daily.is_final(awaited):
            _require_whole(daily, fresh, awaited)
        if not (daily.has_arrived(awaited) or (fresh and _may_hold(daily.pipeline, fresh, awaited, awaited))):
            raise NotReady(f"No data has arrived for {awaited}.")
    is_open = any(state.until for state in daily.manifest.scored.values())
    if is_done and not (fresh or request.force or is_open or periods.outdated()):
        raise NothingToDo(f"There is no new data, and no new {periods.period} to score.")


def _require_whole(completeness: Completeness, fresh: list[SourceFile], day: date) -> None:
    """Where the new files are too large to look through, the run goes ahead, and a later one finishes the day."""
    seen = _with_fresh_rows(completeness, fresh, day)
    if seen is None or day not in seen.days:
        return
    gap = seen.gaps([day]).get(day)
    if gap and gap.notice and not seen.has_arrived(day):
        raise NotReady(gap.notice)
    if notice := gap.notice if gap else seen.thin([day]).get(day):
        raise Incomplete(notice, seen.deadline(day) - seen.now)


def _with_fresh_rows(completeness: Completeness, fresh: list[SourceFile], day: date) -> Completeness | None:
    pipeline, sources, zone = (
        completeness.pipeline,
        completeness.manifest.sources,
        completeness.pipeline.source.timezone,
    )
    rows = connector_of(pipeline, fresh).customers_and_times(fresh, day_start(day, zone), day_end(day, zone))
    if rows is None or sources is None or not rows.num_rows:
        return None if rows is None else completeness
    customers = {plain_id(each) for each in rows["customer"].unique().to_pylist()}
    hours = np.bincount(pc.hour(rows["time"].cast(pa.timestamp("us", zone))), minlength=24)
    last, stored = pc.max(rows["time"]).as_py(), completeness.days.get(day)
    totals = DayTotals(
        digest="",
        rows=rows.num_rows + (stored.rows if stored else 0),
        events=0,
        customers=max(len(customers), stored.customers if stored else 0),
        last=max(last, stored.last) if stored else last,
        by_hour=tuple((hours + (stored.by_hour if stored else 0)).tolist()),
    )
    update = {"days": dict(sorted((sources.days | {day: totals}).items()))}
    manifest = completeness.manifest.model_copy(update={"sources": sources.model_copy(update=update)})
    return replace(completeness, manifest=manifest, unstored={day: customers})


def _may_hold(pipeline: SeriesPipeline, fresh: list[SourceFile], first: date, last: date) -> bool:
    # A meter's use is spread over the days between its readings, and customers' own zones shift their days.
    slack = _DAY * (context_days(pipeline, fresh) + (pipeline.customers is not None))
    zone = pipeline.source.timezone
    start, end = day_start(first, zone) - slack, day_end(last, zone) + slack
    return connector_of(pipeline, fresh).has_rows_between(fresh, start, end) is not False


def _has_days_to_catch_up(completeness: Completeness, day: date) -> bool:
    """Whether data that is already here has yet to be scored: after a pause, or the last hours of yesterday."""
    manifest, zone = completeness.manifest, completeness.pipeline.source.timezone
    if any(map(completeness.has_arrived, manifest.catch_up_days(day))):
        return True
    ends = {each: state.until for each, state in manifest.scored.items() if each < day}
    unfinished = {each for each, until in ends.items() if until and until < day_end(each, zone)}
    return bool(unfinished - set(completeness.gaps(unfinished)))


def data_range(completeness: Completeness) -> str:
    days = completeness.days
    return f"The source has rows from {min(days)} to {max(days)}." if days else "The source has no rows."

"""Local days and their buckets, as UTC instants. This is their one definition: Spark's follows `clock_changes`.

A day starts when the local clock first reaches its midnight, so days never overlap, and a skipped one is empty.
"""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

Period = Literal["day", "week", "month"]  # what one row of a series' matrix covers
HOUR, DAY = 3600, 86_400  # seconds
_STEADY = 3 * DAY  # no zone has changed its clocks twice within this time


class ClockChange(NamedTuple):
    at: int  # epoch seconds
    before: int  # seconds ahead of UTC
    after: int


def utc_offset(instant: int, zone: str) -> int:
    return int((datetime.fromtimestamp(instant, ZoneInfo(zone)).utcoffset() or timedelta()).total_seconds())


def clock_changes(first: int, last: int, zone: str) -> list[ClockChange]:
    """Those after `first`, through `last`."""
    offsets = [(instant, utc_offset(instant, zone)) for instant in (*range(first, last, _STEADY), last)]
    return [
        ClockChange(
            start + bisect_left(range(start, end), True, key=lambda t: utc_offset(t, zone) == after), was, after
        )
        for (start, was), (end, after) in pairwise(offsets)
        if was != after
    ]


def _first_reached(clock: datetime, zone: str) -> int:
    """When the local clock first shows this time, or jumps past it."""
    first, second = (int(clock.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp()) for fold in (0, 1))
    return first if first <= second else clock_changes(second, first, zone)[0].at


def day_start(day: date, zone: str) -> datetime:
    return datetime.fromtimestamp(_first_reached(datetime.combine(day, time()), zone), UTC)


def day_end(day: date, zone: str) -> datetime:
    return day_start(day + timedelta(days=1), zone)


def local_day(instant: datetime, zone: str) -> date:
    clock = instant.astimezone(ZoneInfo(zone))
    # A clock that is put back across midnight does not reopen the day before.
    return clock.date() + timedelta(days=bool(clock.fold) and instant >= day_end(clock.date(), zone))


def days_between(first: date, last: date) -> list[date]:
    """Both ends are included."""
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def period_number(day: date, period: Period) -> int:
    """Consecutive periods have consecutive numbers. A week starts on Monday."""
    if period == "month":
        return day.year * 12 + day.month - 1
    return (day.toordinal() - 1) // (7 if period == "week" else 1)


def period_start(number: int, period: Period) -> date:
    if period == "month":
        return date(number // 12, number % 12 + 1, 1)
    return date.fromordinal(number * (7 if period == "week" else 1) + 1)


def by_month(days: Iterable[date]) -> list[list[date]]:
    """For work that holds a month of rows in memory at a time."""
    return [list(within) for _, within in groupby(sorted(days), lambda day: day.replace(day=1))]


@lru_cache(maxsize=16384)
def day_buckets(day: date, zone: str, every: timedelta) -> tuple[tuple[int, int], ...]:
    """Each bucket's (start in epoch seconds, slot on the wall clock).

    Buckets start on the wall clock's multiples of `every`. With those of an hour or less, a clock change skips or
    repeats slots, and one by a part of a bucket starts a short one. A longer bucket is shortened or stretched.
    """
    step = int(every.total_seconds())
    first, end = int(day_start(day, zone).timestamp()), int(day_end(day, zone).timestamp())
    if step > HOUR:
        midnight = datetime.combine(day, time())
        slots = {_first_reached(midnight + slot * every, zone): slot for slot in range(DAY // step)}
        return tuple((start, slot) for start, slot in slots.items() if start < end)
    uneven = (change.at for change in clock_changes(first, end, zone) if (change.after - change.before) % step)
    starts: list[int] = []
    for since, until in pairwise(sorted({first, *uneven, end})):
        starts += [since, *range(since + step - (since + utc_offset(since, zone)) % step, until, step)]
    return tuple((start, (start + utc_offset(start, zone)) % DAY // step) for start in starts)


def last_bucket_end(instant: datetime, zone: str, every: timedelta) -> datetime:
    """When the last bucket that has closed by `instant` ended."""
    starts = (start for start, _ in day_buckets(local_day(instant, zone), zone, every))
    return datetime.fromtimestamp(max(start for start in starts if start <= instant.timestamp()), UTC)

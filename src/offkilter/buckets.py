"""Local days and their buckets, as UTC instants. A day has 23, 24 or 25 hours."""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

_HOUR = 3600


def day_start(day: date, zone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def day_end(day: date, zone: str) -> datetime:
    return day_start(day + timedelta(days=1), zone)


def local_day(instant: datetime, zone: str) -> date:
    return instant.astimezone(ZoneInfo(zone)).date()


def days_between(first: date, last: date) -> list[date]:
    """Both ends are included."""
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


@lru_cache(maxsize=16384)
def day_buckets(day: date, zone: str, every: timedelta) -> tuple[tuple[int, int], ...]:
    """Each bucket's (start in epoch seconds, slot on the wall clock).

    Buckets of an hour or less all have the same length, so a clock change skips or repeats slots.
    Longer ones follow the wall clock, so a clock change shortens or stretches one of them.
    """
    step, place = int(every.total_seconds()), ZoneInfo(zone)
    first, end = int(day_start(day, zone).timestamp()), int(day_end(day, zone).timestamp())
    if step > _HOUR:
        midnight = datetime.combine(day, time(), place)
        starts = {int((midnight + slot * every).timestamp()): slot for slot in range(24 * _HOUR // step)}
        return tuple((start, slot) for start, slot in starts.items() if start < end)
    clocks = ((start, datetime.fromtimestamp(start, place)) for start in range(first, end, step))
    return tuple((start, (clock.hour * _HOUR + clock.minute * 60) // step) for start, clock in clocks)


def last_bucket_end(instant: datetime, zone: str, every: timedelta) -> datetime:
    """When the last bucket that has closed by `instant` ended."""
    starts = (start for start, _ in day_buckets(local_day(instant, zone), zone, every))
    return datetime.fromtimestamp(max(start for start in starts if start <= instant.timestamp()), UTC)

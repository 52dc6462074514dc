"""Local days and their buckets, as UTC instants. This is their one definition: Spark's follows `clock_changes`.

A day starts when the local clock first reaches its midnight, so days never overlap, and a skipped one is empty.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

Period = Literal["day", "week", "month"]  # what one row of a series' matrix covers
# A month is given as its mean length, which stands for the calendar's months wherever it is a bucket.
LENGTHS: dict[Period, timedelta] = {"day": timedelta(1), "week": timedelta(7), "month": timedelta(365.2425 / 12)}
_MOST_ROWS = {"week": 5 * 53, "month": 10 * 12}  # of any window: older years say little of today
_PLAINLY, _STRAY = 0.8, 0.02  # shares of the steps between a customer's dates: to the next period, and within one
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


def period_of(every: timedelta | None) -> Period:
    return next((period for period, length in LENGTHS.items() if length == every), "day")


def first_day_of(day: date, period: Period, later: int = 0) -> date:
    """Of the period that holds the day, or of the one that many after it."""
    return period_start(period_number(day, period) + later, period)


def last_day_of(day: date, period: Period, later: int = 0) -> date:
    """A period goes by its last day: in every `day` column, and wherever a run names the days that it scores."""
    return first_day_of(day, period, later + 1) - timedelta(days=1)


def last_closed(day: date, period: Period) -> date:
    """The last day of the last period that is over once `day` is. That is `day` itself if it closes a bucket."""
    return last_day_of(day + timedelta(days=1), period, -1)


def periods_between(first: date, last: date, period: Period) -> list[date]:
    """The last day of each period that holds any day from `first` to `last`."""
    return [last_day_of(first, period, later) for later in range(periods_apart(first, last, period) + 1)]


def periods_apart(first: date, last: date, period: Period) -> int:
    return period_number(last, period) - period_number(first, period)


def period_name(day: date, period: Period) -> str:
    """Of the one that holds the day, for use within a sentence."""
    first = first_day_of(day, period)
    return {"day": str(day), "week": f"the week of {first.day} {first:%B %Y}", "month": f"{first:%B %Y}"}[period]


def during(period: Period) -> str:
    """On a day, but in a month."""
    return "on" if period == "day" else "in"


def named_span(days: Sequence[date], period: Period) -> str:
    names = [period_name(day, period) for day in days]
    if len(days) <= 2:
        return " and ".join(names)
    has_holes = periods_apart(days[0], days[-1], period) >= len(days)
    return f"{len(days)} {'of the ' * has_holes}{period}s from {names[0]} to {names[-1]}"


def window_start(last: date, rows: int, period: Period) -> date:
    """The first day of a window of that many days, weeks or months. It has 5 years of weeks or 10 of months at most."""
    return first_day_of(last, period, 1 - min(rows, _MOST_ROWS.get(period, rows)))


def period_of_dates(dates: Iterable[Iterable[date]]) -> Period:
    """From each customer's dates: "week" or "month" if they plainly have one in each, and else "day"."""
    distinct = [sorted(set(each)) for each in dates]
    for period in ("week", "month") if max(map(len, distinct), default=0) > 2 else ():
        steps = [periods_apart(*pair, period) for each in distinct for pair in pairwise(each)]
        if steps.count(1) >= _PLAINLY * len(steps) and steps.count(0) <= _STRAY * len(steps):
            return period
    return "day"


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

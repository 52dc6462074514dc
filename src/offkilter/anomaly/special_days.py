"""What the calendar says of each day: its weekday, holidays, and its place in the month."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

import numpy as np

from offkilter.anomaly.timeline import Timeline
from offkilter.buckets import days_between
from offkilter.config.ready import Calendar

HOLIDAY = "holiday"
_REACH = 7  # holidays this many days apart, or fewer, make one break, as Christmas and New Year do


@dataclass(frozen=True)
class Days:
    weekday: np.ndarray
    month: np.ndarray
    day_of_month: np.ndarray
    days_left: np.ndarray  # in the month
    closed: np.ndarray  # no data is due
    breaks: np.ndarray  # holidays, and the days that people take off with them
    # Holidays, and each way in which businesses count the turn of the month. A customer's history picks among them.
    occasions: dict[str, np.ndarray]

    @property
    def holiday(self) -> np.ndarray:
        return self.occasions[HOLIDAY]


def days_of(timeline: Timeline) -> Days:
    calendar, grid = timeline.pipeline.calendar, timeline.grid
    region = timeline.customer.holidays or calendar.holidays
    return _days(grid.first, grid.day(timeline.today), region, tuple(calendar.dates), tuple(calendar.closed))


@lru_cache(maxsize=512)
def _days(first: date, last: date, region: str | None, dates: tuple[date, ...], closed: tuple[str, ...]) -> Days:
    calendar = Calendar.model_validate({"holidays": region, "dates": dates, "closed": closed})
    listed = days_between(first, last)
    days = np.array(listed, "datetime64[D]")
    month = days.astype("datetime64[M]")
    opens, ends = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
    done, left = (days - opens).astype(int), (ends - days).astype(int) - 1
    work = np.is_busday(days)
    around = days_between(first - timedelta(days=_REACH), last + timedelta(days=_REACH))
    holiday, inner = np.array([calendar.is_holiday(day) for day in around]), slice(_REACH, -_REACH)
    breaks = _breaks(holiday, np.array([day.weekday() >= 5 for day in around]))[inner]
    occasions = {
        HOLIDAY: holiday[inner],
        **{f"last {count} days": left < count for count in (1, 2, 3, 5)},
        **{f"last {count} workdays": work & (np.busday_count(days, ends) <= count) for count in (1, 2, 3)},
        **{f"first {count} days": done < count for count in (1, 3)},
        "first workday": work & (np.busday_count(opens, days) == 0),
        "from the 28th": done >= 27,
        "the 15th": done == 14,
    }
    weekday = np.array([day.weekday() for day in listed])
    shut = np.array([calendar.is_closed(day) for day in listed])
    return Days(weekday, month.astype(int), done + 1, left, shut, breaks, occasions)


def _breaks(holiday: np.ndarray, weekend: np.ndarray) -> np.ndarray:
    """The runs of days off that hold a holiday. A lone working day between two days off is taken off too."""
    off = holiday | weekend
    for earlier, later in pairwise(np.flatnonzero(holiday)):
        off[earlier:later] |= later - earlier <= _REACH
    off[1:-1] |= off[:-2] & off[2:]
    run = np.cumsum(~off)
    return off & np.isin(run, run[holiday])

"""What the calendar says of each day: its weekday, holidays, and its place in the month."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

import numpy as np

from offkilter.buckets import Period, days_between, period_number, period_start
from offkilter.config.ready import Calendar

HOLIDAY = "holiday"
_BRIDGED = 7  # holidays this many days apart, or fewer, make one period, as Christmas and New Year do


@dataclass(frozen=True)
class CalendarDays:
    weekday: np.ndarray
    weekend: np.ndarray
    month: np.ndarray
    day_of_month: np.ndarray
    days_left: np.ndarray  # in the month
    closed: np.ndarray  # no data is due
    holiday_period: np.ndarray  # holidays, with their weekends and bridge days
    # Holidays, and each way in which businesses count the turn of the month. A customer's history picks among them.
    indicators: dict[str, np.ndarray]

    @property
    def holiday(self) -> np.ndarray:
        return self.indicators[HOLIDAY]


@lru_cache(maxsize=512)
def calendar_days(
    first: date,
    last: date,
    region: str | None,
    dates: tuple[date, ...],
    closed: tuple[str, ...],
    period: Period = "day",
) -> CalendarDays:
    calendar = Calendar.model_validate({"holidays": region, "dates": dates, "closed": closed})
    if period != "day":
        return _calendar_periods(first, last, period)
    listed = days_between(first, last)
    days = np.array(listed, "datetime64[D]")
    month = days.astype("datetime64[M]")
    opens, ends = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
    done, left = (days - opens).astype(int), (ends - days).astype(int) - 1
    work = np.is_busday(days)
    around = days_between(first - timedelta(days=_BRIDGED), last + timedelta(days=_BRIDGED))
    holiday, inner = np.array([calendar.is_holiday(day) for day in around]), slice(_BRIDGED, -_BRIDGED)
    around_holidays = _holiday_periods(holiday, ~np.is_busday(around))[inner]
    indicators = {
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
    return CalendarDays(weekday, ~work, month.astype(int), done + 1, left, shut, around_holidays, indicators)


def _calendar_periods(first: date, last: date, period: Period) -> CalendarDays:
    """A week or a month has no weekday, and is neither closed nor a holiday."""
    numbers = range(period_number(first, period), period_number(last, period) + 1)
    month = np.array([period_start(number, period) for number in numbers], "datetime64[M]").astype(int)
    zeros, none = np.zeros(len(month), int), np.zeros(len(month), bool)
    return CalendarDays(zeros, none, month, zeros, zeros, none, none, {HOLIDAY: none})


def _holiday_periods(holiday: np.ndarray, weekend: np.ndarray) -> np.ndarray:
    """The runs of days off that hold a holiday. A lone working day between two days off is a bridge day."""
    off = holiday | weekend
    for earlier, later in pairwise(np.flatnonzero(holiday)):
        off[earlier:later] |= later - earlier <= _BRIDGED
    off[1:-1] |= off[:-2] & off[2:]
    run = np.cumsum(~off)
    return off & np.isin(run, run[holiday])

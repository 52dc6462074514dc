"""What the calendar says of each row of a series: its weekday, holidays, and its place in the month."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

import numpy as np

from offkilter.buckets import Period, days_between, period_number, period_start
from offkilter.config.ready import Calendar
from offkilter.series.forecasting.matrices import WEEK

HOLIDAY = "holiday"
_BRIDGED = 7  # holidays this many days apart, or fewer, make one period, as Christmas and New Year do
_YEAR_ROWS = {"day": 365.25, "week": 365.25 / WEEK, "month": 12.0}


@dataclass(frozen=True, eq=False)
class CalendarDays:
    calendar: Calendar
    period: Period
    number: np.ndarray  # of each row's period
    weekday: np.ndarray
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

    @property
    def weekend(self) -> np.ndarray:
        return self.weekday >= 5

    @property
    def cycle(self) -> int:
        """Rows until the weekday repeats. Forecasts of the first so many rows are guesses."""
        return WEEK if self.period == "day" else 1

    @property
    def year(self) -> float:
        """In rows."""
        return _YEAR_ROWS[self.period]

    def weeks(self, count: float) -> int:
        """So many weeks in rows, and one at least."""
        return max(round(count * self.year / _YEAR_ROWS["week"]), 1)

    def between(self, first: int, last: int) -> "CalendarDays":
        """The same calendar for other periods, given by their numbers."""
        ends, calendar = (period_start(int(number), self.period) for number in (first, last)), self.calendar
        return calendar_days(*ends, calendar.holidays, tuple(calendar.dates), tuple(calendar.closed), self.period)


@lru_cache(maxsize=256)
def calendar_days(
    first: date,
    last: date,
    region: str | None,
    dates: tuple[date, ...],
    closed: tuple[str, ...],
    period: Period = "day",
) -> CalendarDays:
    calendar = Calendar.model_validate({"holidays": region, "dates": dates, "closed": closed})
    numbers = np.arange(period_number(first, period), period_number(last, period) + 1)
    listed = [period_start(number, period) for number in numbers.tolist()]
    days = np.array(listed, "datetime64[D]")
    month = days.astype("datetime64[M]")
    if period != "day":  # a week or a month has no weekday, and is neither closed nor a holiday
        zeros, none = np.zeros(len(days), int), np.zeros(len(days), bool)
        return CalendarDays(
            calendar, period, numbers, zeros, month.astype(int), zeros, zeros, none, none, {HOLIDAY: none}
        )
    opens, ends = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
    done, left = (days - opens).astype(int), (ends - days).astype(int) - 1
    work = np.is_busday(days)
    around = days_between(first - timedelta(days=_BRIDGED), last + timedelta(days=_BRIDGED))
    holiday, inner = np.array([calendar.is_holiday(day) for day in around]), slice(_BRIDGED, -_BRIDGED)
    days_off = _holiday_periods(holiday, ~np.is_busday(around))[inner]
    indicators = {
        HOLIDAY: holiday[inner],
        **{f"last {count} days": left < count for count in (1, 2, 3, 5)},
        **{f"last {count} workdays": work & (np.busday_count(days, ends) <= count) for count in (1, 2, 3)},
        **{f"first {count} days": done < count for count in (1, 3)},
        "first workday": work & (np.busday_count(opens, days) == 0),
        "from the 28th": done >= 27,
        "the 15th": done == 14,
    }
    shut = np.array([calendar.is_closed(day) for day in listed])
    return CalendarDays(
        calendar, period, numbers, numbers % WEEK, month.astype(int), done + 1, left, shut, days_off, indicators
    )


def _holiday_periods(holiday: np.ndarray, weekend: np.ndarray) -> np.ndarray:
    """The runs of days off that hold a holiday. A lone working day between two days off is a bridge day."""
    off = holiday | weekend
    for earlier, later in pairwise(np.flatnonzero(holiday)):
        off[earlier:later] |= later - earlier <= _BRIDGED
    off[1:-1] |= off[:-2] & off[2:]
    run = np.cumsum(~off)
    return off & np.isin(run, run[holiday])

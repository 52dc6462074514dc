"""What the calendar says of each day: its weekday, holidays, and its place in the month."""

from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from offkilter.anomaly.timeline import Timeline
from offkilter.buckets import days_between
from offkilter.pipeline.ready import Calendar

HOLIDAY = "holiday"


@dataclass(frozen=True)
class Days:
    weekday: np.ndarray
    month: np.ndarray
    day_of_month: np.ndarray
    days_left: np.ndarray  # in the month
    closed: np.ndarray  # no data is due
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
    occasions = {
        HOLIDAY: np.array([calendar.is_holiday(day) for day in listed]),
        **{f"last {count} days": left < count for count in (1, 2, 3, 5)},
        **{f"last {count} workdays": work & (np.busday_count(days, ends) <= count) for count in (1, 2, 3)},
        **{f"first {count} days": done < count for count in (1, 3)},
        "first workday": work & (np.busday_count(opens, days) == 0),
        "from the 28th": done >= 27,
        "the 15th": done == 14,
    }
    weekday = np.array([day.weekday() for day in listed])
    return Days(
        weekday, month.astype(int), done + 1, left, np.array([calendar.is_closed(d) for d in listed]), occasions
    )

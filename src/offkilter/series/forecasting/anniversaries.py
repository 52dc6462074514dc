"""The same time in other years: by date, by weekday of the month, and by distance from a named holiday."""

from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from offkilter.buckets import period_number, period_start
from offkilter.config.ready import public_holidays
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import WEEK

NONE = -1
_YEARS = {"day": 3, "week": 5, "month": 10}  # either way, which is as far as history is loaded
_AROUND = {
    "day": 4,
    "week": 0,
}  # rows either side of a holiday that move with it: enough for the weekend after a Thursday
_EPOCH = date(1970, 1, 1).toordinal() - 1  # the day number of numpy's 0


@dataclass(frozen=True)
class Anniversaries:
    """Matrices of period numbers, `years` by rows."""

    years: np.ndarray  # from the row's own, which is left out
    by_date: np.ndarray
    by_weekday: np.ndarray  # as in "the second Sunday of May"
    # By the holiday where one is near, and otherwise by date. NONE where only the other year had a holiday near.
    by_holiday: np.ndarray
    names: np.ndarray  # of each row that is near a holiday, such as "before Christmas Day"; else empty


@lru_cache(maxsize=64)
def anniversaries(days: CalendarDays) -> Anniversaries:
    years = np.setdiff1d(np.arange(-_YEARS[days.period], _YEARS[days.period] + 1), 0)
    unnamed = np.full(len(days.number), "", object)
    by_date = by_weekday = days.number + np.round(years * days.year).astype(int)[:, None]
    if days.period == "day":
        firsts = (days.month + 12 * years[:, None]).astype("datetime64[M]").astype("datetime64[D]").astype(int) + _EPOCH
        by_date = firsts + days.day_of_month - 1
        by_weekday = firsts + (days.weekday - firsts) % WEEK + (days.day_of_month - 1) // WEEK * WEEK
    first, last = (period_start(int(number), days.period).year for number in (by_date.min(), by_date.max()))
    region, around = days.period in _AROUND and days.calendar.holidays, _AROUND.get(days.period, 0)
    named = {
        day: name for year in range(first, last + 1) if region for day, name in public_holidays(region, year).items()
    }
    if not named:
        return Anniversaries(years, by_date, by_weekday, by_date, unnamed)
    numbers = np.array([period_number(day, days.period) for day in sorted(named)])
    names = [named[day] for day in sorted(named)]

    def nearest(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        place = np.searchsorted((numbers[1:] + numbers[:-1]) / 2, rows, "right")
        return place, rows - numbers[place]

    place, offset = nearest(days.number)
    near = np.abs(offset) <= around
    by_holiday = np.where(np.abs(nearest(by_date)[1]) <= around, NONE, by_date)
    for each in np.unique(place[near]):
        rows, namesakes = near & (place == each), numbers[[name == names[each] for name in names]]
        apart = np.abs(namesakes - (numbers[each] + years[:, None] * days.year))
        found = namesakes[apart.argmin(axis=1), None] + offset[rows]
        # A holiday that the other year lacks, such as a day in lieu, is like no day of that year.
        by_holiday[:, rows] = np.where(apart.min(axis=1, keepdims=True) < days.year / 4, found, NONE)
        unnamed[rows] = [("before ", "", "after ")[side + 1] + names[each] for side in np.sign(offset[rows])]
    return Anniversaries(years, by_date, by_weekday, by_holiday, unnamed)


def at(values: np.ndarray, first: int, numbers: np.ndarray) -> np.ndarray:
    """The rows of `values`, which start at the period `first`, for each of `numbers`. NaN where there is none."""
    rows = numbers - first
    padded = np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])
    return padded[np.where((rows >= 0) & (rows < len(values)), rows, -1)]

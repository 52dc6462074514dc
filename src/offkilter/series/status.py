"""Whether a customer can be judged on a day, and if not, why."""

from datetime import date

import numpy as np

from offkilter.buckets import (
    Period,
    during,
    first_day_of,
    last_closed,
    last_day_of,
    period_name,
    periods_apart,
    window_start,
)
from offkilter.plurals import counted
from offkilter.series.batch import SCORING_DAYS, Customer, SeriesBatch

_ACTIVE_DAYS = 6  # with events, before anything can be called usual
GONE_ROWS = {"day": 14, "week": 4, "month": 3}  # of silence, at least, before a customer has left
_GONE_PAUSES = 3  # and this many times its longest pause, so that a customer who orders monthly has not


def has_left(batch: SeriesBatch, customer: Customer, active: np.ndarray, day: date) -> str | None:
    """The reason, if it has. `active` has the ordinals of its days with events."""
    if customer.end_date and day > customer.end_date:
        return f"Its end date was {customer.end_date}."
    period = batch.pipeline.period
    ago, window = _recent(active, day, period), _window(day, period)
    if not len(ago):
        old = periods_apart(customer.first_day, day, period) >= window
        return f"No events in the last {window} {period}s." if old else None
    if len(ago) < _ACTIVE_DAYS or ago[-1] <= GONE_ROWS[period]:
        return None
    last = last_day_of(day, period, -int(ago[-1]))
    silent = ago[-1] - sum(last < gap <= day for gap in batch.gaps)
    has_gone = silent > max(GONE_ROWS[period], _GONE_PAUSES * -np.diff(ago).min())
    return f"No events since {period_name(last, period)}." if has_gone else None


def too_new(batch: SeriesBatch, customer: Customer, active: np.ndarray, through: date) -> str | None:
    """The reason, if the days up to `through` are too few to train on."""
    period, needed = batch.pipeline.period, batch.pipeline.min_rows
    through = last_closed(through, period)
    age = periods_apart(customer.first_day, through, period) + 1
    if age < needed:
        return f"It has {counted(age, period)} of history, and needs {needed}."
    seen, wanted = len(_recent(active, through, period)), min(_ACTIVE_DAYS, needed)
    if seen < wanted:
        events = f"{during(period)} {counted(seen, period)}"
        return f"It has events {events} of the last {min(age, _window(through, period))}, and needs {wanted}."
    return None


def _window(day: date, period: Period) -> int:
    return periods_apart(window_start(day, SCORING_DAYS, period), day, period) + 1


def _recent(active: np.ndarray, day: date, period: Period) -> np.ndarray:
    """How many days, weeks or months ago each of the recent ones with events was."""
    # Scoring reads one further back than this, so that the one before it can be asked about too.
    first = first_day_of(window_start(day, SCORING_DAYS, period), period, 1)
    recent = active[(active <= day.toordinal()) & (active >= first.toordinal())]
    if period == "day":
        return day.toordinal() - recent
    return np.array([periods_apart(date.fromordinal(each), day, period) for each in recent], int)

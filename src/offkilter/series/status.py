"""Whether a customer can be judged on a day, and if not, why."""

from datetime import date, timedelta

import numpy as np

from offkilter.plurals import counted
from offkilter.series.batch import SCORING_DAYS, Customer, SeriesBatch

_ACTIVE_DAYS = 6  # with events, before anything can be called usual
GONE_DAYS = 14  # of silence, at least, before a customer has left
_GONE_PAUSES = 3  # and this many times its longest pause, so that a customer who orders monthly has not


def has_left(batch: SeriesBatch, customer: Customer, active: np.ndarray, day: date) -> str | None:
    """The reason, if it has. `active` has the ordinals of its days with events."""
    if customer.end_date and day > customer.end_date:
        return f"Its end date was {customer.end_date}."
    active = _recent(active, day)
    if not len(active):
        old = (day - customer.first_day).days >= SCORING_DAYS
        return f"No events in the last {SCORING_DAYS} days." if old else None
    last = date.fromordinal(active[-1])
    if len(active) < _ACTIVE_DAYS or (day - last).days <= GONE_DAYS:
        return None
    silent = (day - last).days - sum(last < gap <= day for gap in batch.gaps)
    return f"No events since {last}." if silent > max(GONE_DAYS, _GONE_PAUSES * np.diff(active).max()) else None


def too_new(batch: SeriesBatch, customer: Customer, active: np.ndarray, through: date) -> str | None:
    """The reason, if the days up to `through` are too few to train on."""
    needed = max(-(-batch.pipeline.model.min_history // timedelta(days=1)), 1)
    age = (through - customer.first_day).days + 1
    if age < needed:
        return f"It has {counted(age, 'day')} of history, and needs {needed}."
    seen, wanted = len(_recent(active, through)), min(_ACTIVE_DAYS, needed)
    if seen < wanted:
        return f"It has events on {counted(seen, 'day')} of the last {min(age, SCORING_DAYS)}, and needs {wanted}."
    return None


def _recent(active: np.ndarray, day: date) -> np.ndarray:
    # Scoring reads one day further back than this, so that the day before it can be asked about too.
    return active[(active <= day.toordinal()) & (active > day.toordinal() - SCORING_DAYS + 1)]

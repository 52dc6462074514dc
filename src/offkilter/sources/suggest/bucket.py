"""The size of a bucket, and whether the data is long enough to be scored."""

from collections.abc import Sequence

import numpy as np

from offkilter.buckets import period_of_dates
from offkilter.sources.parsing.dates import DAY, HOUR, MINUTE
from offkilter.sources.suggest.metrics import SampleSeries
from offkilter.sources.suggest.sample import ColumnSample

_BUSY_HOURS = 3  # a day
_MINUTES = (5, 6, 10, 12, 15, 20, 30)  # all that `every` accepts under an hour
_MOST_BUCKETS = 300_000  # a day, over all customers: about 1,000 of them at five minutes
_UNEVEN = 0.01  # the share of a sum's buckets that may hold a reading too many
_TICKS = 5  # a meter's smallest steps in its usual bucket. With fewer, rounding hides the use.


def bucket_of(series: SampleSeries, *, meters: bool) -> str:
    """An hour at the least."""
    dates = (series.wall // DAY).astype("datetime64[D]")
    period = period_of_dates(each.tolist() for each in np.split(dates, np.flatnonzero(np.diff(series.customer)) + 1))
    if period != "day" or not (series.wall % DAY).any():
        return {"day": "1d", "week": "1w", "month": "1mo"}[period]
    apart = series.steps(series.wall)
    if rhythm := series.rhythm or (meters and apart.any() and np.median(apart[apart > 0])):
        return next((f"{hours}h" for hours in (1, 2, 3, 4, 6, 8, 12) if rhythm <= 1.1 * hours * HOUR), "1d")
    # Hours are worth watching only if the usual customer is active in a good share of them.
    hours = series.wall // HOUR
    starts_an_hour = (np.diff(hours, prepend=-1) != 0) | (np.diff(series.customer, prepend=-1) != 0)
    active = np.bincount(series.customer[starts_an_hour])
    covered = min(np.ptp(hours) + 1, 24 * len(np.unique(hours // 24)))
    return "1h" if np.median(active[active > 0]) >= covered * _BUSY_HOURS / 24 else "1d"


def short_bucket(
    series: SampleSeries, customers: float, totals: Sequence[ColumnSample], *, sums: bool
) -> tuple[str | None, list[str]]:
    """One under an hour, so that a spike of minutes is seen, if the readings allow it. And notes on the choice."""
    if not series.rhythm:
        return None, []
    spacing, notes = series.rhythm, list[str]()
    for minutes in (each for each in _MINUTES if spacing <= 1.1 * each * MINUTE):
        if obstacle := _obstacle(series, spacing, minutes * MINUTE, customers, totals, sums):
            notes = notes or [f"The bucket is longer than {minutes}min because {obstacle}."]
            continue
        if any(each > 1.5 * minutes * MINUTE for each in series.spacings):
            notes.append(
                f"Some customers are read less often than every {minutes}min, so many of their buckets are empty."
            )
        return f"{minutes}min", notes
    return None, notes


def _obstacle(
    series: SampleSeries, spacing: float, bucket: int, customers: float, totals: Sequence[ColumnSample], sums: bool
) -> str | None:
    if customers * DAY / bucket > _MOST_BUCKETS:
        return f"that would cost a lot for about {customers:,.0f} customers"
    if any(_is_coarse(series.steps(each.numbers[series.rows]), bucket / spacing) for each in totals):
        return "the meters count in steps that are too coarse for that"
    if sums and _is_uneven(series, bucket):
        return "sums would vary with the number of readings that fall in each"
    return None


def _is_coarse(steps: np.ndarray, readings: float) -> bool:
    steps = steps[steps >= 0]
    return not steps.any() or bool(np.median(steps) * readings < _TICKS * steps[steps > 0].min())


def _is_uneven(series: SampleSeries, bucket: int) -> bool:
    """Readings come early and late, or their spacing does not divide the bucket."""
    is_new = np.diff(series.customer, prepend=-1) != 0
    wall = series.wall[is_new | (np.diff(series.wall, prepend=0) != 0)]
    counts = np.diff(np.flatnonzero(np.diff(wall // bucket, prepend=-1, append=-1)))
    usual, fitting = np.bincount(counts).argmax(), bucket / (series.rhythm or bucket)
    return bool(np.mean(counts > usual) > _UNEVEN or abs(fitting - round(fitting)) > 0.05)

"""Which values of the dimensions account for a change."""

from dataclasses import dataclass

import numpy as np

from offkilter.anomaly.batch import USUAL_DAYS
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.timeline import DimensionRows
from offkilter.series.forecasting.matrices import ratio

# A customer's main country has most of any excess, and explains none of it. A value drives a change only if its share
# of the change is well above its usual share: by this much, and by this part of what was left to take.
_LEAD, _RELATIVE_LEAD = 0.1, 0.25
_CHANCE = 3.5  # deviations by which a value's number of events must differ, where the change is one of number
_LEAST_VARIANCE = 0.25  # of that number, so that one event of a rare value is not enough
MOST_DRIVERS = 3


@dataclass(frozen=True)
class Driver:
    dimension: str
    value: str | None
    share: float
    new: bool = False


def usual_buckets(history: CustomerHistory, before: int) -> np.ndarray:
    """Marks the buckets of the ordinary days that lead up to the bucket `before`."""
    day, first = history.timeline.grid.day_row, max([history.timeline.today - USUAL_DAYS, *history.level_shifts])
    return (day < day[before]) & (day >= first) & ~history.hidden[day]


def find_drivers(
    history: CustomerHistory, metric: str, buckets: np.ndarray, figures: Figures, by_number: bool
) -> list[Driver]:
    """The strongest first. `by_number` says that the number of events changed, rather than their size."""
    timeline, usual, leads = history.timeline, usual_buckets(history, buckets[0]), []
    for column in timeline.pipeline.breakdown_columns:
        rows = timeline.breakdown(column, USUAL_DAYS + 1)
        periods = np.isin(rows.bucket, buckets), usual[rows.bucket]
        if periods[0].any() and periods[1].any():
            amounts = timeline.index.amounts(metric, rows)
            leads += _leads(rows, amounts, periods, figures, timeline.pipeline.metrics[metric].adds_up, by_number)
    drivers: list[Driver] = []
    for _, driver in sorted(leads, key=lambda lead: -lead[0]):
        if not drivers or driver.share <= drivers[-1].share:
            drivers.append(driver)
    return drivers[:MOST_DRIVERS]


def _leads(
    rows: DimensionRows, amounts: np.ndarray, periods: tuple, figures: Figures, adds_up: bool, by_number: bool
) -> list[tuple[float, Driver]]:
    """`periods` marks the rows of the change, and the usual ones."""

    def by_value(weights: np.ndarray) -> list[np.ndarray]:
        known = np.where(np.isfinite(amounts), weights, 0)
        return [np.bincount(rows.value, np.where(period, known, 0), len(rows.names)) for period in periods]

    events, usual_events = by_value(rows.events)
    event_share = ratio(usual_events, usual_events.sum())
    if adds_up:
        now, before = by_value(amounts)
        usual_share = ratio(np.abs(before), np.abs(before).sum())
        # A count of distinct things is not the sum of its parts, so the parts are held to the whole's ratio.
        whole = now.sum() / figures.actual if figures.actual else 1
        excess = now - figures.expected * whole * (before / before.sum() if before.sum() else usual_share)
    else:
        now, before = by_value(amounts * rows.events)
        mean = before.sum() / (usual_events.sum() or 1)
        usual_share = event_share
        excess = now - events * figures.expected - events.sum() * event_share * (ratio(before, usual_events) - mean)
    if not excess.sum() * (figures.actual - figures.expected) > 0:
        return []
    share = np.minimum(excess / excess.sum(), 1)
    lead = share - usual_share
    stands_out = (lead >= _LEAD) & (lead >= _RELATIVE_LEAD * (1 - usual_share))
    if by_number:
        doubt = 1 + events.sum() / (usual_events.sum() or 1)  # the usual shares come from a sample too
        sd = np.sqrt(events.sum() * event_share * (1 - event_share) * doubt + _LEAST_VARIANCE)
        stands_out &= np.abs(events - events.sum() * event_share) >= _CHANCE * sd
    seen = np.bincount(rows.value, rows.bucket < rows.bucket[periods[0]].min(), len(rows.names)) > 0
    return [
        (float(lead[place]), Driver(rows.dimension, rows.names[place], round(float(share[place]), 3), not seen[place]))
        for place in np.flatnonzero(stands_out)
    ]

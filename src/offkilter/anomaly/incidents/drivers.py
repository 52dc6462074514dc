"""Which values of the dimensions account for a change."""

from dataclasses import dataclass

import numpy as np

from offkilter.anomaly.case import Case
from offkilter.anomaly.incidents.window import Figures
from offkilter.anomaly.mix import MIX_DAYS
from offkilter.anomaly.timeline import Split, ratio

# A customer's main country has most of any excess, and explains none of it. A value drives a change only if its share
# of the change is well above its usual share: by this much, and by this part of what was left to take.
_LEAD, _RELATIVE_LEAD = 0.1, 0.25
_CHANCE = 3.5  # deviations by which a value's number of events must differ, where the change is one of number
MOST_DRIVERS = 3


@dataclass(frozen=True)
class Driver:
    dimension: str
    value: str | None
    share: float
    new: bool = False


def usual_buckets(case: Case, before: int) -> np.ndarray:
    """Marks the buckets of the ordinary days that lead up to the bucket `before`."""
    day = case.grid.cell // case.grid.shape[1]
    return (day < day[before]) & (day >= max([case.timeline.today - MIX_DAYS, *case.changes])) & ~case.hidden[day]


def find_drivers(case: Case, metric: str, buckets: np.ndarray, figures: Figures, by_number: bool) -> list[Driver]:
    """The strongest first. `by_number` says that the number of events changed, rather than their size."""
    usual, inside = usual_buckets(case, buckets[0]), np.zeros(len(case.grid.start), bool)
    inside[buckets] = True
    leads = []
    for column in case.timeline.pipeline.breakdown_columns:
        split = case.timeline.split(column, MIX_DAYS + 1)
        leads += _leads(case, column, split, metric, (inside[split.bucket], usual[split.bucket]), figures, by_number)
    drivers: list[Driver] = []
    for _, driver in sorted(leads, key=lambda lead: -lead[0]):
        if not drivers or driver.share <= drivers[-1].share:
            drivers.append(driver)
    return drivers[:MOST_DRIVERS]


def _leads(
    case: Case,
    column: str,
    split: Split,
    metric: str,
    periods: tuple[np.ndarray, np.ndarray],
    figures: Figures,
    by_number: bool,
) -> list[tuple[float, Driver]]:
    pipeline = case.timeline.pipeline
    if not periods[0].any() or not periods[1].any():
        return []
    amounts = case.timeline.ledger.amounts(metric)[split.source]
    known = np.isfinite(amounts)

    def by_value(weights: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(split.value, np.where(rows & known, weights, 0), len(split.names)) for rows in periods]

    events, usual_events = by_value(split.events)
    event_share = ratio(usual_events, usual_events.sum())
    if pipeline.metrics[metric].shape in {"count", "sum"}:
        now, before = by_value(amounts)
        usual_share = ratio(np.abs(before), np.abs(before).sum())
        # A count of distinct things is not the sum of its parts, so the parts are held to the whole's ratio.
        whole = now.sum() / figures.actual if figures.actual else 1
        excess = now - figures.expected * whole * (before / before.sum() if before.sum() else usual_share)
    else:
        now, before = by_value(amounts * split.events)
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
        chance = np.sqrt(events.sum() * event_share * (1 - event_share) * doubt + 0.25)
        stands_out &= np.abs(events - events.sum() * event_share) >= _CHANCE * chance
    seen = np.bincount(split.value, split.bucket < split.bucket[periods[0]].min(), len(split.names)) > 0
    return [
        (float(lead[place]), Driver(column, split.names[place], round(float(share[place]), 3), not seen[place]))
        for place in np.flatnonzero(stands_out)
    ]

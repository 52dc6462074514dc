"""A customer's part in an event that its fleet, or its owner's group, shares."""

from collections.abc import Sequence

from offkilter.anomaly.detectors.interface import Description
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.figures import figures_today, is_silent
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.incidents.continuation import direction, dismissed, is_dead, is_open
from offkilter.anomaly.incidents.selection import incident_row
from offkilter.anomaly.significance.common_factor import SharedEvent
from offkilter.series.batch import Row

_JOINS = 0.5  # deviations the same way, from which a customer takes part


def as_member(
    customer: CustomerForecasts, events: Sequence[SharedEvent], own: Row | None, surprise: float
) -> Row | None:
    """Its row for the day: `own`, unless it takes part in one of the day's `events`."""
    timeline, episodes = customer.timeline, customer.history.memory.episodes
    for event in () if own and is_dead(own) else events:
        if event.owner not in (None, timeline.customer.owner):
            continue
        if not (description := _described(customer, event)):
            continue
        row = incident_row(customer, description, "", surprise) | {"parent": event.key}
        if own:
            # An incident of another sort, or at other hours, is its own affair.
            if direction(own) != event.sign or own["end"] <= row["start"] or own["start"] >= row["end"]:
                continue
            keeps_its_words = own["metric"] == event.metric and own["kind"] != "drift"
            return own | {"parent": event.key} if keeps_its_words else row | {"id": own["id"]}
        if not dismissed(row, episodes):
            alike = (each for each in episodes if each.rows[-1]["parent"] and direction(each.rows[-1]) == event.sign)
            going_on = (each.rows[0]["id"] for each in alike if is_open(each, customer, drifting=False))
            return row | {"id": next(going_on, row["id"])}
    return own


def _described(customer: CustomerForecasts, event: SharedEvent) -> Description | None:
    timeline, value = customer.timeline, customer.value_of(event.metric)
    slots = event.slots(value.scan.noise.slots)
    if value.channel.demand_size or value.excess_today(event.sign, *slots)[0] < _JOINS:
        return None
    seen, buckets = figures_today(timeline, value, slots), timeline.buckets_today(slots)
    if event.sign * (seen.actual - seen.expected) <= timeline.pipeline.metrics[event.metric].min_effect:
        return None
    kind = "silence" if is_silent(timeline, value, slots) else "spike" if event.sign > 0 else "drop"
    text = f"{wording.compared(timeline.pipeline, event.metric, seen, len(buckets))}."
    return Description(event.metric, kind, buckets, seen, text)

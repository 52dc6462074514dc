"""From a day's detections to at most one incident, which may go on from the days before."""

import json
from datetime import UTC, date, datetime

import numpy as np

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors.interface import Description, Detection, Detector
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.figures import Figures, figures
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.history.memory import Episode
from offkilter.anomaly.incidents.continuation import StillOff, continues, direction, is_open, supports
from offkilter.hashing import digest
from offkilter.series.batch import Row
from offkilter.series.forecasting.matrices import WEEK

_GOES_ON = 1.0  # an open incident goes on with this much less surprise: ten times likelier by chance
_LEAST_SURPRISE = 1.4  # but, however wide the budget, not with what one day in 25 shows
_LEAST_COUNTED = 5  # more or fewer than expected. Two flights at a new hour are rare, and not worth a morning.
_LEAST_DEMAND = 3  # times its usual size, from which an intermittent order is a large one


def incident_id(customer: str | None, day: date, *more: object) -> str:
    """From the content, so that a re-run gives the same."""
    return f"{day:%Y%m%d}-{digest([customer, day, *more])[:10]}"


def least_surprise(pipeline: AnomalyPipeline) -> float:
    """Of a detection that can be any part of an incident."""
    return max(pipeline.alert_threshold - _GOES_ON, min(pipeline.alert_threshold, _LEAST_SURPRISE))


def find_incident(customer: CustomerForecasts, detections: dict[Detection, Detector]) -> Row | None:
    memory, pipeline = customer.history.memory, customer.timeline.pipeline
    ranked, threshold = sorted(detections, key=lambda each: -each.surprise), pipeline.alert_threshold
    drifts = _drifts_behind(ranked, threshold)
    # Several can be open, since another event may take a day from one that lasts.
    latest_first = sorted(memory.episodes, key=lambda episode: episode.days[-1], reverse=True)
    episodes = [episode for episode in latest_first if is_open(episode, customer, drifting=bool(drifts))]
    passed = [
        each
        for each in ranked
        if each.surprise >= threshold or each in drifts or any(supports(each, episode) for episode in episodes)
    ]
    while passed:
        strongest = {detections[each]: each for each in reversed(passed)}.values()
        nominees = (each.nominee(passed, bool(episodes) and episodes[0].sudden) for each in strongest)
        *_, lead = min(nominees, key=lambda nominee: nominee[:2])
        description = detections[lead].describe(customer, lead)
        if description and _matters(customer, description, lead.sign):
            row = incident_row(
                customer, description, _other_metrics(customer, description, lead, passed), passed[0].surprise
            )
            going_on = (each.rows[0]["id"] for each in episodes if _is_part(pipeline, row, each, passed))
            return row | {"id": next(going_on, row["id"])}
        alike = detections[lead], lead.subject, lead.sign
        passed = [each for each in passed if (detections[each], each.subject, each.sign) != alike]
    return None


def _drifts_behind(ranked: list[Detection], threshold: float) -> list[Detection]:
    """Drifts that pass the threshold, and weaker ones that led up to a long window of the day that only just does."""
    top = ranked[0]
    if top.metric is None or top.surprise < threshold:
        return []
    mild = top.surprise < threshold + _GOES_ON and top.gradual
    drifts = [each for each in ranked if each.drift_days and each.sign == top.sign]
    return [each for each in drifts if each.surprise >= threshold or (mild and each.drift_days >= WEEK)]


def _matters(customer: CustomerForecasts, description: Description, sign: int) -> bool:
    """Whether a rise or a fall shows in the metric's own figures, and is large enough."""
    value = customer.value_of(description.metric)
    effect = sign * (description.figures.actual - description.figures.expected)
    least = [customer.timeline.pipeline.metrics[description.metric].min_effect]
    least.append((_LEAST_DEMAND - 1) * value.channel.demand_size)
    if value.series.integer and description.kind != "silence":
        past = ~customer.history.hidden & value.series.weights.all(axis=1)
        never_varies = len(np.unique(value.series.values[past].sum(axis=1))) == 1
        least.append(0 if never_varies else _LEAST_COUNTED)
    return not sign or (effect > 0 and effect >= max(least))


def _other_metrics(customer: CustomerForecasts, told: Description, lead: Detection, passed: list[Detection]) -> str:
    """Sentences on the other metrics that are unusual too, over the same time."""
    timeline, text = customer.timeline, ""
    signs = {each.metric: each.sign for each in reversed(passed) if each.sign}
    for metric, spec in timeline.pipeline.metrics.items():
        if metric not in signs or (metric == told.metric and lead.sign):
            continue
        value = customer.value_of(metric)
        seen = figures(timeline, value, told.buckets, drift=bool(lead.drift_days))
        seen = Figures(seen.actual, value.channel.demand_size or seen.expected)
        if signs[metric] * (seen.actual - seen.expected) > spec.min_effect:
            text += f" Also, {wording.compared(timeline.pipeline, metric, seen, len(told.buckets))}."
    return text


def incident_row(customer: CustomerForecasts, description: Description, more: str, surprise: float) -> Row:
    timeline, grid, buckets = customer.timeline, customer.timeline.grid, description.buckets
    start, end = (datetime.fromtimestamp(at, UTC) for at in (grid.start[buckets[0]], grid.end[buckets[-1]]))
    drivers = [{"dimension": each.dimension, "value": each.value, "share": each.share} for each in description.drivers]
    when = wording.when(start, end, timeline.customer.timezone)
    if grid.period != "day":
        when = wording.periods(timeline.last, timeline.today + 1 - buckets[0], grid.period)
    return {
        "id": incident_id(timeline.customer.id, timeline.last),
        "parent": None,
        "customer": timeline.customer.id,
        "day": timeline.last,
        "start": start,
        "end": end,
        "metric": description.metric,
        "kind": description.kind,
        "actual": description.figures.actual,
        "expected": description.figures.expected,
        "surprise": surprise,
        "description": f"{when}: {description.text}{more}",
        "drivers": json.dumps(drivers, ensure_ascii=False),
    }


def _is_part(pipeline: AnomalyPipeline, row: Row, episode: Episode, passed: list[Detection]) -> bool:
    if row["surprise"] < pipeline.alert_threshold:  # such evidence has passed only as part of an open incident
        return any(supports(each, episode) for each in passed)
    same_way = [each for each in passed if each.sign in map(direction, episode.rows)]
    off = StillOff({each.metric for each in same_way}, {value for each in same_way for value in each.values})
    return bool(same_way) and continues(pipeline, row, episode.rows, off)

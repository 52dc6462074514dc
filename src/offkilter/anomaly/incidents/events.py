"""From a finding to what an analyst is told: its kind, its time, its figures and its drivers."""

from dataclasses import dataclass, replace

import numpy as np

from offkilter.anomaly.checks import RANGE_DEVIATIONS
from offkilter.anomaly.incidents import wording
from offkilter.anomaly.incidents.drivers import MOST_DRIVERS, Driver, find_drivers, usual_buckets
from offkilter.anomaly.incidents.window import Figures, buckets_of, figures, figures_today, locate
from offkilter.anomaly.inspection import Finding, Inspection, MixFinding, Observed, PriceFinding, SeriesFinding

_LEAST_MOVED = 8  # events. Fewer, of a known value, may be one basket.
_LEAST_COUNTED = 5  # more or fewer than expected. Two flights at a new hour are rare, and not worth a morning.
_LEAST_LUMPS = 3  # times its usual size, from which an occasional order is a large one
_NOVEL_BASKETS = 0.1  # usual share of new values, from which an occasional order may hold nothing else
_QUIET_HOURS = 0.3  # of a customer's mean rate, below which it is off hours


@dataclass(frozen=True)
class Event:
    metric: str
    kind: str
    buckets: np.ndarray
    figures: Figures
    text: str
    drivers: list[Driver]


def event_of(inspection: Inspection, finding: Finding) -> Event | None:
    """None if the change is too small to matter, or does not show in the metric's own figures."""
    if isinstance(finding, MixFinding):
        return _mix_event(inspection, finding)
    event = (
        _price_event(inspection, finding) if isinstance(finding, PriceFinding) else _series_event(inspection, finding)
    )
    if event is None:
        return None
    effect = finding.sign * (event.figures.actual - event.figures.expected)
    return event if effect > 0 and effect >= _least_effect(inspection, event) else None


def _least_effect(inspection: Inspection, event: Event) -> float:
    value = inspection.value_of(event.metric)
    least = [inspection.case.timeline.pipeline.metrics[event.metric].min_effect]
    least.append((_LEAST_LUMPS - 1) * value.channel.lump)
    if value.series.whole and event.kind != "silence":
        past = ~inspection.case.hidden & value.series.weights.all(axis=1)
        never_varies = len(np.unique(value.series.values[past].sum(axis=1))) == 1
        least.append(0 if never_varies else _LEAST_COUNTED)
    return max(least)


def _mix_event(inspection: Inspection, finding: MixFinding) -> Event | None:
    timeline, shift, split = inspection.case.timeline, finding.shift, finding.split
    metrics = timeline.pipeline.metrics
    counter = next((name for name, metric in metrics.items() if metric.counts_rows), None)
    moved, buckets = Figures(shift.events, shift.usual * shift.total), buckets_of(timeline, shift.slots)
    least = max(metrics[counter].min_effect if counter else 0, 1 if shift.value is None else _LEAST_MOVED)
    if not shift.total or abs(moved.actual - moved.expected) < least:
        return None
    # An occasional order is one basket, whose mix says little. Only new values where they are rare do.
    occasional = all(each.channel.lump for each in inspection.observed)
    if occasional and (shift.value is not None or shift.usual >= _NOVEL_BASKETS):
        return None
    events = np.bincount(split.value[shift.rows], split.events[shift.rows], len(split.names))
    if shift.value is not None:
        drivers = [Driver(finding.dimension, split.names[shift.value], 1.0)]
    else:
        largest = np.argsort(-events, kind="stable")[: min(MOST_DRIVERS, np.count_nonzero(events))]
        drivers = [
            Driver(finding.dimension, split.names[at], round(float(events[at] / shift.events), 3)) for at in largest
        ]
    if not drivers:
        return None
    text = wording.mixed(drivers, shift, counter or "events", int(np.count_nonzero(events)))
    return Event(counter or next(iter(metrics)), "mix", buckets, moved, f"{text}.", drivers)


def _price_event(inspection: Inspection, finding: PriceFinding) -> Event | None:
    case, split, timeline = inspection.case, finding.split, inspection.case.timeline
    buckets, amounts = (
        buckets_of(timeline, (0, case.grid.shape[1])),
        timeline.ledger.amounts(finding.metric)[split.source],
    )
    theirs = (split.value == finding.value) & np.isfinite(amounts)
    now, before = theirs & (split.bucket >= buckets[0]), theirs & usual_buckets(case, buckets[0])[split.bucket]
    if not now.any() or not before.any():
        return None
    events = float(split.events[now].sum())
    part = Figures(float(amounts[now].sum()), float(events * amounts[before].sum() / split.events[before].sum()))
    total = float(np.nansum(timeline.readings[finding.metric].value[buckets]))
    driver = Driver(finding.dimension, split.names[finding.value], 1.0)
    text = f"for {wording.named(driver)}, {wording.sizes(finding.metric, part, events)}."
    text += f" In all, {finding.metric} totalled {wording.number(total)}."
    return Event(finding.metric, "amount", buckets, Figures(total, total - part.actual + part.expected), text, [driver])


def _series_event(inspection: Inspection, finding: SeriesFinding) -> Event | None:
    case, observed = inspection.case, finding.observed
    timeline, pipeline, metric = case.timeline, case.timeline.pipeline, observed.channel.metric
    value, shape, aspect = inspection.value_of(metric), pipeline.metrics[metric].shape, observed.channel.aspect
    if not observed.series.weights[-1].any():
        return None
    if finding.check.days:
        buckets = np.arange(case.grid.offsets[max(timeline.today - finding.check.days + 1, 0)], len(case.grid.start))
        kind, buckets = "drift", buckets[timeline.delivered[buckets]]
        seen, own = (figures(timeline, each, buckets, each.outlook.anchor) for each in (value, observed))
    else:
        slots = locate(observed, finding.sign)
        kind, buckets = _kind(inspection, observed, finding.sign, slots), buckets_of(timeline, slots)
        seen, own = (figures_today(timeline, each, slots) for each in (value, observed))
    text, readings = wording.compared(pipeline, metric, seen, len(buckets)), timeline.readings[metric]
    if observed.channel.lump:
        seen = Figures(seen.actual, observed.channel.lump)
        text = f"{wording.compared(pipeline, metric, seen, len(buckets))} on a day that has any"
    elif aspect == "events":
        text = f"{wording.compared(pipeline, None, own, len(buckets))}; {text}"
    elif shape == "sum" and (kind == "amount" or aspect == "size"):
        usual = usual_buckets(case, buckets[0])
        events, usual_events = np.nansum(readings.events[buckets]), np.nansum(readings.events[usual])
        if events and usual_events:
            seen = replace(seen, expected=float(events * np.nansum(readings.value[usual]) / usual_events))
            text = wording.sizes(metric, seen, events)
    drivers = find_drivers(case, metric, buckets, seen, by_number=shape == "count" or aspect == "events")
    columns = pipeline.breakdown_columns if np.nansum(readings.events[buckets]) >= 2 else []
    return Event(metric, kind, buckets, seen, f"{text}.{wording.cause(drivers, columns, seen)}", drivers)


def _kind(inspection: Inspection, observed: Observed, sign: int, slots: tuple[int, int]) -> str:
    channel, inside, plain = observed.channel, slice(*slots), "spike" if sign > 0 else "drop"
    if channel.lump:
        return "amount" if inspection.case.timeline.pipeline.metrics[channel.metric].shape == "sum" else plain
    if channel.aspect == "size":
        return "amount" if inspection.value_of(channel.metric).channel.parted else plain
    if channel.parted:
        start, end = np.array(slots[:1]), np.array(slots[1:])
        counters = (each for each in inspection.observed if inspection.counts_events(each))
        events = inspection.case.timeline.readings[channel.metric].events[buckets_of(inspection.case.timeline, slots)]
        if np.nansum(events) and all(each.deviations(sign, start, end)[0] < RANGE_DEVIATIONS for each in counters):
            return "amount"
    if channel.flow and sign < 0 and not observed.series.values[-1, inside].any():
        return "silence"
    usual = observed.series.without(inspection.case.hidden).mean
    if channel.flow and sign > 0 and observed.outlook.expected[-1, inside].mean() < _QUIET_HOURS * usual:
        return "off_hours"
    return plain


def other_metrics(inspection: Inspection, event: Event, passed: list[Finding]) -> str:
    """Sentences on the other metrics that are unusual too, over the same time."""
    timeline, sentences = inspection.case.timeline, []
    moved = {each.observed.channel.metric: each.sign for each in reversed(passed) if isinstance(each, SeriesFinding)}
    for metric, spec in timeline.pipeline.metrics.items():
        if metric not in moved or (metric == event.metric and event.kind != "mix"):
            continue
        value = inspection.value_of(metric)
        outlook = value.outlook
        seen = figures(timeline, value, event.buckets, outlook.anchor if event.kind == "drift" else outlook.expected)
        seen = Figures(seen.actual, value.channel.lump) if value.channel.lump else seen
        if moved[metric] * (seen.actual - seen.expected) > spec.min_effect:
            sentences.append(f" Also, {wording.compared(timeline.pipeline, metric, seen, len(event.buckets))}.")
    return "".join(sentences)

"""From a day's findings to at most one incident, which may go on from the days before."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import numpy as np

from offkilter.anomaly import wording
from offkilter.anomaly.baseline import WEEK
from offkilter.anomaly.calibration import alert_surprise
from offkilter.anomaly.checks import RANGE_DEVIATIONS
from offkilter.anomaly.drivers import MOST_DRIVERS, Driver, find_drivers, usual_buckets
from offkilter.anomaly.inspection import Finding, Inspection, MixFinding, Observed, SeriesFinding
from offkilter.anomaly.memory import Episode, Row, direction
from offkilter.anomaly.stretch import Figures, buckets_of, figures, figures_today, locate
from offkilter.pipeline.base import digest

_GOES_ON = 1.0  # an open incident goes on with evidence this much weaker in surprise: ten times likelier by chance
_QUIET_HOURS = 0.3  # of a customer's mean rate, below which it is off hours
_QUIET_DAY = 0.5  # of its mean day, below which a day is too quiet to show that an incident has ended
_GAIN_FIRST = 1.25  # when one value takes another's share, the one that gained is the news


@dataclass(frozen=True)
class Event:
    metric: str
    kind: str
    buckets: np.ndarray
    figures: Figures
    text: str
    drivers: list[Driver]


def incident_id(customer: str | None, day: date, *more: object) -> str:
    """From the content, so that a re-run gives the same."""
    return f"{day:%Y%m%d}-{digest([customer, day, *more])[:10]}"


def find_incident(inspection: Inspection) -> Row | None:
    case = inspection.case
    pipeline, bar = case.timeline.pipeline, alert_surprise(case.timeline.pipeline.alerts.per_customer_month)
    episode = _open_episode(inspection)
    if case.memory.muted or inspection.surprise < bar - (_GOES_ON if episode else 0):
        return None
    findings = inspection.findings(bar - _GOES_ON)
    passed = [each for each in findings if each.surprise >= bar or (episode and _goes_on(each, episode))]
    while passed:
        lead = _lead(passed, episode, inspection)
        event = (
            _mix_event(inspection, lead) if isinstance(lead, MixFinding) else _series_event(inspection, lead, episode)
        )
        if event is None:
            passed = [each for each in passed if _subject(each) != _subject(lead)]
            continue
        grid, customer = case.grid, case.timeline.customer
        day = grid.day(case.timeline.today)
        start, end = (
            datetime.fromtimestamp(at, UTC) for at in (grid.start[event.buckets[0]], grid.end[event.buckets[-1]])
        )
        drivers = [{"dimension": each.dimension, "value": each.value, "share": each.share} for each in event.drivers]
        others = _also(inspection, event, passed) if len(pipeline.metrics) > 1 else ""
        row = {
            "id": incident_id(customer.id, day),
            "parent": None,
            "customer": customer.id,
            "day": day,
            "start": start,
            "end": end,
            "metric": event.metric,
            "kind": event.kind,
            "actual": event.figures.actual,
            "expected": event.figures.expected,
            "surprise": passed[0].surprise,
            "description": f"{wording.when(start, end, customer.timezone)}: {event.text}{others}",
            "drivers": json.dumps(drivers, ensure_ascii=False),
        }
        if episode and any(_related(each, episode) for each in passed):
            row["id"] = episode.rows[0]["id"]
        return None if case.memory.dismissed(row) else row
    return None


def _open_episode(inspection: Inspection) -> Episode | None:
    """The latest incident, unless a day since then has shown that it is over."""
    case, episode = inspection.case, inspection.case.memory.latest
    if episode is None or case.timeline.today - (last := case.grid.row(episode.days[-1])) > WEEK or last < 0:
        return None
    value = (
        inspection.value_of(episode.rows[-1]["metric"])
        if episode.rows[-1]["metric"] in case.timeline.readings
        else None
    )
    if value is None:
        return None
    bulk = (value.outlook.floor * value.series.weights if value.series.flow else value.series.weights).sum(axis=1)
    telling = (bulk[last + 1 : -1] > _QUIET_DAY * bulk[-4 * WEEK : -1].mean()).sum()
    # What has lasted, or built up slowly, does not end with one day that falls short of the bar.
    patience = 3 if episode.rows[-1]["kind"] == "drift" else min(len(episode.rows) - 1, 2)
    return episode if telling <= patience else None


def _sign(finding: Finding) -> int:
    return finding.check.sign if isinstance(finding, SeriesFinding) else 0


def _subject(finding: Finding) -> tuple[object, ...]:
    if isinstance(finding, MixFinding):
        return finding.dimension, finding.shift.value
    return finding.observed.channel.key, finding.check.sign, finding.check.days


def _related(finding: Finding, episode: Episode) -> bool:
    return _sign(finding) == direction(episode.rows[-1])


def _goes_on(finding: Finding, episode: Episode) -> bool:
    """Whether weaker evidence is of the very thing that the incident was about."""
    last = episode.rows[-1]
    if not _related(finding, episode):
        return False
    if isinstance(finding, MixFinding):
        value = None if finding.shift.value is None else finding.split.names[finding.shift.value]
        return any(
            (each["dimension"], each["value"]) == (finding.dimension, value) for each in json.loads(last["drivers"])
        )
    if finding.observed.channel.metric != last["metric"]:
        return False
    if len(episode.rows) > 1 or last["kind"] == "drift":
        return True
    # After a single day, only a stretch at least half as long as that day's will do.
    span = finding.check.span * 86400 / finding.observed.watch.noise.slots
    return 2 * span >= (last["end"] - last["start"]).total_seconds() >= 6 * 3600


def _lead(passed: list[Finding], episode: Episode | None, inspection: Inspection) -> Finding:
    """The finding that says most plainly what happened: more orders also move the spend, and often the mix."""
    metrics, strongest = inspection.case.timeline.pipeline.metrics, passed[0]
    series = [each for each in passed if isinstance(each, SeriesFinding) and _sign(strongest) in (0, each.check.sign)]
    within, drifts = [each for each in series if each.check.span], [each for each in series if each.check.days]

    def numbers(findings: list[SeriesFinding]) -> list[SeriesFinding]:
        return [
            each
            for each in findings
            if each.observed.channel.aspect == "events" or metrics[each.observed.channel.metric].counts_rows
        ]

    sudden = within and (
        2 * within[0].check.span < within[0].observed.watch.noise.slots
        or (within[0].check.sign < 0
        and not within[0].observed.series.values[-1].any())
    )
    if drifts and not sudden and (not episode or episode.rows[0]["kind"] == "drift" or not within):
        return (numbers(drifts) or drifts)[0]
    if numbers(within):
        return numbers(within)[0]
    mixes = [each for each in passed if isinstance(each, MixFinding)]
    if mixes:
        return max((each for each in mixes if each.dimension == mixes[0].dimension), key=_moved)
    return (within or passed)[0]


def _moved(finding: MixFinding) -> float:
    moved = finding.shift.events - finding.shift.usual * finding.shift.total
    return moved * _GAIN_FIRST if moved > 0 else -moved


def _mix_event(inspection: Inspection, finding: MixFinding) -> Event | None:
    timeline, shift, split = inspection.case.timeline, finding.shift, finding.split
    metrics = timeline.pipeline.metrics
    counter = next((name for name, metric in metrics.items() if metric.counts_rows), None)
    moved = Figures(shift.events, shift.usual * shift.total)
    buckets = buckets_of(timeline, shift.slots)
    if not len(buckets) or (counter and abs(moved.actual - moved.expected) < metrics[counter].min_effect):
        return None
    events = np.bincount(split.value[shift.rows], split.events[shift.rows], len(split.names))
    if shift.value is not None:
        drivers = [Driver(finding.dimension, split.names[shift.value], 1.0)]
    else:
        largest = np.argsort(-events, kind="stable")[: min(MOST_DRIVERS, np.count_nonzero(events))]
        drivers = [
            Driver(finding.dimension, split.names[at], round(float(events[at] / shift.events), 3)) for at in largest
        ]
    if not drivers or not shift.total:
        return None
    text = wording.mixed(drivers, shift, counter or "events", int(np.count_nonzero(events)))
    return Event(counter or next(iter(metrics)), "mix", buckets, moved, f"{text}.", drivers)


def _series_event(inspection: Inspection, finding: SeriesFinding, episode: Episode | None) -> Event | None:
    case, observed, sign = inspection.case, finding.observed, finding.check.sign
    timeline, pipeline, metric = case.timeline, case.timeline.pipeline, observed.channel.metric
    value, shape = inspection.value_of(metric), pipeline.metrics[metric].shape
    if not observed.series.weights[-1].any():
        return None
    if finding.check.days:
        kind, first = "drift", max(timeline.today - finding.check.days + 1, 0)
        buckets = np.arange(case.grid.offsets[first], len(case.grid.start))
        buckets = buckets[timeline.delivered[buckets]]
        seen = figures(timeline, value, buckets, value.outlook.anchor)
    else:
        slots = locate(observed, sign)
        buckets, seen = buckets_of(timeline, slots), figures_today(timeline, value, slots)
        kind = _kind(inspection, observed, sign, slots, episode)
    text = wording.compared(pipeline, metric, seen, len(buckets))
    readings = timeline.readings[metric]
    by_size = shape == "sum" and (kind == "amount" or observed.channel.aspect == "size")
    if by_size and (events := np.nansum(readings.events[buckets])):
        usual = usual_buckets(case, buckets[0])
        if usual_events := np.nansum(readings.events[usual]):
            seen = replace(seen, expected=float(events * np.nansum(readings.value[usual]) / usual_events))
            text = wording.sizes(metric, seen, events)
    elif observed.channel.aspect == "events" and kind != "drift":
        text = f"{wording.compared(pipeline, None, figures_today(timeline, observed, slots), len(buckets))}; {text}"
    effect = sign * (seen.actual - seen.expected)
    if effect <= 0 or effect < pipeline.metrics[metric].min_effect:
        return None
    by_number = shape == "count" or observed.channel.aspect == "events"
    drivers = find_drivers(case, metric, buckets, seen, by_number)
    return Event(
        metric, kind, buckets, seen, f"{text}.{wording.cause(drivers, pipeline.breakdown_columns, seen)}", drivers
    )


def _kind(
    inspection: Inspection, observed: Observed, sign: int, slots: tuple[int, int], episode: Episode | None
) -> str:
    channel, inside = observed.channel, slice(*slots)
    metrics = inspection.case.timeline.pipeline.metrics
    sized = any(each.channel.metric == channel.metric and each.channel.aspect == "size" for each in inspection.observed)
    if channel.aspect == "size":
        return "amount" if metrics[channel.metric].shape == "sum" else "spike" if sign > 0 else "drop"
    if channel.flow and sign < 0 and not observed.series.values[-1, inside].any():
        return "silence"
    if channel.flow and sign > 0:
        usual = observed.series.without(inspection.case.hidden).mean
        if observed.outlook.expected[-1, inside].mean() < _QUIET_HOURS * usual:
            return "off_hours"
    if sized and channel.aspect == "value" and metrics[channel.metric].shape == "sum":
        start, end = np.array(slots[:1]), np.array(slots[1:])
        counters = (
            each
            for each in inspection.observed
            if each.channel.aspect == "events" or metrics[each.channel.metric].counts_rows
        )
        if all(each.deviations(sign, start, end)[0] < RANGE_DEVIATIONS for each in counters):
            return "amount"
    return "spike" if sign > 0 else "drop"


def _also(inspection: Inspection, event: Event, passed: list[Finding]) -> str:
    """The other metrics that are unusual too, over the same time."""
    timeline, sentences = inspection.case.timeline, []
    moved = {each.observed.channel.metric for each in passed if isinstance(each, SeriesFinding)}
    for metric, spec in timeline.pipeline.metrics.items():
        if metric not in moved or (metric == event.metric and event.kind != "mix"):
            continue
        value = inspection.value_of(metric)
        if not timeline.bucket_weights(metric, "value")[event.buckets].any():
            continue
        expected = value.outlook.anchor if event.kind == "drift" else value.outlook.expected
        seen = figures(timeline, value, event.buckets, expected)
        if abs(seen.actual - seen.expected) > spec.min_effect:
            sentences.append(f" Also, {wording.compared(timeline.pipeline, metric, seen, len(event.buckets))}.")
    return "".join(sentences)

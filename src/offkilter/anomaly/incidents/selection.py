"""From a day's findings to at most one incident, which may go on from the days before."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np

from offkilter.anomaly.baseline import WEEK
from offkilter.anomaly.calibration import alert_surprise
from offkilter.anomaly.case import Case
from offkilter.anomaly.incidents import wording
from offkilter.anomaly.incidents.continuation import LONG, Signs, continues
from offkilter.anomaly.incidents.events import Event, event_of, other_metrics
from offkilter.anomaly.incidents.memory import Episode, Row, direction
from offkilter.anomaly.inspection import Finding, Inspection, MixFinding, PriceFinding, SeriesFinding
from offkilter.anomaly.prices import prices
from offkilter.hashing import digest

_GOES_ON = 1.0  # an open incident goes on with this much less surprise: ten times likelier by chance
_LEAST_SURPRISE = 1.4  # but, however wide the budget, not with what one day in 25 shows
_QUIET_DAY = 0.5  # of a customer's mean day, below which a day is too quiet to show that an incident has ended
_GAIN_FIRST = 1.25  # when one value takes another's share, the one that gained is the news
_STILL_OFF = 2.5  # deviations of a whole day


def incident_id(customer: str | None, day: date, *more: object) -> str:
    """From the content, so that a re-run gives the same."""
    return f"{day:%Y%m%d}-{digest([customer, day, *more])[:10]}"


def find_incident(inspection: Inspection) -> Row | None:
    memory, bar = inspection.case.memory, alert_surprise(inspection.case.timeline.pipeline.alerts.per_customer_month)
    weaker = max(bar - _GOES_ON, min(bar, _LEAST_SURPRISE))
    if memory.muted or inspection.surprise < weaker:
        return None
    findings = [each for each in inspection.findings(weaker) if not _is_echo(each, inspection.case)]
    drifts = _drifts_behind(findings, bar)
    episodes = _open_episodes(inspection, drifting=bool(drifts))
    passed = [
        each
        for each in findings
        if each.surprise >= bar
        or any(each is drift for drift in drifts)
        or any(_goes_on(each, episode) for episode in episodes)
    ]
    while passed:
        lead = _lead(passed, episodes[0] if episodes else None, inspection)
        if event := event_of(inspection, lead):
            row = _row(inspection, event, passed)
            going_on = (each for each in episodes if _is_part(row, each, passed, inspection, bar))
            row["id"] = next((each.rows[0]["id"] for each in going_on), row["id"])
            return None if memory.dismissed(row) else row
        passed = [each for each in passed if _subject(each) != _subject(lead)]
    return None


def _row(inspection: Inspection, event: Event, passed: list[Finding]) -> Row:
    grid, customer = inspection.case.grid, inspection.case.timeline.customer
    day = grid.day(inspection.case.timeline.today)
    start, end = (datetime.fromtimestamp(at, UTC) for at in (grid.start[event.buckets[0]], grid.end[event.buckets[-1]]))
    drivers = [{"dimension": each.dimension, "value": each.value, "share": each.share} for each in event.drivers]
    text = event.text + other_metrics(inspection, event, passed)
    return {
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
        "description": f"{wording.when(start, end, customer.timezone)}: {text}",
        "drivers": json.dumps(drivers, ensure_ascii=False),
    }


def _is_echo(finding: Finding, case: Case) -> bool:
    """Whether it is a drift made of a sudden incident's days, on a day that is itself back to normal."""
    episode = case.memory.latest
    if not (isinstance(finding, SeriesFinding) and episode and len(episode.rows) > 1):
        return False
    if case.timeline.today - case.grid.row(episode.days[-1]) >= finding.check.days:
        return False
    whole_day = np.array([0]), np.array([finding.observed.watch.noise.slots])
    return episode.rows[0]["kind"] != "drift" and finding.observed.deviations(finding.sign, *whole_day)[0] < _STILL_OFF


def _drifts_behind(findings: list[Finding], bar: float) -> list[SeriesFinding]:
    """Drifts that pass the bar, and weaker ones that led up to a long stretch of the day that only just does."""
    top = findings[0] if findings else None
    if not isinstance(top, SeriesFinding) or top.surprise < bar:
        return []
    mild = top.surprise < bar + _GOES_ON and _gradual(top)
    drifts = [
        each for each in findings if isinstance(each, SeriesFinding) and each.check.days and each.sign == top.sign
    ]
    return [each for each in drifts if each.surprise >= bar or (mild and each.check.days >= WEEK)]


def _open_episodes(inspection: Inspection, drifting: bool) -> list[Episode]:
    """The latest first. There can be several, since another event may take a day from one that lasts."""
    episodes = sorted(inspection.case.memory.episodes, key=lambda episode: episode.days[-1], reverse=True)
    return [episode for episode in episodes if _is_open(episode, inspection, drifting)]


def _is_open(episode: Episode, inspection: Inspection, drifting: bool) -> bool:
    """Unless it is settled, or the days since have shown that it is over."""
    case = inspection.case
    if episode.adopted or episode.verdict == "false_alarm" or episode.rows[-1]["metric"] not in case.timeline.readings:
        return False
    last, value = case.grid.row(episode.days[-1]), inspection.value_of(episode.rows[-1]["metric"])
    if last < max(case.timeline.today - WEEK, 0):
        return False
    bulk = (value.outlook.floor * value.series.weights if value.series.flow else value.series.weights).sum(axis=1)
    since = [row for other in case.memory.episodes for row in other.rows if row["day"] > episode.days[-1]]
    if any(direction(row) * direction(episode.rows[-1]) < 0 for row in since):
        return False
    taken = case.grid.marks([row["day"] for row in since])  # another event may have hidden it on these days
    telling = ((bulk > _QUIET_DAY * bulk[-4 * WEEK : -1].mean()) & ~taken)[last + 1 : -1].sum()
    # What has lasted, or built up slowly, does not end with one day that falls short of the bar.
    patience = 3 if drifting or episode.rows[-1]["kind"] == "drift" else min(len(episode.rows) - 1, 2)
    return telling <= patience


def _is_part(row: Row, episode: Episode, passed: list[Finding], inspection: Inspection, bar: float) -> bool:
    if row["surprise"] < bar:  # such evidence has passed only as part of an open incident
        return any(_goes_on(each, episode) for each in passed)
    same_way = [each for each in passed if each.sign in map(direction, episode.rows)]
    signs = Signs(
        metrics={each.observed.channel.metric for each in same_way if isinstance(each, SeriesFinding)},
        values={value for each in same_way for value in _values_off(each, inspection.case)},
    )
    return bool(same_way) and continues(inspection.case.timeline.pipeline, row, episode.rows, signs)


def _values_off(finding: Finding, case: Case) -> list[tuple[str, str | None]]:
    if isinstance(finding, SeriesFinding) or finding.value is None:
        return []
    places = [finding.value]
    if isinstance(finding, PriceFinding):  # it names one value, and where all prices rose that is another each day
        seen = prices(case.timeline, finding.split, finding.metric, case.mix_weights(), case.timeline.today)
        change = finding.sign * seen.change[-1, :-1]
        places += list(seen.values[2 * change >= change[seen.values == finding.value].sum()])
    return [(finding.dimension, finding.split.names[place]) for place in places]


def _subject(finding: Finding) -> tuple[object, ...]:
    """Findings with the same subject would give the same event."""
    if isinstance(finding, SeriesFinding):
        return finding.observed.channel.key, finding.sign, finding.check.days
    return finding.dimension, finding.sign, finding.value


def _goes_on(finding: Finding, episode: Episode) -> bool:
    """Whether weaker evidence is of the very thing that the incident was about."""
    last = episode.rows[-1]
    if finding.sign != direction(last):
        return False
    if not isinstance(finding, SeriesFinding):
        named = [(each["dimension"], each["value"]) for each in json.loads(last["drivers"])]
        return finding.value is not None and (finding.dimension, finding.split.names[finding.value]) in named
    if finding.observed.channel.metric != last["metric"]:
        return False
    if len(episode.rows) > 1 or last["kind"] == "drift":
        return True
    return 2 * _length(finding) >= last["end"] - last["start"] >= LONG


def _length(finding: SeriesFinding) -> timedelta:
    return timedelta(days=finding.check.span / finding.observed.watch.noise.slots)


def _lead(passed: list[Finding], episode: Episode | None, inspection: Inspection) -> Finding:
    """The finding that says most plainly what happened: more orders also move the spend, and often the mix."""
    series = [each for each in passed if isinstance(each, SeriesFinding) and passed[0].sign in (0, each.sign)]
    within, drifts = [each for each in series if each.check.span], [each for each in series if each.check.days]

    def numbers(findings: list[SeriesFinding]) -> list[SeriesFinding]:
        return [each for each in findings if inspection.counts_events(each.observed)]

    sudden = episode and episode.rows[0]["kind"] != "drift" and within and within[0] is series[0]
    if drifts and (not within or (_gradual(within[0]) and not sudden)):
        return (numbers(drifts) or drifts)[0]
    if numbers(within):
        return numbers(within)[0]
    if mixes := [each for each in passed if isinstance(each, MixFinding)]:
        return max((each for each in mixes if each.dimension == mixes[0].dimension), key=_moved)
    priced = [each for each in passed if isinstance(each, PriceFinding)]
    # A change in one product's price shows in every country's too, and a change in all of them shows best in the whole.
    if priced and not any(
        each.observed.channel.aspect == "size" and each.surprise > priced[0].surprise for each in within
    ):
        return priced[0]
    return within[0] if within else passed[0]


def _gradual(finding: SeriesFinding) -> bool:
    return _length(finding) > LONG and bool(finding.observed.series.values[-1].any())


def _moved(finding: MixFinding) -> float:
    moved = finding.shift.events - finding.shift.usual * finding.shift.total
    return moved * _GAIN_FIRST if moved > 0 else -moved

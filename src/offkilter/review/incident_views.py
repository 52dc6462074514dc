"""What the list of incidents and an incident's own page show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import days_between, local_day
from offkilter.review.charts import Chart
from offkilter.review.incidents import Incident, between, describe, ranked
from offkilter.review.results import Results, among, of_customers
from offkilter.review.series import Series, Window, anomaly_pipeline, scored_series
from offkilter.review.series_charts import bucket_name, range_chart

STRIP_DAYS = 30
_CARD_BUCKETS, _LONG_CARD_BUCKETS = 84, 480  # before an incident; and in all, for one that has lasted
_MEMBERS_LISTED = 50
_USUAL_MIX_DAYS = 28
_MIX_VALUES = 6


@dataclass(frozen=True)
class Card:
    incident: Incident
    series: Series | None  # for a fleet incident, its most surprising member's
    chart: Chart | None


def cards(results: Results, incidents: Sequence[Incident]) -> list[Card]:
    subjects = {at: subject for at, incident in enumerate(incidents) if (subject := _subject(results, incident))}
    windows = [_window(results, each, _metrics(results, each)[0], wide=False) for each in subjects.values()]
    series = dict(zip(subjects, scored_series(results, windows), strict=True))
    charts = {at: range_chart(results, series[at], each, labels=6) for at, each in subjects.items()}
    return [Card(incident, series.get(at), charts.get(at)) for at, incident in enumerate(incidents)]


def day_strip(results: Results, rows: pa.Table, last: date) -> list[dict[str, Any]]:
    """How many incidents each day has, and how many of them await a verdict. It reaches past `last` where it can."""
    last = max(last, min(last + timedelta(days=STRIP_DAYS // 2), results.last_day or last))
    days = days_between(last - timedelta(days=STRIP_DAYS - 1), last)
    rows = between(rows, days[0], last)
    total = Counter(rows["day"].to_pylist())
    waiting = Counter(rows.filter(pc.field("verdict").is_null())["day"].to_pylist())
    scored = results.scored_days
    return [{"day": day, "total": total[day], "open": waiting[day], "scored": day in scored} for day in days]


def find_incident(results: Results, id: str, day: date | None = None) -> Incident | None:
    """As it was on that day, or else on its first: a link that was made then still shows what it showed."""
    rows = results.incidents.filter(pc.field("id") == id)
    day = day if day in rows["day"].to_pylist() else pc.min(rows["day"]).as_py()
    return next(iter(describe(results, _preferring(rows, day))), None)


def _preferring(rows: pa.Table, day: date | None) -> pa.Table:
    """Ranked: the incidents of that day as they were on it, and then the others."""
    of_day = rows.filter(pc.field("day") == pa.scalar(day, pa.date32()))
    return pa.concat_tables([ranked(of_day), ranked(rows.filter(~among("id", of_day["id"])))])


def incident_view(results: Results, incident: Incident) -> dict[str, Any]:
    subject = _subject(results, incident)
    windows = [_window(results, subject, each, wide=True) for each in _metrics(results, subject)] if subject else []
    series = scored_series(results, windows)
    log = results.verdict_log
    return {
        "incident": incident,
        "subject": subject,
        "zone": incident.customer.zone if incident.customer else results.pipeline.source.timezone,
        "charts": [(each.window.metric, range_chart(results, each, subject)) for each in series if subject],
        "buckets": _buckets(results, series[0], subject) if subject else [],
        "mix": _mix(results, incident),
        "days": results.incidents.filter(pc.field("id") == incident.id).sort_by("day").to_pylist(),
        "members": _members(results, incident, _MEMBERS_LISTED),
        "parent": find_incident(results, incident.parent, incident.day) if incident.parent else None,
        "log": log.filter(pc.field("incident") == incident.id).to_pylist()[::-1],
    }


def _members(results: Results, incident: Incident, most: int) -> list[Incident]:
    if not incident.members:
        return []
    rows = results.incidents.filter(pc.field("parent") == incident.id)
    return describe(results, _preferring(rows, incident.day).slice(0, most))


def _subject(results: Results, incident: Incident) -> Incident | None:
    return incident if incident.customer else next(iter(_members(results, incident, 1)), None)


def _metrics(results: Results, incident: Incident) -> list[str]:
    """The incident's own first."""
    return sorted(anomaly_pipeline(results).metrics, key=lambda metric: metric != incident.metric)


def _window(results: Results, incident: Incident, metric: str, *, wide: bool) -> Window:
    """Enough days before the incident to show what is usual, in few enough buckets to tell apart."""
    assert incident.customer
    per_day = timedelta(days=1) // results.bucket
    before = timedelta(days=int(np.clip(_CARD_BUCKETS // per_day, 1, 28)))
    if wide:  # reaches the same weekday a week before
        before = max(2 * before, timedelta(days=7))
    first = local_day(incident.start, incident.customer.zone) - before
    after = incident.days[-1] + before // 4 + timedelta(days=1)
    if not wide:  # a card has room only for the days around its own
        longest = max(3 * before, timedelta(days=_LONG_CARD_BUCKETS // per_day))
        first, after = max(first, incident.day - longest), min(after, incident.day + before)
    return Window(incident.customer, metric, first, max(incident.day, min(after, results.last_day or after)))


def _buckets(results: Results, series: Series, incident: Incident) -> list[tuple[Any, ...]]:
    zone = series.window.customer.zone
    table = np.column_stack([series.start, series.actual, series.expected, series.low, series.high])
    rows = table[(series.end > incident.start.timestamp()) & (series.start < incident.end.timestamp())].tolist()
    return [(bucket_name(start, zone, results.bucket), *values) for start, *values in rows]


def _mix(results: Results, incident: Incident) -> dict[str, Any] | None:
    """Each value's share of the rows in the first driver's dimension, during the incident and in the weeks before."""
    if not incident.customer or not incident.drivers:
        return None
    driver = incident.drivers[0]
    rows = results.read(
        "breakdown",
        days=days_between(incident.days[0] - timedelta(days=_USUAL_MIX_DAYS), incident.days[-1]),
        where=of_customers([incident.customer.id]) & (pc.field("dimension") == driver["dimension"]),
        columns=["time", "value", "events"],
    )
    time = pc.field("time")
    usual = _shares(rows.filter(time < incident.start))
    seen = _shares(rows.filter((time >= incident.start) & (time < incident.end)))
    if not seen or not usual:
        return None
    values = sorted(seen | usual, key=lambda value: (value != driver["value"], -seen[value] - usual[value]))
    return {
        "dimension": driver["dimension"],
        "days": _USUAL_MIX_DAYS,
        "shares": [(value, seen[value], usual[value]) for value in values[:_MIX_VALUES]],
    }


def _shares(rows: pa.Table) -> Counter[Any]:
    events = rows.group_by("value").aggregate([("events", "sum")])
    shares = pc.divide(events["events_sum"].cast(pa.float64()), pc.sum(rows["events"]))
    return Counter(dict(zip(events["value"].to_pylist(), shares.to_pylist(), strict=True)))

"""What the list of incidents and an incident's own page show."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.incidents.published import KIND_LABELS, Incident, describe, ranked
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.filters import IncidentFilter, between, matching, select
from offkilter.anomaly.review.series_charts import range_chart
from offkilter.buckets import days_between, first_day_of, last_day_of, local_day, periods_between, window_start
from offkilter.export import write_csv
from offkilter.presentation.customers import look_up, of_customers, range_name
from offkilter.presentation.effects import Effect
from offkilter.presentation.results import among
from offkilter.review.charts import Chart
from offkilter.review.customers import status_counts
from offkilter.review.pages import View, paginate
from offkilter.review.series import ChartSeries, ChartWindow, read_series
from offkilter.review.time_charts import bucket_name

_STRIP_DAYS = 30
_BACKLOG = 7  # days, weeks or months up to the last one shown, in which incidents without a verdict are counted
_CARD_BUCKETS, _LONG_CARD_BUCKETS = 84, 480  # before an incident; and in all, for one that has lasted
_PERIODS_BEFORE, _PERIODS_AFTER = {"week": 27, "month": 13}, 3  # twice that reaches the same time last year
_MEMBERS_LISTED = 50
_USUAL_MIX = {"day": 28, "week": 13, "month": 12}
_MIX_VALUES = 6


@dataclass(frozen=True)
class Card:
    incident: Incident
    series: ChartSeries | None = None  # for a fleet incident, its most surprising member's
    chart: Chart | None = None


def incident_list(results: AnomalyResults, wanted: IncidentFilter, page: int, size: int) -> View:
    first, last = wanted.span(results)
    of_any_day = matching(results, wanted)
    rows = ranked(between(of_any_day, first, last))
    shown, paging = paginate(rows, page, size)
    waiting = of_any_day.filter(pc.field("verdict").is_null() & ~among("id", rows["id"]))
    # Every later verdict or undo has a later time than the last one.
    as_of = wanted.as_of or pc.max(results.verdict_log["at"]).as_py() or datetime.fromtimestamp(0, UTC)
    later = (day for day in sorted(results.manifest.scored) if day > (results.last_day or day))
    overdue = [day for day in later if results.period != "day" or not results.pipeline.calendar.is_closed(day)]
    backlog = window_start(last, _BACKLOG, results.period)
    scored_day = max((day for day in results.scored_days if first <= day <= last), default=None)
    other_kinds = sorted(set(pc.unique(results.incidents["kind"]).to_pylist()) - KIND_LABELS.keys())
    values = {
        "wanted": wanted,
        "query": dict(wanted) | {"as_of": None},
        "same_list": dict(wanted) | {"day": last, "as_of": as_of.isoformat() if wanted.verdict else None},
        "first": first,
        "last": last,
        "heading": range_name(first, last, results.period),
        "kinds": KIND_LABELS | {kind: kind for kind in other_kinds},
        "cards": cards(results, describe(results, shown)),
        "found_only": [],
        "paging": paging,
        "open": rows["verdict"].null_count,
        "open_earlier": len(pc.unique(between(waiting, backlog, last)["id"])),
        "backlog_days": (last - backlog).days + 1,
        "strip": _day_strip(results, of_any_day, last),
        "overdue": overdue and range_name(overdue[0], overdue[-1], results.period),
        "scored_day": scored_day,
        "statuses": status_counts(results, [scored_day])[scored_day] if scored_day else Counter(),
    }
    return View("incidents.html", "Incidents", "incidents", values)


def cards(results: AnomalyResults, incidents: Sequence[Incident]) -> list[Card]:
    subjects = {at: subject for at, incident in enumerate(incidents) if (subject := _subject(results, incident))}
    windows = [_window(results, each, _metrics(results, each)[0], wide=False) for each in subjects.values()]
    series = dict(zip(subjects, read_series(results, windows, scored=True), strict=True))
    charts = {at: range_chart(results, series[at], each, labels=6) for at, each in subjects.items()}
    return [Card(incident, series.get(at), charts.get(at)) for at, incident in enumerate(incidents)]


def _day_strip(results: AnomalyResults, rows: pa.Table, last: date) -> list[dict[str, Any]]:
    """How many incidents each day has, and how many of them await a verdict. It reaches past `last` where it can."""
    period = results.period
    last = max(last, min(last_day_of(last, period, _STRIP_DAYS // 2), results.last_day or last))
    days = periods_between(window_start(last, _STRIP_DAYS, period), last, period)
    rows = between(rows, days[0], last)
    total = Counter(rows["day"].to_pylist())
    waiting = Counter(rows.filter(pc.field("verdict").is_null())["day"].to_pylist())
    scored = results.scored_days
    return [{"day": day, "total": total[day], "open": waiting[day], "scored": day in scored} for day in days]


def incidents_csv(results: AnomalyResults, wanted: IncidentFilter) -> bytes:
    """The listed incidents for a spreadsheet: a row for each, which covers all its days."""
    listed, days_of = select(results, wanted), defaultdict(list)
    for row in results.incidents.filter(among("id", listed["id"])).sort_by("day").to_pylist():
        days_of[row["id"]].append(row)
    whole = [row | _over_days(results, days_of[row["id"]]) for row in listed.to_pylist()]
    rows = pa.Table.from_pylist(whole, listed.schema)
    for column in ("name", "owner"):
        rows = rows.append_column(column, look_up(rows["customer"], results.profile_rows, "customer", column))
    sink = io.BytesIO()
    write_csv(rows.append_column("days", pa.array([len(days_of[row["id"]]) for row in whole], pa.int64())), sink)
    return sink.getvalue()


def _over_days(results: AnomalyResults, days: list[dict[str, Any]]) -> dict[str, Any]:
    if len(days) == 1:
        return {}
    whole = {
        "start": min(row["start"] for row in days),
        "end": max(row["end"] for row in days),
        "description": " ".join(row["description"] for row in days),
    }
    metric, kinds = results.pipeline.metrics.get(days[0]["metric"]), {row["kind"] for row in days}
    # A drift's figures cover several days already, and those of a mix count events.
    one_measure = len({(row["metric"], row["kind"] == "mix") for row in days}) == 1 and "drift" not in kinds
    if metric is None or not one_measure or any(None in (row["actual"], row["expected"]) for row in days):
        return whole | {"actual": None, "expected": None}
    combine = sum if metric.adds_up or kinds == {"mix"} else fmean
    return whole | {column: combine([row[column] for row in days]) for column in ("actual", "expected")}


def find_incident(results: AnomalyResults, id: str, day: date | None = None) -> Incident | None:
    """As it was on that day, or else on its first: a link that was made then still shows what it showed."""
    rows = results.incidents.filter(pc.field("id") == id)
    day = day if day in rows["day"].to_pylist() else pc.min(rows["day"]).as_py()
    return next(iter(describe(results, _preferring(rows, day))), None)


def _preferring(rows: pa.Table, day: date | None) -> pa.Table:
    """Ranked: the incidents of that day as they were on it, and then the others."""
    of_day = rows.filter(pc.field("day") == pa.scalar(day, pa.date32()))
    return pa.concat_tables([ranked(of_day), ranked(rows.filter(~among("id", of_day["id"])))])


def incident_view(results: AnomalyResults, incident: Incident) -> View:
    subject = _subject(results, incident)
    windows = [_window(results, subject, each, wide=True) for each in _metrics(results, subject)] if subject else []
    series = read_series(results, windows, scored=True)
    values = {
        "incident": incident,
        "subject": subject,
        "zone": incident.customer.zone if incident.customer else results.pipeline.source.timezone,
        "charts": [(each.window.metric, range_chart(results, each, subject)) for each in series if subject],
        "buckets": _buckets(results, series[0], subject) if subject else [],
        "effects": _effects(results, incident),
        "mix": _mix(results, incident),
        "days": results.incidents.filter(pc.field("id") == incident.id).sort_by("day").to_pylist(),
        "members": _members(results, incident, _MEMBERS_LISTED),
        "parent": find_incident(results, incident.parent, incident.day) if incident.parent else None,
        "log": results.verdict_log.filter(pc.field("incident") == incident.id).to_pylist()[::-1],
    }
    return View("incident.html", incident.title, "incidents", values)


def _effects(results: AnomalyResults, incident: Incident) -> list[Effect]:
    if incident.customer is None or incident.metric not in results.pipeline.metrics:
        return []
    return results.effects(incident.customer.id, incident.metric, [incident.day])


def _members(results: AnomalyResults, incident: Incident, most: int) -> list[Incident]:
    if not incident.members:
        return []
    rows = results.incidents.filter(pc.field("parent") == incident.id)
    return describe(results, _preferring(rows, incident.day).slice(0, most))


def _subject(results: AnomalyResults, incident: Incident) -> Incident | None:
    return incident if incident.customer else next(iter(_members(results, incident, 1)), None)


def _metrics(results: AnomalyResults, incident: Incident) -> list[str]:
    """The incident's own first."""
    return sorted(results.pipeline.metrics, key=lambda metric: metric != incident.metric)


def _window(results: AnomalyResults, incident: Incident, metric: str, *, wide: bool) -> ChartWindow:
    """Enough days before the incident to show what is usual, in few enough buckets to tell apart."""
    assert incident.customer
    if (period := results.period) != "day":
        first = first_day_of(incident.days[0], period, -_PERIODS_BEFORE[period] * (2 if wide else 1))
        last = min(last_day_of(incident.days[-1], period, _PERIODS_AFTER), results.last_day or incident.day)
        return ChartWindow(incident.customer, metric, first, max(incident.day, last))
    per_day = timedelta(days=1) // results.bucket
    before = timedelta(days=int(np.clip(_CARD_BUCKETS // per_day, 1, 28)))
    if wide:  # reaches the same weekday a week before
        before = max(2 * before, timedelta(days=7))
    first = local_day(incident.start, incident.customer.zone) - before
    after = incident.days[-1] + before // 4 + timedelta(days=1)
    if not wide:  # a card has room only for the days around its own
        longest = max(3 * before, timedelta(days=_LONG_CARD_BUCKETS // per_day))
        first, after = max(first, incident.day - longest), min(after, incident.day + before)
    return ChartWindow(incident.customer, metric, first, max(incident.day, min(after, results.last_day or after)))


def _buckets(results: AnomalyResults, series: ChartSeries, incident: Incident) -> list[tuple[Any, ...]]:
    zone = series.window.customer.zone
    table = np.column_stack([series.start, series.actual, series.expected, series.low, series.high])
    rows = table[(series.end > incident.start.timestamp()) & (series.start < incident.end.timestamp())].tolist()
    return [(bucket_name(start, zone, results.bucket), *values) for start, *values in rows]


def _mix(results: AnomalyResults, incident: Incident) -> dict[str, Any] | None:
    """Each value's share of the rows in the first driver's dimension, during the incident and in the weeks before."""
    if not incident.customer or not incident.drivers:
        return None
    driver, before = incident.drivers[0], _USUAL_MIX[results.period]
    rows = results.read(
        "breakdown",
        days=days_between(first_day_of(incident.days[0], results.period, -before), incident.days[-1]),
        where=of_customers([incident.customer.id]) & (pc.field("dimension") == driver["dimension"]),
        columns=["time", "value", "events"],
    )
    time = pc.field("time")
    usual = _shares(rows.filter(time < incident.start))
    seen = _shares(rows.filter((time >= incident.start) & (time < incident.end)))
    if not seen or not usual:
        return None
    values = sorted(seen | usual, key=lambda value: (value != driver["value"], -seen[value] - usual[value]))
    shares = [(value, seen[value], usual[value]) for value in values[:_MIX_VALUES]]
    return {"dimension": driver["dimension"], "days": before, "shares": shares}


def _shares(rows: pa.Table) -> Counter[Any]:
    events = rows.group_by("value").aggregate([("events", "sum")])
    shares = pc.divide(events["events_sum"].cast(pa.float64()), pc.sum(rows["events"]))
    return Counter(dict(zip(events["value"].to_pylist(), shares.to_pylist(), strict=True)))

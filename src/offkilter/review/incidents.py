"""Finding and ranking incidents. The table has a row for each day of one; here it is one thing."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.incidents.verdicts import current_lines
from offkilter.review.results import Profile, Results, among, look_up

KINDS = {
    "spike": "Spike",
    "drop": "Drop",
    "silence": "Silence",
    "off_hours": "Off hours",
    "amount": "Amount",
    "mix": "Mix",
    "drift": "Drift",
}
OPEN = "open"  # as a filter: no verdict yet


@dataclass(frozen=True)
class Incident:
    """Its sentence, figures and `day` are those of one of its days. `start` and `end` span them all."""

    id: str
    parent: str | None
    customer: Profile | None  # None for a fleet incident
    day: date
    days: tuple[date, ...]
    spans: tuple[tuple[datetime, datetime], ...]  # the start and end on each of them
    start: datetime
    end: datetime
    metric: str | None
    kind: str
    actual: float | None
    expected: float | None
    surprise: float
    description: str
    drivers: list[dict[str, Any]]
    members: int
    members_judged: int  # those with a verdict of their own
    verdict: dict[str, Any] | None  # its row of `Results.verdicts`

    @property
    def title(self) -> str:
        return self.customer.label if self.customer else f"{self.members:,} customers at once"


@dataclass(frozen=True)
class Filter:
    day: date | None = None  # None: the last day scored
    days: int = 1  # how many, ending with `day`
    customer: str = ""
    kind: str = ""
    verdict: str = ""
    # `verdict` goes by the verdicts of this time, so that judging on one page moves nothing between pages. None: now.
    as_of: datetime | None = None


def ranked(rows: pa.Table) -> pa.Table:
    """Each incident's most surprising row, the most surprising first."""
    rows = rows.sort_by([("surprise", "descending"), ("id", "ascending"), ("day", "descending")])
    return rows.take(pc.index_in(pc.unique(rows["id"]), rows["id"]))


def without_members(rows: pa.Table) -> pa.Table:
    """Members of a fleet incident are left to it, if it is among the rows."""
    return rows.filter(~among("parent", rows.filter(pc.field("customer").is_null())["id"]))


def between(rows: pa.Table, first: date, last: date) -> pa.Table:
    return rows.filter((pc.field("day") >= first) & (pc.field("day") <= last))


def matching(results: Results, wanted: Filter) -> pa.Table:
    """The rows of all days that pass the other filters."""
    rows = results.incidents
    if wanted.verdict:
        verdicts = rows["verdict"]
        if wanted.as_of:
            current = current_lines(results.verdict_log.filter(pc.field("at") <= wanted.as_of))
            verdicts = look_up(rows["id"], current, "incident", "verdict")
        rows = rows.filter(pc.equal(verdicts.fill_null(OPEN), wanted.verdict))
    if wanted.customer:
        rows = rows.filter(results.matching(wanted.customer))
    if wanted.kind:
        rows = rows.filter(pc.field("kind") == wanted.kind)
    # A search finds members too. In a list to work through, one verdict on their fleet incident settles them.
    is_search = wanted.customer or wanted.kind or wanted.verdict not in ("", OPEN)
    return rows if is_search else without_members(rows)


def span(results: Results, wanted: Filter) -> tuple[date, date]:
    last = wanted.day or results.last_day or date.today()
    return last - timedelta(days=wanted.days - 1), last


def select(results: Results, wanted: Filter) -> pa.Table:
    return ranked(between(matching(results, wanted), *span(results, wanted)))


def incidents_on(results: Results, days: Collection[date]) -> list[Incident]:
    """Ranked, members of fleet incidents included."""
    return describe(results, ranked(results.incidents.filter(pc.field("day").isin(pa.array(days, pa.date32())))))


def top_level(incidents: Sequence[Incident]) -> list[Incident]:
    ids = {incident.id for incident in incidents}
    return [incident for incident in incidents if incident.parent not in ids]


def describe(results: Results, rows: pa.Table) -> list[Incident]:
    """An incident for each row, with what its other days, its customer and its verdict add."""
    all_days = defaultdict(list)
    for row in results.incidents.filter(among("id", rows["id"])).select(["id", "day", "start", "end"]).to_pylist():
        all_days[row["id"]].append(row)
    children = results.incidents.filter(among("parent", rows["id"]))
    have_own = results.verdicts.filter(pc.field("own"))["incident"]
    members, judged = _customers_by_parent(children), _customers_by_parent(children.filter(among("id", have_own)))
    verdicts = {row["incident"]: row for row in results.verdicts.filter(among("incident", rows["id"])).to_pylist()}
    profiles = results.profiles(rows["customer"].drop_null().to_pylist())
    return [
        Incident(
            **{key: row[key] for key in ("id", "parent", "day", "metric", "kind", "actual", "expected", "surprise")},
            customer=profiles.get(row["customer"]),
            days=tuple(sorted(each["day"] for each in all_days[row["id"]])),
            spans=tuple(sorted((each["start"], each["end"]) for each in all_days[row["id"]])),
            start=min(each["start"] for each in all_days[row["id"]]),
            end=max(each["end"] for each in all_days[row["id"]]),
            description=row["description"],
            drivers=json.loads(row["drivers"] or "[]"),
            members=members.get(row["id"], 0),
            members_judged=judged.get(row["id"], 0),
            verdict=verdicts.get(row["id"]),
        )
        for row in rows.to_pylist()
    ]


def _customers_by_parent(rows: pa.Table) -> dict[str, int]:
    counted = rows.group_by("parent").aggregate([("customer", "count_distinct")])
    return {row["parent"]: row["customer_count_distinct"] for row in counted.to_pylist()}

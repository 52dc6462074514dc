"""Incidents as pages and digests show them. The table has a row for each day of one; here it is one thing."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.results import AnomalyResults
from offkilter.presentation.customers import NamedCustomer
from offkilter.presentation.formatting import words
from offkilter.presentation.links import CustomerLinks
from offkilter.presentation.results import among

_KNOWN_KINDS = ("spike", "drop", "silence", "off_hours", "amount", "mix", "drift")  # others go by their own names
KIND_LABELS = {kind: words(kind).capitalize() for kind in _KNOWN_KINDS}


@dataclass(frozen=True)
class Incident:
    """Its sentence, figures and `day` are those of one of its days. `start` and `end` span them all."""

    id: str
    parent: str | None
    customer: NamedCustomer | None  # None for a fleet incident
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
    verdict: dict[str, Any] | None  # its row of `AnomalyResults.verdicts`

    @property
    def title(self) -> str:
        whose = "".join(f" of {driver['value']}" for driver in self.drivers if driver["dimension"] == "owner")
        return self.customer.label if self.customer else f"{self.members:,} customers{whose} at once"

    @property
    def kind_label(self) -> str:
        return KIND_LABELS.get(self.kind, self.kind)

    @property
    def customer_columns(self) -> dict[str, Any]:
        who = self.customer
        return {"customer": who and who.id, "name": who and who.name, "owner": who and who.owner}


class IncidentLinks(CustomerLinks):
    home = "incidents"

    def incident(self, id: str, day: date | None = None) -> str:
        """Without a day, it opens on its first."""
        return self.to(f"incidents/{quote(id, safe='')}", day=day)

    def as_shown(self, incident: Incident) -> str:
        """It opens on the incident's `day`."""
        return self.incident(incident.id, incident.day if len(incident.days) > 1 else None)


def ranked(rows: pa.Table) -> pa.Table:
    """Each incident's most surprising row, the most surprising first."""
    rows = rows.sort_by([("surprise", "descending"), ("id", "ascending"), ("day", "descending")])
    return rows.take(pc.index_in(pc.unique(rows["id"]), rows["id"]))


def without_members(rows: pa.Table) -> pa.Table:
    """Members of a fleet incident are left to it, if it is among the rows."""
    return rows.filter(~among("parent", rows.filter(pc.field("customer").is_null())["id"]))


def describe(results: AnomalyResults, rows: pa.Table) -> list[Incident]:
    """An incident for each row, with what its other days, its customer and its verdict add."""
    days_of = defaultdict(list)
    for row in results.incidents.filter(among("id", rows["id"])).select(["id", "day", "start", "end"]).to_pylist():
        days_of[row["id"]].append(row)
    children = results.incidents.filter(among("parent", rows["id"]))
    have_own = results.verdicts.filter(pc.field("own"))["incident"]
    members, judged = _customers_by_parent(children), _customers_by_parent(children.filter(among("id", have_own)))
    verdicts = {row["incident"]: row for row in results.verdicts.filter(among("incident", rows["id"])).to_pylist()}
    profiles = results.profiles(rows["customer"].drop_null().to_pylist())
    return [
        Incident(
            **{key: row[key] for key in ("id", "parent", "day", "metric", "kind", "actual", "expected", "surprise")},
            customer=profiles.get(row["customer"]),
            days=tuple(sorted(each["day"] for each in days_of[row["id"]])),
            spans=tuple(sorted((each["start"], each["end"]) for each in days_of[row["id"]])),
            start=min(each["start"] for each in days_of[row["id"]]),
            end=max(each["end"] for each in days_of[row["id"]]),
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

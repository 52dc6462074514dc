"""A run's incidents: the new ones for each destination, and the most surprising for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.incidents.published import Incident, IncidentLinks, describe, ranked
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.tables import INCIDENTS
from offkilter.buckets import Period
from offkilter.config.notify import Route
from offkilter.errors import OffkilterError
from offkilter.notify.digest import Digest, StyledLine
from offkilter.notify.notification import LISTED, Notification
from offkilter.notify.receipts import Receipts, Topic
from offkilter.plurals import counted
from offkilter.presentation import formatting
from offkilter.presentation.customers import range_name
from offkilter.presentation.results import among
from offkilter.presentation.templating import template_of
from offkilter.sql.queries import with_duckdb_quotes
from offkilter.store.published import published_table
from offkilter.store.tables import TEXT

_PRINTED, _PRINTED_MEMBERS = 10, 5
# What `notify.where` can use. DuckDB evaluates it, since no cluster is up when `notify` runs.
_WHERE_COLUMNS = pa.schema([*(each for each in INCIDENTS if each.name != "drivers"), ("name", TEXT), ("owner", TEXT)])


class IncidentDigest(Digest):
    results_type = AnomalyResults
    results: AnomalyResults

    def compose(
        self, draft: Notification, days: Sequence[date], routes: Sequence[Route], receipts: Receipts
    ) -> tuple[Notification | None, list[Topic]]:
        rows = self.results.incidents.filter(pc.field("day").isin(pa.array(days, pa.date32())))
        # An incident that has days of its own is told as its own, although a fleet incident took it in on others.
        alone = pc.field("parent").is_null()
        incidents = describe(self.results, ranked(rows.filter(alone | ~among("id", rows.filter(alone)["id"]))))
        wanted, ids = _wanted_ids(incidents, routes), {each.id for each in incidents}
        # Whoever wants a member of a fleet incident hears of the fleet incident.
        wanted |= {each.parent for each in incidents if each.id in wanted and each.parent}
        current = [each for each in incidents if each.id in wanted and each.parent not in ids]
        new = [each for each in current if not receipts.has(("incident", each.id)) and not each.verdict]
        topics: list[Topic] = [("incident", each.id) for each in current]
        day = ("day", max(draft.days, default=self.report.day))
        all_clear = draft.days and any(route.all_clear for route in routes) and not receipts.has(day)
        if not (new or draft.notices or all_clear):
            return None, topics
        continuing = sum(receipts.has(("incident", each.id)) for each in current)
        about = sorted({*draft.days, *(each.day for each in new)})
        fields = vars(replace(draft, days=about))
        return IncidentNotification(**fields, incidents=new, continuing=continuing, period=self.results.period), [
            *topics,
            day,
        ]

    def terminal_lines(self) -> Iterator[StyledLine]:
        yield from super().terminal_lines()
        if self.report.days:
            none: list[StyledLine] = [[], [("No incidents.", "bold")]]
            yield from list(self._listing(self.report.days, "")) or none
        if self.report.repaired:
            yield from self._listing(self.report.repaired, " on the days that were scored again")

    def _listing(self, days: Sequence[date], which: str) -> Iterator[StyledLine]:
        rows = published_table(self.results.store, "incidents", self.results.manifest, days=days)
        top = rows.filter(pc.field("parent").is_null())
        top = ranked(top)
        if top.num_rows:
            yield from ([], [(f"{counted(top.num_rows, 'incident')}{which}:", "bold")])
        for row, whole in zip(top[:_PRINTED].to_pylist(), describe(self.results, top[:_PRINTED]), strict=True):
            if whole.days[0] < row["day"]:
                row["description"] += f" It began on {whole.days[0]}."
            yield _terminal_line(f"  {row['day']} " if which or len(days) > 1 else "  ", row)
            members = rows.filter((pc.field("parent") == row["id"]) & (pc.field("day") == row["day"]))
            yield from (_terminal_line("      ", member) for member in members[:_PRINTED_MEMBERS].to_pylist())
            if members.num_rows > _PRINTED_MEMBERS:
                yield [(f"      and {members.num_rows - _PRINTED_MEMBERS:,} more", "dim")]
        if top.num_rows > _PRINTED:
            yield [(f"  and {top.num_rows - _PRINTED:,} more; see `offkilter export FILE incidents`", "")]


def _wanted_ids(incidents: Sequence[Incident], routes: Sequence[Route]) -> set[str]:
    """The incidents that any of the routes wants. A bad filter is an error on a day without incidents too."""
    rows = pa.Table.from_pylist([vars(each) | each.customer_columns for each in incidents], _WHERE_COLUMNS)
    wanted: set[str] = set()
    with duckdb.connect(config={"enable_external_access": False}) as database:
        for route in routes:
            try:
                # A value that the filter fails on, such as the id "abc" in `customer > 100`, must not hold up the
                # other customers' incidents. Its own is sent, since one too many is seen and one too few is not.
                condition = f"TRY(({with_duckdb_quotes(route.where or 'true')}\n) IS TRUE) IS NOT FALSE"
                kept = database.from_arrow(rows).filter(condition)
                wanted.update(each for (each,) in kept.project("id").fetchall())
            except duckdb.Error as error:
                raise OffkilterError(
                    f'notify: where: "{route.where}": {str(error).splitlines()[0]} '
                    f"A filter can use {', '.join(_WHERE_COLUMNS.names)}."
                ) from None
    return wanted


def _terminal_line(lead: str, row: dict[str, Any]) -> StyledLine:
    who, kind = row["customer"] or "many customers", f" ({row['kind']}) "
    return [(lead, ""), (who, "bold"), (kind, "cyan"), (row["description"], ""), (f" {row['id']}", "dim")]


@dataclass(frozen=True)
class IncidentNotification(Notification):
    incidents: Sequence[Incident] = ()  # those that are news, ranked
    continuing: int = 0  # sent before, and still going on
    period: Period = "day"

    @property
    def headline(self) -> str:
        if self.notices and not self.incidents:
            return super().headline
        news = counted(len(self.incidents), "new incident") if self.incidents else "no new incidents"
        return f"{news}, {range_name(self.days[0], self.days[-1], self.period)}"

    @property
    def closing(self) -> Sequence[str]:
        unlisted = len(self.incidents) - LISTED
        more = [f"{unlisted:,} more on the review page."] if unlisted > 0 else []
        going_on = [f"Still going on: {counted(self.continuing, 'incident')} sent before."]
        return [*more, *(going_on if self.continuing else []), *self.summary]

    def link(self, root: str) -> str:
        if not self.days:
            return super().link(root)
        return IncidentLinks(root).to("incidents", day=self.days[-1], days=(self.days[-1] - self.days[0]).days + 1)

    def email(self, root: str) -> str:
        template = template_of(type(self), "incident_email.html")
        return template.render(message=self, root=root, links=IncidentLinks(root), listed=self.incidents[:LISTED])

    def slack_items(self, root: str) -> list[tuple[str, str, str]]:
        links, listed = IncidentLinks(root), self.incidents[:LISTED]
        return [(each.title, links.incident(each.id), f"{each.kind_label}. {each.description}") for each in listed]

    def json(self, root: str) -> dict[str, Any]:
        incidents = [_as_json(each, IncidentLinks(root)) for each in self.incidents]
        return super().json(root) | {"incidents": incidents, "continuing": self.continuing}


def _as_json(incident: Incident, links: IncidentLinks) -> dict[str, Any]:
    return {
        "id": incident.id,
        "url": links.incident(incident.id),
        **incident.customer_columns,
        **{key: getattr(incident, key).isoformat() for key in ("day", "start", "end")},
        **{key: formatting.finite(getattr(incident, key)) for key in ("actual", "expected", "surprise")},
        **{key: getattr(incident, key) for key in ("metric", "kind", "description", "drivers", "members")},
    }

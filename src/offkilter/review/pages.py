"""Each page of one pipeline as HTML. Whoever serves them has checked who is asking."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError
from offkilter.review import incidents
from offkilter.review.customer_views import customer_lines, customer_view, select_customers, statuses_on
from offkilter.review.evaluation import supervised_health
from offkilter.review.health import anomaly_health
from offkilter.review.incident_views import cards, day_strip, find_incident, incident_view
from offkilter.review.incidents import Filter, Incident
from offkilter.review.incidents_csv import incidents_csv
from offkilter.review.links import Links
from offkilter.review.results import Results, among
from offkilter.review.run_times import RunState, run_times
from offkilter.review.templating import render

INCIDENTS_A_PAGE = 20
CUSTOMERS_A_PAGE = 50
_WEEK = timedelta(days=7)


class NotFound(OffkilterError):
    pass


@dataclass(frozen=True)
class Paging:
    page: int
    pages: int
    total: int


@dataclass(frozen=True)
class Pages:
    results: Results
    links: Links
    can_judge: bool = False
    pipelines: Sequence[tuple[str, str]] = ()  # name and address of each one that the reader may see
    live: bool = True  # False in the one-file report
    run_states: Callable[[], Sequence[RunState]] = list  # as the scheduler has them

    @property
    def has_incidents(self) -> bool:
        return self.results.pipeline.kind == "anomaly"

    @property
    def mute_until(self) -> date:
        """What the date beside the mute button starts as."""
        return (self.results.last_day or date.today()) + _WEEK

    def render(self, template: str, **values: Any) -> str:
        return render(template, site=self, links=self.links, pipeline=self.results.pipeline, **values)

    def _page(self, view: str, tab: str, title: str, values: dict[str, Any]) -> str:
        return self.render("page.html", view=view, tab=tab, title=title, **values)

    def incidents(self, wanted: Filter, page: int = 1) -> str:
        if not self.has_incidents:
            return self.health()
        return self._page("incidents", "incidents", "Incidents", self.incidents_values(wanted, page, INCIDENTS_A_PAGE))

    def incidents_values(self, wanted: Filter, page: int, size: int) -> dict[str, Any]:
        results = self.results
        first, last = incidents.span(results, wanted)
        matching = incidents.matching(results, wanted)
        rows = incidents.ranked(incidents.between(matching, first, last))
        shown, paging = _one_page(rows, page, size)
        waiting = matching.filter(pc.field("verdict").is_null() & ~among("id", rows["id"]))
        as_of = wanted.as_of or results.last_judged
        return {
            "wanted": wanted,
            "query": asdict(wanted) | {"as_of": None},
            "same_list": asdict(wanted) | {"day": last, "as_of": as_of.isoformat() if wanted.verdict else None},
            "first": first,
            "last": last,
            "cards": cards(results, incidents.describe(results, shown)),
            "found_only": [],
            "paging": paging,
            "open": rows["verdict"].null_count,
            "open_earlier": len(pc.unique(incidents.between(waiting, last - _WEEK + timedelta(days=1), last)["id"])),
            "strip": day_strip(results, matching, last),
            "statuses": statuses_on(results, first, last),
        }

    def incidents_csv(self, wanted: Filter) -> bytes:
        return incidents_csv(self.results, wanted)

    def incident(self, id: str, day: date | None = None) -> str:
        incident = self._find(id, day)
        return self._page("incident", "incidents", incident.title, incident_view(self.results, incident))

    def verdict(self, id: str, refusal: str = "") -> str:
        """The part of a page that a verdict changes."""
        return self.render("verdict.html", incident=self._find(id), refusal=refusal)

    def _find(self, id: str, day: date | None = None) -> Incident:
        if incident := find_incident(self.results, id, day):
            return incident
        raise NotFound("There is no such incident. Late or corrected data may have withdrawn it.")

    def customers(self, text: str = "", status: str = "", page: int = 1, day: date | None = None) -> str:
        values = self.customers_values(text, status, day, page, CUSTOMERS_A_PAGE)
        return self._page("customers", "customers", "Customers", values)

    def customers_values(self, text: str, status: str, day: date | None, page: int, size: int) -> dict[str, Any]:
        day = day or self.results.last_day
        shown, paging = _one_page(select_customers(self.results, day, text, status), page, size)
        return {
            "query": {"customer": text, "status": status, "day": day},
            "listed": CUSTOMERS_A_PAGE,
            "lines": customer_lines(self.results, shown),
            "paging": paging,
        }

    def customer(self, id: str) -> str:
        view = customer_view(self.results, id) if self.has_incidents else None
        if view is None:
            raise NotFound(f'The published results have no customer "{id}".')
        return self._page("customer", "customers", view["customer"].label, view)

    def health(self) -> str:
        return self._page("health", "health", "Health", self.health_values())

    def health_values(self) -> dict[str, Any]:
        of_kind = anomaly_health if self.has_incidents else supervised_health
        return {"health": of_kind(self.results), "times": run_times(self.results, self.run_states())}


def notice_page(title: str, text: str, pipelines: Sequence[tuple[str, str]] = ()) -> str:
    """A page that has only something to say, and perhaps pipelines to choose from."""
    return render("notice.html", title=title, text=text, pipelines=pipelines)


def _one_page(rows: pa.Table, page: int, size: int) -> tuple[pa.Table, Paging]:
    pages = max(1, math.ceil(rows.num_rows / size))
    page = min(max(page, 1), pages)
    return rows.slice((page - 1) * size, size), Paging(page, pages, rows.num_rows)

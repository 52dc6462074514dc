"""The addresses of an anomaly pipeline's pages, and the verdicts that are given on them."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any, ClassVar

from pydantic import BaseModel

from offkilter.anomaly.incidents.published import Incident, IncidentLinks
from offkilter.anomaly.incidents.verdicts import LABELS, VerdictChanged, record_verdict, undo_verdict
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.customer_views import customer_list, customer_view
from offkilter.anomaly.review.filters import IncidentFilter
from offkilter.anomaly.review.health import anomaly_health
from offkilter.anomaly.review.incident_views import find_incident, incident_list, incident_view, incidents_csv
from offkilter.anomaly.review.report import report_views
from offkilter.presentation.links import Links
from offkilter.review.customers import CUSTOMERS_A_PAGE, SeriesPages
from offkilter.review.pages import NotFound, Reply, SaneDate, View

_INCIDENTS_A_PAGE = 20
_USUAL_MUTE = timedelta(days=7)


class VerdictBody(BaseModel):
    verdict: str
    until: SaneDate | None = None


class AnomalyPages(SeriesPages):
    tabs = ("incidents", "customers", "health")
    routes: ClassVar[Mapping[tuple[str, str], str]] = {
        ("GET", "incidents.csv"): "incidents_csv",
        ("GET", "incidents/{id}"): "incident",
        ("GET", "customer"): "customer",
        ("POST", "incidents/{id}/verdict"): "judge",
        ("DELETE", "incidents/{id}/verdict"): "undo",
    }
    health_template = "anomaly_health.html"
    results_type, links_type = AnomalyResults, IncidentLinks
    results: AnomalyResults

    def incidents(self, query: IncidentFilter, page: int = 1) -> View:
        return incident_list(self.results, query, page, _INCIDENTS_A_PAGE)

    def incidents_csv(self, query: IncidentFilter) -> Reply:
        filename = f"{self.results.pipeline.name}-incidents.csv"
        return Reply(incidents_csv(self.results, query), media_type="text/csv", filename=filename)

    def incident(self, id: str, day: SaneDate | None = None) -> View:
        return incident_view(self.results, self._find(id, day))

    def customers(self, customer: str = "", status: str = "", page: int = 1, day: SaneDate | None = None) -> View:
        return customer_list(self.results, day, customer.strip(), status, page, CUSTOMERS_A_PAGE)

    def customer(self, id: str = "") -> View:
        if view := customer_view(self.results, id):
            return view
        raise NotFound(f'The published results have no customer "{id}".')

    def judge(self, id: str, body: VerdictBody, replaces: str | None = None) -> Reply:
        store, user = self.results.store, self.user
        return self._write(id, lambda: record_verdict(store, id, body.verdict, user, body.until, replaces=replaces))

    def undo(self, id: str, replaces: str | None = None) -> Reply:
        return self._write(id, lambda: undo_verdict(self.results.store, id, self.user, replaces=replaces))

    def health_values(self) -> dict[str, Any] | None:
        return anomaly_health(self.results)

    def report(self, days: int | None) -> tuple[Links, dict[str, View]]:
        links, views = report_views(self.results, days)
        return links, views | {links.to("health"): self.health()}

    def render(self, template: str, **values: Any) -> str:
        mute_until = (self.results.last_day or date.today()) + _USUAL_MUTE
        return super().render(template, mute_until=mute_until, VERDICTS=LABELS, **values)

    def _write(self, id: str, write: Callable[[], object]) -> Reply:
        """Answers with the verdict that is current afterwards, also if it is someone else's."""
        try:
            write()
        except VerdictChanged as refusal:
            return Reply(self.render("verdict.html", incident=self._find(id), refusal=refusal), 409)
        return Reply(self.render("verdict.html", incident=self._find(id)))

    def _find(self, id: str, day: date | None = None) -> Incident:
        if incident := find_incident(self.results, id, day):
            return incident
        raise NotFound("There is no such incident. Late or corrected data may have withdrawn it.")

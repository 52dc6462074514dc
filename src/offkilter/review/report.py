"""The review pages as one HTML file that needs no server and no network."""

from datetime import UTC, datetime
from pathlib import Path

from offkilter.errors import OffkilterError
from offkilter.pipeline import Pipeline
from offkilter.review.customer_views import customer_view
from offkilter.review.incident_views import incident_view
from offkilter.review.incidents import Filter
from offkilter.review.links import Anchors
from offkilter.review.pages import Pages
from offkilter.review.results import Results

REPORT_DAYS = 30
MOST_INCIDENTS = 100  # each adds its own charts and its customer's to the file


def write_report(pipeline: Pipeline, path: Path, *, days: int | None = None, backtest: bool = False) -> None:
    """The top incidents of the last days, a page for each of them and for each customer listed, and health."""
    html = _report(Results.latest(pipeline, backtest=backtest), days, backtest)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise OffkilterError(f"{path}: can not write the report: {error.strerror}.") from None


def _report(results: Results, days: int | None, backtest: bool) -> str:
    pages = Pages(results, Anchors(""), live=False)
    sections = []
    if pages.has_incidents:
        scored = results.manifest.scored
        all_days = (max(scored) - min(scored)).days + 1 if scored else 1
        days = min(days or (all_days if backtest else REPORT_DAYS), all_days)
        listing = pages.incidents_values(Filter(days=days), 1, MOST_INCIDENTS)
        customers = pages.customers_values("", "", 1)
        incidents = [card.incident for card in listing["cards"]]
        ids = {each.customer.id for each in incidents if each.customer} | {
            row["customer"] for row in customers["lines"]
        }
        views = {id: view for id in sorted(ids) if (view := customer_view(results, id))}
        links = Anchors("", {incident.id for incident in incidents}, views.keys())
        pages = Pages(results, links, live=False)
        sections += [(links.incidents(), "incidents", "incidents", listing)]
        sections += [
            (links.incident(each.id), "incidents", "incident", incident_view(results, each)) for each in incidents
        ]
        sections += [(links.customers(), "customers", "customers", customers)]
        sections += [(links.customer(id), "customers", "customer", view) for id, view in views.items()]
    sections += [(pages.links.health(), "health", "health", pages.health_values())]
    rendered = [
        (anchor.removeprefix("#"), tab, pages.render(f"{view}.html", **values))
        for anchor, tab, view, values in sections
    ]
    title = "Backtest" if backtest else "Report"
    return pages.render("report.html", title=title, tab=rendered[0][1], sections=rendered, written=datetime.now(UTC))

"""The review pages as one HTML file that needs no server and no network."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.review.customer_views import customer_view
from offkilter.review.incident_views import Card, cards, incident_view
from offkilter.review.incidents import Filter, between, describe, ranked
from offkilter.review.links import Anchors
from offkilter.review.pages import CUSTOMERS_A_PAGE, Pages
from offkilter.review.results import Results, among

REPORT_DAYS = 30
MOST_INCIDENTS = 100  # each adds its own charts and its customer's to the file
MOST_SEARCHED = 20_000  # customers, and days of incidents: each adds a line that shows when a filter finds it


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
        scored = results.scored_days
        all_days = (max(scored) - min(scored)).days + 1 if scored else 1
        days = min(days or (all_days if backtest else REPORT_DAYS), all_days)
        listing = _listing(pages, days)
        customers = pages.customers_values("", "", None, 1, MOST_SEARCHED)
        incidents = [card.incident for card in [*listing["cards"], *listing["found_only"]]][:MOST_INCIDENTS]
        held = defaultdict(list)
        for each in incidents:
            held[each.id].append(each.day)
        ids = {each.customer.id for each in incidents if each.customer}
        ids |= {row["customer"] for row in customers["lines"][:CUSTOMERS_A_PAGE]}
        views = {id: view for id in sorted(ids) if (view := customer_view(results, id))}
        links = Anchors("", held, views.keys())
        pages = Pages(results, links, live=False)
        sections += [(links.incidents(), "incidents", "incidents", listing)]
        sections += [
            (links.incident(each.id, each.day), "incidents", "incident", incident_view(results, each))
            for each in incidents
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


def _listing(pages: Pages, days: int) -> dict[str, Any]:
    """The top incidents, and what only a filter shows: the rest, the members of fleet incidents, and other days."""
    results, listing = pages.results, pages.incidents_values(Filter(days=days), 1, MOST_INCIDENTS)
    rows = between(results.incidents, listing["first"], listing["last"])
    listed = {(card.incident.id, card.incident.day) for card in listing["cards"]}
    # Each incident's most surprising day comes before the other days of any, so that the limit drops those first.
    unlisted = ranked(rows.filter(~among("id", [id for id, _ in listed]))).slice(0, MOST_SEARCHED)
    held = listed | set(zip(unlisted["id"].to_pylist(), unlisted["day"].to_pylist(), strict=True))
    is_other_day = [key not in held for key in zip(rows["id"].to_pylist(), rows["day"].to_pylist(), strict=True)]
    other_days = rows.filter(pa.array(is_other_day, pa.bool_())).sort_by([("surprise", "descending")])
    found = describe(results, pa.concat_tables([unlisted, other_days]).slice(0, MOST_SEARCHED))
    room = MOST_INCIDENTS - len(listed)
    found_only = [*cards(results, found[:room]), *(Card(each, None, None) for each in found[room:])]
    return listing | {"found_only": found_only, "unsearched": rows.num_rows - len(listed) - len(found)}

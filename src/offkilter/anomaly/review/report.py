"""What the one-file report holds: the top incidents and customers, and a page for each of them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa

from offkilter.anomaly.incidents.published import IncidentLinks, describe, ranked
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.customer_views import customer_list, customer_view
from offkilter.anomaly.review.filters import IncidentFilter, between
from offkilter.anomaly.review.incident_views import Card, cards, incident_list, incident_view
from offkilter.hashing import digest
from offkilter.presentation.results import among
from offkilter.review.customers import CUSTOMERS_A_PAGE, MOST_SEARCHED
from offkilter.review.pages import View

MOST_INCIDENTS = 100  # each adds its own charts and its customer's to the file


@dataclass(frozen=True)
class Anchors(IncidentLinks):
    """What the report does not hold has no address, and is shown without a link."""

    held_incidents: Mapping[str, Sequence[date]]  # the days that have a page
    held_customers: Collection[str]

    def incident(self, id: str, day: date | None = None) -> str:
        days = self.held_incidents.get(id)
        return f"#incident-{digest(id)}{f'-{day}' if day in days[1:] else ''}" if days else ""

    def customer(self, id: str) -> str:
        return f"#customer-{digest(id)}" if id in self.held_customers else ""


def report_views(results: AnomalyResults, days: int | None) -> tuple[Anchors, dict[str, View]]:
    scored = results.scored_days
    all_days = (max(scored) - min(scored)).days + 1 if scored else 1
    listing = _listing(results, min(days or all_days, all_days))
    customers = customer_list(results, None, "", "", 1, MOST_SEARCHED)
    incidents = [card.incident for card in [*listing.values["cards"], *listing.values["found_only"]]][:MOST_INCIDENTS]
    held = defaultdict(list)
    for each in incidents:
        held[each.id].append(each.day)
    ids = {each.customer.id for each in incidents if each.customer}
    ids |= {row["customer"] for row in customers.values["lines"][:CUSTOMERS_A_PAGE]}
    customer_views = {id: view for id in sorted(ids) if (view := customer_view(results, id))}
    links = Anchors("", held, customer_views.keys())
    return links, {
        links.to("incidents"): listing,
        **{links.incident(each.id, each.day): incident_view(results, each) for each in incidents},
        links.to("customers"): customers,
        **{links.customer(id): view for id, view in customer_views.items()},
    }


def _listing(results: AnomalyResults, days: int) -> View:
    """The top incidents, and what only a filter shows: the rest, the members of fleet incidents, and other days."""
    view = incident_list(results, IncidentFilter(days=days), 1, MOST_INCIDENTS)
    rows = between(results.incidents, view.values["first"], view.values["last"])
    listed = {(card.incident.id, card.incident.day) for card in view.values["cards"]}
    # Each incident's most surprising day comes before the other days of any, so that the limit drops those first.
    unlisted = ranked(rows.filter(~among("id", [id for id, _ in listed]))).slice(0, MOST_SEARCHED)
    held = listed | set(zip(unlisted["id"].to_pylist(), unlisted["day"].to_pylist(), strict=True))
    is_other_day = [key not in held for key in zip(rows["id"].to_pylist(), rows["day"].to_pylist(), strict=True)]
    other_days = rows.filter(pa.array(is_other_day, pa.bool_())).sort_by([("surprise", "descending")])
    found = describe(results, pa.concat_tables([unlisted, other_days]).slice(0, MOST_SEARCHED))
    room = MOST_INCIDENTS - len(listed)
    found_only = [*cards(results, found[:room]), *(Card(each) for each in found[room:])]
    unsearched = rows.num_rows - len(listed) - len(found)
    return replace(view, values=view.values | {"found_only": found_only, "unsearched": unsearched})

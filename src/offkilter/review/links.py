"""The address of each view: a URL in Airflow, an anchor in the one-file report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from urllib.parse import quote, urlencode

from offkilter.hashing import digest


@dataclass(frozen=True)
class Links:
    page: str  # the pipeline's first page, ending in "/"

    def _to(self, path: str, query: dict[str, Any]) -> str:
        given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        return f"{self.page}{path}?{given}" if given else f"{self.page}{path}"

    def incidents(self, **query: Any) -> str:
        return self._to("", query)

    def csv(self, **query: Any) -> str:
        return self._to("incidents.csv", query)

    def incident(self, id: str, day: date | None = None) -> str:
        """Without a day, it opens on its first."""
        return self._to(f"incidents/{quote(id, safe='')}", {"day": day})

    def customers(self, **query: Any) -> str:
        return self._to("customers", query)

    def customer(self, id: str) -> str:
        # In the query, because a browser would resolve an id such as ".." in a path.
        return f"{self.page}customer?{urlencode({'id': id})}"

    def health(self) -> str:
        return self._to("health", {})


@dataclass(frozen=True)
class Anchors(Links):
    """What the report does not hold has no address, and is shown without a link."""

    held_incidents: Mapping[str, Sequence[date]] = field(default_factory=dict)  # the days that have a page
    held_customers: Collection[str] = ()

    def _to(self, path: str, query: dict[str, Any]) -> str:
        return f"#{path or 'incidents'}"

    def incident(self, id: str, day: date | None = None) -> str:
        days = self.held_incidents.get(id)
        return f"#incident-{digest(id)}{f'-{day}' if day in days[1:] else ''}" if days else ""

    def customer(self, id: str) -> str:
        return f"#customer-{digest(id)}" if id in self.held_customers else ""

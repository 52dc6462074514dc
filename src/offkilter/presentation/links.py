"""The address of each page: a URL in Airflow, an anchor in the one-file report."""

from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlencode


@dataclass(frozen=True)
class Links:
    root: str  # the pipeline's address, ending in "/". The report has none.
    home: ClassVar[str] = ""  # a page that is linked to by the root alone

    def to(self, path: str, /, **query: Any) -> str:
        if not self.root:
            return f"#{path}"
        address = self.root if path == self.home else f"{self.root}{path}"
        given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        return f"{address}?{given}" if given else address


class CustomerLinks(Links):
    def customer(self, id: str) -> str:
        # In the query, because a browser would resolve an id such as ".." in a path.
        return f"{self.root}customer?{urlencode({'id': id})}"

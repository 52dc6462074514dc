"""A pipeline's review pages. Whoever serves them has checked who is asking."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

import pyarrow as pa
from pydantic import Field

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.kinds import KINDS
from offkilter.presentation.links import Links
from offkilter.presentation.results import Results
from offkilter.presentation.templating import template_of
from offkilter.review.assets import ASSETS
from offkilter.review.run_times import RunState, run_times

# For a date in a request. It leaves room to add days and to take them away.
SaneDate = Annotated[date, Field(ge=date(1900, 1, 1), le=date(9000, 1, 1))]


class NotFound(OffkilterError):
    pass


@dataclass(frozen=True)
class View:
    """A page without its frame, which differs between Airflow and the report."""

    template: str
    title: str
    tab: str
    values: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """An answer that is not a page: a piece of one, or with a `filename` a download."""

    body: str | bytes
    status: int = 200
    media_type: str = "text/html"
    filename: str = ""


@dataclass(frozen=True)
class Pages:
    """A Health page with run times. A kind adds methods that return a `View` or a `Reply`, and lists them below.

    A method's parameters are filled from the path and the query, and checked against their annotations. One that is
    called `query` gets the whole query, and one called `body` a write's JSON.
    """

    # Methods that are in the navigation and the report, each at the path of its name. The first is also at the root.
    tabs: ClassVar[Sequence[str]] = ("health",)
    # The other methods, by HTTP method and path. POST and DELETE need permission to edit the DAG.
    routes: ClassVar[Mapping[tuple[str, str], str]] = {}
    health_template: ClassVar[str] = ""  # shows `health_values` above the run times, under the name `health`
    results_type: ClassVar[type[Results]] = Results
    links_type: ClassVar[type[Links]] = Links

    results: Results
    links: Links
    can_edit: bool = False
    user: str = ""  # who is writing
    pipelines: Sequence[tuple[str, str]] = ()  # name and address of each one that the reader may see
    file_error: str = ""  # where the pipeline is what its file last said without one
    run_states: Callable[[], Sequence[RunState]] = list  # as the scheduler has them

    @property
    def live(self) -> bool:
        """False in the one-file report."""
        return bool(self.links.root)

    def health(self) -> View:
        times = run_times(self.results, self.run_states())
        return View("health.html", "Health", "health", {"health": self.health_values(), "times": times})

    def health_values(self) -> dict[str, Any] | None:
        """None while there are no results."""
        return {} if self.results.manifest.number else None

    def report(self, days: int | None) -> tuple[Links, dict[str, View]]:
        """The report's links, and its views by anchor, about the last `days` or else about all."""
        return self.links, {self.links.to(tab): getattr(self, tab)() for tab in self.tabs}

    def page(self, view: View) -> str:
        return self.render("page.html", view=view.template, title=view.title, tab=view.tab, **view.values)

    def render(self, template: str, **values: Any) -> str:
        """Every template also gets `site`, `links`, `pipeline`, and the shared macros as `parts`."""
        shared = {"site": self, "links": self.links, "pipeline": self.results.pipeline}
        parts = template_of(type(self), "parts.html").make_module(shared)
        return template_of(type(self), template).render(ASSETS | shared, parts=parts, **values)


def pages_of(pipeline: Pipeline, root: str, **fields: Any) -> Pages:
    pages: type[Pages] = resolve_name(KINDS[pipeline.kind].pages)
    return pages(pages.results_type.latest(pipeline), pages.links_type(root), **fields)


def notice_page(title: str, text: str, pipelines: Sequence[tuple[str, str]] = ()) -> str:
    """A page that has only something to say, and perhaps pipelines to choose from."""
    return template_of(Pages, "notice.html").render(ASSETS, title=title, text=text, pipelines=pipelines)


def paginate(rows: pa.Table, page: int, size: int) -> tuple[pa.Table, dict[str, int]]:
    """One page of the rows, and what the `pager` macro needs to lead to the others."""
    pages = max(1, math.ceil(rows.num_rows / size))
    page = min(max(page, 1), pages)
    return rows.slice((page - 1) * size, size), {"page": page, "pages": pages, "total": rows.num_rows}

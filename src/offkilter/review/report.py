"""The review pages as one HTML file that needs no server and no network."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.kinds import KINDS
from offkilter.review.pages import Pages

_DEFAULT_DAYS = 30


def write_report(pipeline: Pipeline, path: Path, *, days: int | None = None, backtest: bool | str = False) -> None:
    kind: type[Pages] = resolve_name(KINDS[pipeline.kind].pages)
    pages = kind(kind.results_type.latest(pipeline, backtest=backtest), kind.links_type(""))
    links, views = pages.report(days or (None if backtest else _DEFAULT_DAYS))
    pages = replace(pages, links=links)
    sections = [(anchor[1:], view.tab, pages.render(view.template, **view.values)) for anchor, view in views.items()]
    title = f"Backtest {backtest}" if isinstance(backtest, str) else "Backtest" if backtest else "Report"
    html = pages.render("report.html", title=title, tab=pages.tabs[0], sections=sections, written=datetime.now(UTC))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise OffkilterError(f"{path}: can not write the report: {error.strerror}.") from None

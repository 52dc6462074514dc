"""The review pages as one HTML file that needs no server and no network."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.review.pages import pages_of

_DEFAULT_DAYS = 30


def write_report(pipeline: Pipeline, path: Path, *, days: int | None = None, backtest: bool = False) -> None:
    pages = pages_of(pipeline, "", backtest=backtest)
    links, views = pages.report(days or (None if backtest else _DEFAULT_DAYS))
    pages = replace(pages, links=links)
    sections = [(anchor[1:], view.tab, pages.render(view.template, **view.values)) for anchor, view in views.items()]
    title = "Backtest" if backtest else "Report"
    html = pages.render("report.html", title=title, tab=pages.tabs[0], sections=sections, written=datetime.now(UTC))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise OffkilterError(f"{path}: can not write the report: {error.strerror}.") from None

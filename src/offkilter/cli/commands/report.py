from pathlib import Path
from typing import Annotated

import typer

from offkilter.cli.console import Backtest, PipelineFile
from offkilter.errors import OffkilterError


def report(
    file: PipelineFile,
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="<name>-report.html")] = None,
    days: Annotated[
        int | None, typer.Option(min=1, help="Days of incidents.", show_default="30, or a whole backtest")
    ] = None,
    backtest: Backtest = False,
) -> None:
    """Write the review pages as one HTML file that works offline, and print its path."""
    from offkilter.config import load_pipeline
    from offkilter.review.report import write_report

    pipeline = load_pipeline(file)
    path = (out or Path(f"{pipeline.name}-report.html")).absolute()
    if path.suffix.lower() not in {".html", ".htm"}:
        raise OffkilterError(f"--out: {path.name} must end in .html.")
    write_report(pipeline, path, days=days, backtest=backtest)
    print(path)

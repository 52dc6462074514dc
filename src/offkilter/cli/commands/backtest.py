from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, parse_day


def backtest(
    file: PipelineFile,
    first: Annotated[date, typer.Option("--from", parser=parse_day, metavar="YYYY-MM-DD", help="The first day.")],
    last: Annotated[date, typer.Option("--to", parser=parse_day, metavar="YYYY-MM-DD", help="The last day.")],
    known: Annotated[
        Path | None,
        typer.Option("--known", "--incidents", metavar="FILE", help="Known incidents: customer, start and end."),
    ] = None,
) -> None:
    """Replay past days as daily runs would, and leave live results alone."""
    from offkilter.cli.backtesting import run_backtest

    typer.echo("\n".join(run_backtest(file, first, last, known)))

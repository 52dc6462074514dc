from typing import Annotated

import typer

from offkilter import read
from offkilter.cli.console import Backtest, Out, PipelineFile


def export(
    file: PipelineFile,
    table: Annotated[str, typer.Argument(help="Such as incidents, customers, scores or predictions.")],
    backtest: Backtest = False,
    out: Out = None,
) -> None:
    """Write a published table as CSV to standard output, or to a file."""
    from offkilter.cli.results import write_result

    write_result(read(file, table, backtest=backtest), out)

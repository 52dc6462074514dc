from typing import Annotated

import typer

from offkilter.cli.console import Backtest, Out, PipelineFile


def query(
    file: PipelineFile,
    sql: Annotated[str, typer.Argument(help="In DuckDB's dialect.")],
    backtest: Backtest = False,
    out: Out = None,
) -> None:
    """Run SQL over the published tables, and write the result as CSV."""
    from offkilter.cli.results import write_result
    from offkilter.config import load_pipeline
    from offkilter.store import Store
    from offkilter.store.query import query_tables

    write_result(query_tables(Store.of(load_pipeline(file), backtest=backtest), sql), out)

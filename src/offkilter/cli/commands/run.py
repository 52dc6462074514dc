from datetime import date
from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, parse_day


def run(
    file: PipelineFile,
    day: Annotated[
        date | None,
        typer.Option(
            "--date", parser=parse_day, metavar="YYYY-MM-DD", help="Default: the last complete day with data."
        ),
    ] = None,
    airflow: Annotated[bool, typer.Option("--airflow", help="Run the DAG in an embedded Airflow.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Retrain every model, due or not.")] = False,
    score_only: Annotated[bool, typer.Option("--score-only", help="Use the current models as they are.")] = False,
) -> None:
    """Run a pipeline once."""
    from offkilter.cli.running import run_pipeline

    run_pipeline(file, day=day, airflow=airflow, force=force, score_only=score_only)

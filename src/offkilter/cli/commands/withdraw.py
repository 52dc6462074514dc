from datetime import date
from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, console, parse_day


def withdraw(
    file: PipelineFile,
    first: Annotated[date, typer.Option("--from", parser=parse_day, metavar="YYYY-MM-DD")],
    last: Annotated[date, typer.Option("--to", parser=parse_day, metavar="YYYY-MM-DD")],
    yes: Annotated[
        bool, typer.Option("--yes", help="Also drop the days that the source can not supply again.")
    ] = False,
) -> None:
    """Drop some days' history and results, and read them again from what the source holds now."""
    from offkilter.cli.running import run_pipeline
    from offkilter.config import load_pipeline
    from offkilter.plurals import counted
    from offkilter.series.withdraw import withdraw_range

    done = withdraw_range(load_pipeline(file), first, last, yes=yes)
    if done.unsupplied:
        fate = "They are dropped for good." if yes else "They were kept. Add --yes to drop them for good."
        days = ", ".join(map(str, done.unsupplied))
        console.print(f"The source can not supply {counted(len(done.unsupplied), 'day')} again in full: {days}. {fate}")
    if done.dropped:
        console.print(f"Withdrew {counted(len(done.dropped), 'day')}. Verdicts stay.")
        if done.day:
            run_pipeline(file, day=done.day)
        else:
            console.print("The next run reads whatever the source holds of them.")
    if done.unsupplied and not yes:
        raise typer.Exit(1)

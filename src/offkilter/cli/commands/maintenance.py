"""Commands that change a store between runs."""

from contextlib import suppress
from datetime import date
from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, console, parse_day
from offkilter.cli.running import log_folder, run_pipeline, update_outputs
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.plurals import counted
from offkilter.store import Store
from offkilter.store.backtests import backtest_names


def forget(file: PipelineFile, customer: Annotated[str, typer.Argument(help="The id, as the tables have it.")]) -> None:
    """Erase one customer from the store, old versions too, and keep it out."""
    from offkilter.maintenance.forget import forget_customer

    pipeline = load_pipeline(file)
    store = Store.of(pipeline)
    kept = backtest_names(store)
    forget_customer(pipeline, customer)
    for log in log_folder(pipeline).glob("*"):
        log.unlink()
    console.print(f'Erased "{customer}" from {store.root}. Later runs leave its rows out; the source is untouched.')
    if kept:
        console.print(f"Deleted {counted(len(kept), 'backtest')}: {', '.join(kept)}.")
    try:
        update_outputs(pipeline)
    except OffkilterError as error:
        raise OffkilterError(f'An output may still hold the rows of "{customer}". {error}') from None


def repair(
    file: PipelineFile,
    yes: Annotated[bool, typer.Option("--yes", help="Also drop what can not be made again.")] = False,
) -> None:
    """Check every file of the store, and make again what is damaged."""
    from offkilter.maintenance.repair import repair_store

    outcome = repair_store(load_pipeline(file), drop=yes)
    for remedy in outcome.remedies:
        console.print(f"{remedy.uri} is damaged. The repair: {remedy.effect}.", style="red" if remedy.loses else None)
    if not outcome.made:
        raise OffkilterError(
            "Nothing was changed, since the repair would lose data. Restore those files from a backup, or give --yes."
        )
    if outcome.needs_run:
        console.print("Running the pipeline. If this run fails, the next one finishes the repair.")
        run_pipeline(file, day=outcome.day)
    console.print("The store is repaired." if outcome.remedies else "No file of the store is damaged.")


def rollback(file: PipelineFile) -> None:
    """Make the previous models current, and hold them until a forced retrain."""
    from offkilter.maintenance.rollback import roll_back

    current = roll_back(load_pipeline(file))
    console.print(f"Model version {current.name} is current again, until a run with --force or a promotion.")
    console.print("Published results are as they were. To replace them, run again, with --date for an earlier day.")


def withdraw(
    file: PipelineFile,
    first: Annotated[date, typer.Option("--from", parser=parse_day, metavar="YYYY-MM-DD")],
    last: Annotated[date, typer.Option("--to", parser=parse_day, metavar="YYYY-MM-DD")],
    yes: Annotated[
        bool, typer.Option("--yes", help="Also drop the days that the source can not supply again.")
    ] = False,
) -> None:
    """Drop some days' history and results, and read them again from what the source holds now."""
    from offkilter.series.withdraw import withdraw_range

    pipeline = load_pipeline(file)
    done = withdraw_range(pipeline, first, last, yes=yes)
    if done.unsupplied:
        fate = "The rows that it lacks are dropped for good."
        fate = fate if yes else "Nothing of that was changed. Add --yes to keep only the rows that it still has."
        days = ", ".join(map(str, done.unsupplied))
        console.print(f"The source can not supply {counted(len(done.unsupplied), 'day')} again in full: {days}. {fate}")
    if done.dropped:
        console.print(f"Withdrew {counted(len(done.dropped), 'day')}. Verdicts stay.")
        try:
            if done.day:
                run_pipeline(file, day=done.day)
        except OffkilterError:
            with suppress(OffkilterError):  # the run's error comes first
                update_outputs(pipeline)
            raise
        if not done.day:
            console.print("The next run reads whatever the source holds of them.")
            update_outputs(pipeline)
    if done.unsupplied and not yes:
        raise typer.Exit(1)

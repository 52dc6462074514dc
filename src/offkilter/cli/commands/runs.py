"""Commands that run a pipeline."""

import signal
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import typer

from offkilter.cli.commands.backtests import grader_of, written_keys
from offkilter.cli.console import KnownFile, PipelineFile, console, parse_day
from offkilter.cli.progress import StageProgress
from offkilter.cli.running import run_log, run_pipeline, start_spark
from offkilter.config import Pipeline, load_pipeline
from offkilter.errors import NoData, NothingToDo, NotReady, OffkilterError
from offkilter.kinds import KINDS
from offkilter.plurals import counted
from offkilter.run.plan import Request
from offkilter.store import Store, stored_as
from offkilter.store.backtests import Draft, checked_name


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
    run_pipeline(file, day=day, airflow=airflow, force=force, score_only=score_only)


def backtest(
    file: PipelineFile,
    first: Annotated[
        date, typer.Option("--from", parser=parse_day, metavar="YYYY-MM-DD", help="The first day, or origin.")
    ],
    last: Annotated[
        date, typer.Option("--to", parser=parse_day, metavar="YYYY-MM-DD", help="The last day, or origin.")
    ],
    known: KnownFile = None,
    step: Annotated[
        str | None,
        typer.Option(help="Between a forecast's origins, such as 7d, 4w or 1mo.", show_default="7d, or one bucket"),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Keep it under this name, to compare it with others.")
    ] = None,
) -> None:
    """Replay past days as daily runs would, and leave live results alone."""
    from offkilter.sources.connector import connector_of

    pipeline, keys = load_pipeline(file), written_keys(file)
    grader, draft = grader_of(pipeline, known), Draft(Store.of(pipeline), checked_name(name))
    if first > last:
        raise OffkilterError(f"--from {first} is after --to {last}.")
    days = resolve_name(KINDS[pipeline.kind].replay)(pipeline, draft.store, first, last, step)
    connector_of(pipeline).sample_files()  # a wrong path must not cost the last backtest
    with run_log(pipeline) as log, draft.begun():
        skipped = _replay(pipeline, draft, days, log)
        if not (manifest := draft.store.latest()).scored:
            raise OffkilterError(f"There is no data to score from {first} to {last}.")
        if skipped:
            console.print(f"Skipped {counted(len(skipped), 'day')} with no data, the first on {skipped[0]}.")
        lines = grader.report(draft.store, first, last, console.print)
    draft.keep(stored_as(pipeline, manifest), keys, first, last)
    typer.echo("\n".join(lines))


def _replay(pipeline: Pipeline, draft: Draft, days: Iterable[tuple[date, bool]], log: Path) -> list[date]:
    """Gives the days that were skipped for want of data."""
    from offkilter.cli.in_process import run_in_process

    with StageProgress() as progress:
        spark, skipped = start_spark(pipeline, log), []
        for day, has_data in days:
            if not has_data:
                skipped.append(day)
                continue
            progress.advance(str(day))
            request = Request(run=f"backtest__{day}_{uuid.uuid4().hex[:4]}", now=datetime.now(UTC), day=day)
            try:
                run_in_process(pipeline, request, spark, backtest=draft.store)
            except (NoData, NothingToDo, NotReady):
                skipped.append(day)
            finally:
                draft.require_intact()
    return skipped


def up(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds the pipeline files.")] = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The web server's port, on 127.0.0.1.")] = 8080,
) -> None:
    """Run Airflow for the pipeline files in a folder, until Ctrl-C."""
    from offkilter_airflow.standalone.up import USER, StandaloneAirflow

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    airflow = StandaloneAirflow(folder.resolve(), port)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with console.status("Starting Airflow"):
            stack.enter_context(airflow.running())
        console.print(f"Airflow   {airflow.url}")
        console.print(f"Review    {airflow.url}/offkilter/")
        console.print(f"Log in    {USER} / {airflow.password}")
        console.print(f"Logs      {airflow.home}")
        console.print("The pipelines now run on their schedules. Ctrl-C stops Airflow.")
        while True:
            time.sleep(2)
            airflow.refresh()

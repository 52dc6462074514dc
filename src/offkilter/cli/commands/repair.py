from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, console
from offkilter.errors import OffkilterError


def repair(
    file: PipelineFile,
    yes: Annotated[bool, typer.Option("--yes", help="Also drop what can not be made again.")] = False,
) -> None:
    """Check every file of the store, and make again what is damaged."""
    from offkilter.cli.running import run_pipeline
    from offkilter.config import load_pipeline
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

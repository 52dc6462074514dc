import getpass
from datetime import date
from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, console, parse_day
from offkilter.errors import OffkilterError


def verdict(
    file: PipelineFile,
    incident: Annotated[str, typer.Argument(help="The id from the incidents table or the incident's page.")],
    verdict: Annotated[str, typer.Argument(help="real, false_alarm, new_normal, mute or undo.")],
    until: Annotated[date | None, typer.Option(parser=parse_day, metavar="DATE", help="A mute's last day.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose verdict it is.", show_default="your login")] = None,
) -> None:
    """Record what you make of an incident, or undo that. The next run acts on it."""
    from offkilter.pipeline import load_pipeline
    from offkilter.store import Store
    from offkilter.verdicts import UNDO, record_verdict, undo_verdict

    store, user = Store.of(load_pipeline(file)), user or getpass.getuser()
    verdict = verdict.lower().replace("-", "_").replace(" ", "_")
    if verdict == UNDO:
        undo_verdict(store, incident, user)
        console.print(f"Undid the last verdict on {incident}.")
        return
    if verdict == "mute" and until is None:
        raise OffkilterError("mute needs --until DATE, the last day that it lasts.")
    members = record_verdict(store, incident, verdict, user, until) - 1
    console.print(f"Recorded {verdict} for {incident}{f' and its {members:,} members' if members else ''}.")

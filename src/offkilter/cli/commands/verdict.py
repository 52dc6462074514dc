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
    from offkilter.anomaly.incidents import verdicts
    from offkilter.config import load_pipeline
    from offkilter.store import Store

    store, user = Store.of(load_pipeline(file)), user or getpass.getuser()
    verdict = verdict.lower().replace("-", "_").replace(" ", "_")
    if verdict == "mute" and until is None:
        raise OffkilterError("mute needs --until DATE, the last day that it lasts.")
    before = verdicts.verdict_on(verdicts.current_lines(verdicts.verdict_log(store)), incident)
    replaces, replaced = (before["action"], verdicts.verdict_in_words(before)) if before else ("", "")
    if verdict == verdicts.UNDO:
        verdicts.undo_verdict(store, incident, user, replaces=replaces)
        console.print(f"Undid the last verdict on {incident}: {replaced}.")
        return
    members = verdicts.record_verdict(store, incident, verdict, user, until, replaces=replaces) - 1
    with_members = f" and {members:,} of its members" if members else ""
    console.print(f"Recorded {verdict} for {incident}{with_members}{replaced and f', in place of {replaced}'}.")

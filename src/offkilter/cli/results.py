"""Showing results: a table for other programs, or a run's summary for a person."""

import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from rich.text import Text

from offkilter.cli.console import console
from offkilter.export import write_csv, write_file
from offkilter.plurals import counted
from offkilter.run.plan import Plan
from offkilter.run.report import run_report
from offkilter.store.published import published_table

_SHOWN_INCIDENTS = 10


def write_result(table: pa.Table, out: Path | None) -> None:
    if out is None:
        write_csv(table, sys.stdout.buffer)
    else:
        write_file(table, out)
        console.print(f"Wrote {counted(table.num_rows, 'row')} to {out}.")


def print_summary(plan: Plan) -> None:
    report = run_report(plan)
    for sentence in report.summary:
        console.print(_printable(sentence))
    for notice in report.notices:
        console.print(_printable(notice), style="yellow")
    if report.days:
        _print_incidents(published_table(plan.store, "incidents", days=report.days), several_days=len(report.days) > 1)


def _print_incidents(incidents: pa.Table, *, several_days: bool) -> None:
    top = incidents.filter(pc.field("parent").is_null()).sort_by([("surprise", "descending")])
    top = top.take(pc.index_in(top["id"].unique(), top["id"]))  # each on its most surprising day
    console.print()
    console.print(f"{counted(top.num_rows, 'incident')}:" if top.num_rows else "No incidents.", style="bold")
    for row in top.slice(0, _SHOWN_INCIDENTS).to_pylist():
        _print_incident(row, "  ", several_days)
        members = incidents.filter((pc.field("parent") == row["id"]) & (pc.field("day") == row["day"]))
        for member in members.slice(0, _SHOWN_INCIDENTS // 2).to_pylist():
            _print_incident(member, "      ", several_days=False)
        if members.num_rows > _SHOWN_INCIDENTS // 2:
            console.print(f"      and {members.num_rows - _SHOWN_INCIDENTS // 2:,} more", style="dim")
    if top.num_rows > _SHOWN_INCIDENTS:
        console.print(f"  and {top.num_rows - _SHOWN_INCIDENTS:,} more; see `offkilter export FILE incidents`")


def _print_incident(row: dict, indent: str, several_days: bool) -> None:
    day = f"{row['day']} " if several_days else ""
    who = (_printable(row["customer"] or "many customers"), "bold")
    id = (f" {row['id']}", "dim")
    console.print(Text.assemble(indent, day, who, (f" ({row['kind']}) ", "cyan"), _printable(row["description"]), id))


def _printable(text: str) -> str:
    """Text from the data must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)

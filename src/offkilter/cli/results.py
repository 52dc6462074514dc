"""Showing results: a table for other programs, or a run's summary for a person."""

import re
import sys
from pathlib import Path

import pyarrow as pa
from rich.text import Text

from offkilter.cli.console import console
from offkilter.export import write_csv, write_file
from offkilter.plurals import counted
from offkilter.run.plan import Plan
from offkilter.run.report import run_report


def write_result(table: pa.Table, out: Path | None) -> None:
    if out is None:
        write_csv(table, sys.stdout.buffer)
    else:
        write_file(table, out)
        console.print(f"Wrote {counted(table.num_rows, 'row')} to {out}.")


def print_summary(plan: Plan) -> None:
    from offkilter.notify.digest import digest_of

    for line in digest_of(plan.pipeline, run_report(plan)).terminal_lines():
        # Text from the data must not drive the terminal.
        console.print(Text.assemble(*((re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style) for text, style in line)))

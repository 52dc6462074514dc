"""Replays past days in a store of their own, and says how the models did."""

import uuid
from datetime import UTC, date, datetime
from pathlib import Path
from pkgutil import resolve_name

from offkilter import files
from offkilter.buckets import days_between
from offkilter.cli.console import console
from offkilter.cli.in_process import run_in_process
from offkilter.cli.progress import StageProgress
from offkilter.cli.running import run_log, start_spark
from offkilter.config import load_pipeline
from offkilter.errors import NothingToDo, NotReady, OffkilterError
from offkilter.kinds import KINDS
from offkilter.plurals import counted
from offkilter.run.plan import Request
from offkilter.sources.connector import connector_of
from offkilter.store import Store


def run_backtest(file: Path, first: date, last: date, known_file: Path | None) -> list[str]:
    """The lines of its report."""
    pipeline = load_pipeline(file)
    if (address := KINDS[pipeline.kind].backtest) is None:
        raise OffkilterError(f"{file.name}: a pipeline of kind {pipeline.kind} has no days to replay.")
    if first > last:
        raise OffkilterError(f"--from {first} is after --to {last}.")
    backtest = resolve_name(address)(pipeline, known_file)
    connector_of(pipeline).list_files()  # a wrong path must not cost the last backtest
    store = Store.of(pipeline, backtest=True)
    files.delete([entry.uri for entry in files.walk(store.root)], below=store.root)
    with run_log(pipeline) as log, StageProgress() as progress:
        spark, skipped = start_spark(pipeline, log), []
        for day in days_between(first, last):
            sources = store.latest().sources
            if sources and day not in sources.days:
                skipped.append(day)
                continue
            progress.advance(str(day))
            request = Request(run=f"backtest__{day}_{uuid.uuid4().hex[:4]}", now=datetime.now(UTC), day=day)
            try:
                run_in_process(pipeline, request, spark, backtest=True)
            except (NothingToDo, NotReady):
                skipped.append(day)
    if not store.latest().scored:
        raise OffkilterError(f"There is no data to score from {first} to {last}.")
    if skipped:
        console.print(f"Skipped {counted(len(skipped), 'day')} with no data, the first on {skipped[0]}.")
    return backtest.report(store, first, last, console.print)

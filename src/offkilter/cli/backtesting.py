"""Replays past days in a store of their own, and says how detection did."""

import uuid
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow.compute as pc

from offkilter import files
from offkilter.anomaly.grading import Known, alerts, grade
from offkilter.buckets import days_between, local_day
from offkilter.cli.console import console
from offkilter.cli.in_process import run_in_process
from offkilter.cli.progress import StageProgress
from offkilter.cli.running import run_log, start_spark
from offkilter.errors import NothingToDo, NotReady, OffkilterError
from offkilter.pipeline import AnomalyPipeline, load_pipeline
from offkilter.plurals import counted
from offkilter.run.plan import Request
from offkilter.source.listing import list_files
from offkilter.source.names import position
from offkilter.source.small import parse_times, read_small_table, small_column
from offkilter.store import Store
from offkilter.store.published import published_table


def run_backtest(file: Path, first: date, last: date, known_file: Path | None) -> list[str]:
    """The lines of its report."""
    pipeline = load_pipeline(file)
    if not isinstance(pipeline, AnomalyPipeline):
        raise OffkilterError(f"{file.name}: only a pipeline of kind anomaly has days to replay.")
    if first > last:
        raise OffkilterError(f"--from {first} is after --to {last}.")
    known = read_known(known_file, pipeline) if known_file else None
    list_files(pipeline.source.path)  # a wrong path must not cost the last backtest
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
    return report(pipeline, store, known and [each for each in known if each.first <= last and each.last >= first])


def read_known(file: Path, pipeline: AnomalyPipeline) -> list[Known]:
    """From the columns `customer`, `start` (or `day`) and, if an incident lasts, `end`."""
    where, zone = file.name, pipeline.source.timezone
    table = read_small_table(str(file.absolute()), expected=["customer", "start", "day", "end"])

    def has(name: str) -> bool:
        return position(name, table.column_names, where) is not None

    opening = "day" if has("day") and not has("start") else "start"
    closing = "end" if has("end") else opening
    starts, ends = (parse_times(table, name, where, zone).to_pylist() for name in (opening, closing))
    customers = small_column(table, "customer", where).to_pylist() if pipeline.source.customer else [None] * len(starts)
    known: list[Known] = []
    for customer, start, end, text in zip(
        customers, starts, ends, small_column(table, closing, where).to_pylist(), strict=True
    ):
        if start is None or local_day(end or start, zone) < local_day(start, zone):
            raise OffkilterError(f"{where}: incident {len(known) + 1} has no {opening}, or ends before it.")
        # An end with a time of day is exclusive, as in the tables. A date alone includes that day.
        end = max((end or start) - timedelta(seconds=":" in (text or "")), start)
        known.append(Known(customer, local_day(start, zone), local_day(end, zone)))
    return known


def report(pipeline: AnomalyPipeline, store: Store, known: list[Known] | None) -> list[str]:
    incidents, customers = published_table(store, "incidents").to_pylist(), published_table(store, "customers")
    days, raised = customers.filter(pc.field("status") == "scored").num_rows, len(alerts(incidents))
    if not days:
        return ["No customer had enough history to be scored on these days."]
    lines = [
        f"{counted(raised, 'alert')} on {counted(days, 'scored customer-day')}.",
        f"Alerts per customer-month: {30 * raised / days:.2f} "
        f"(the budget for false ones is {pipeline.alerts.per_customer_month:g})",
    ]
    if known is None:
        return lines
    if strangers := sorted({each.customer for each in known if each.customer} - set(customers["customer"].to_pylist())):
        console.print(f'The data does not have {counted(len(strangers), "known customer")}, such as "{strangers[0]}".')
    result = grade(incidents, known)
    lines += [
        f"Precision: {_share(result.true_alerts, result.alerts, 'alerts match a known incident')}",
        f"Recall: {_share(len(result.delays), len(known), 'known incidents on these days were found')}",
    ]
    delay = f"median {result.median_delay:g}, longest {max(result.delays)}" if result.delays else "none found"
    return [*lines, f"Delay in days: {delay}"]


def _share(part: int, whole: int, meaning: str) -> str:
    return f"{f'{part / whole:.2f}' if whole else 'not defined'} ({part:,} of {whole:,} {meaning})"

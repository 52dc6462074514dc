"""How a backtest's incidents compare with those that the user knows of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import pyarrow.compute as pc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.buckets import Period, first_day_of, last_day_of, local_day, periods_apart
from offkilter.errors import OffkilterError
from offkilter.plurals import counted
from offkilter.series.batch import Row
from offkilter.sources.files.side_tables import parse_times, read_small_table, small_column
from offkilter.sources.names import position
from offkilter.store import Store
from offkilter.store.published import published_table


@dataclass(frozen=True)
class Known:
    customer: str | None  # None: any customer, or the fleet
    first: date
    last: date

    def covers(self, incident: Row) -> bool:
        return self.customer in (None, incident["customer"]) and self.first <= incident["day"] <= self.last


@dataclass(frozen=True)
class Grade:
    alerts: int
    true_alerts: int
    delays: list[int]  # of the known incidents that were found, in days, weeks or months

    @property
    def median_delay(self) -> float:
        return median(self.delays)


def alerts(incidents: list[Row]) -> dict[str, list[Row]]:
    """What an analyst is told of, with all its rows: an incident counts once, and a fleet incident with its members."""
    parents: dict[str, str] = {row["id"]: row["parent"] for row in incidents if row["parent"]}
    found: dict[str, list[Row]] = {}
    for row in incidents:
        found.setdefault(parents.get(row["id"]) or row["id"], []).append(row)
    return found


def grade(incidents: list[Row], known: list[Known], period: Period = "day") -> Grade:
    known = [replace(each, last=last_day_of(each.last, period)) for each in known]
    raised = alerts(incidents).values()
    true = sum(any(each.covers(row) for row in rows for each in known) for rows in raised)
    hits = [(each, [row["day"] for row in incidents if each.covers(row)]) for each in known]
    return Grade(len(raised), true, [periods_apart(each.first, min(days), period) for each, days in hits if days])


class Backtest:
    def __init__(self, pipeline: AnomalyPipeline, known_file: Path | None) -> None:
        """Reads the file at once, so that a mistake in it costs no replay."""
        self.pipeline, self.known = pipeline, read_known(known_file, pipeline) if known_file else None

    def report(self, store: Store, first: date, last: date, warn: Callable[[str], None]) -> list[str]:
        """The lines to print once the days have been replayed into `store`."""
        manifest = store.latest()
        pipeline = self.pipeline.with_bucket(manifest.sources.every) if manifest.sources else self.pipeline
        period, scored = pipeline.period, manifest.scored
        if period != "day":
            first, last = first_day_of(min(scored), period), max(scored)
        known = self.known and [each for each in self.known if each.first <= last and each.last >= first]
        incidents, customers = published_table(store, "incidents").to_pylist(), published_table(store, "customers")
        days, raised = customers.filter(pc.field("status") == "scored").num_rows, len(alerts(incidents))
        if not days:
            return ["No customer had enough history to be scored on these days."]
        lines = [
            f"{counted(raised, 'alert')} on {counted(days, f'scored customer-{period}')}.",
            f"Alerts per customer-month: {pipeline.scored_a_month * raised / days:.2f} "
            f"(the budget for false ones is {pipeline.alerts.per_customer_month:g})",
        ]
        if known is None:
            return lines
        if strangers := sorted(
            {each.customer for each in known if each.customer} - set(customers["customer"].to_pylist())
        ):
            warn(f'The data does not have {counted(len(strangers), "known customer")}, such as "{strangers[0]}".')
        result = grade(incidents, known, period)
        lines += [
            f"Precision: {_share(result.true_alerts, result.alerts, 'alerts match a known incident')}",
            f"Recall: {_share(len(result.delays), len(known), 'known incidents on these days were found')}",
        ]
        delay = f"median {result.median_delay:g}, longest {max(result.delays)}" if result.delays else "none found"
        return [*lines, f"Delay in {period}s: {delay}"]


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


def _share(part: int, whole: int, meaning: str) -> str:
    return f"{f'{part / whole:.2f}' if whole else 'not defined'} ({part:,} of {whole:,} {meaning})"

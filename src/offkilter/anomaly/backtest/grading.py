"""How a backtest's incidents compare with those that the user knows of."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.buckets import Period, last_day_of, local_day, periods_apart
from offkilter.errors import OffkilterError
from offkilter.series.batch import Row
from offkilter.sources.files.side_tables import parse_times, read_small_table, small_column
from offkilter.sources.names import position


@dataclass(frozen=True)
class Known:
    customer: str | None  # None: any customer, or the fleet
    first: date
    last: date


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
    raised, days_of = alerts(incidents), defaultdict[str | None, list[tuple[date, str]]](list)
    for alert, rows in raised.items():
        for row in rows:
            for customer in {None, row["customer"]}:
                days_of[customer].append((row["day"], alert))
    true, delays = set[str](), []
    for each in known:
        last = last_day_of(each.last, period)
        if hits := [(day, alert) for day, alert in days_of[each.customer] if each.first <= day <= last]:
            true.update(alert for _, alert in hits)
            delays.append(periods_apart(each.first, min(hits)[0], period))
    return Grade(len(raised), len(true), delays)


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

"""How a backtest's incidents compare with those that the user knows of."""

from dataclasses import dataclass
from datetime import date
from statistics import median

from offkilter.anomaly.memory import Row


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
    delays: list[int]  # of the known incidents that were found, in days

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


def grade(incidents: list[Row], known: list[Known]) -> Grade:
    raised = alerts(incidents).values()
    true = sum(any(each.covers(row) for row in rows for each in known) for rows in raised)
    hits = [(each, [row["day"] for row in incidents if each.covers(row)]) for each in known]
    return Grade(len(raised), true, [(min(days) - each.first).days for each, days in hits if days])

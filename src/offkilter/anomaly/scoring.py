"""Scores some days for a batch of customers."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from offkilter.anomaly.batch import SCORING_DAYS, Batch, Customer
from offkilter.anomaly.case import Case
from offkilter.anomaly.incidents.memory import IncidentHistory, Row
from offkilter.anomaly.incidents.selection import find_incident
from offkilter.anomaly.inspection import Inspection
from offkilter.anomaly.standing import has_left, too_new
from offkilter.anomaly.state import FAILED, Fleet, failure, models_by_customer, state_of
from offkilter.anomaly.tables import CUSTOMERS, INCIDENTS, SCORES
from offkilter.anomaly.timeline import Ledger


@dataclass(frozen=True)
class Scoring:
    scores: pa.Table
    customers: pa.Table
    incidents: pa.Table


_Scores = tuple[str, str, date, dict[str, np.ndarray]]


def score(batch: Batch, fleet: Fleet, days: list[date]) -> Scoring:
    """Every customer that has begun gets a status for each of `days`, which ascend."""
    ledger, archive, models = Ledger(batch), IncidentHistory(batch), models_by_customer(batch.models)
    scores: list[_Scores] = []
    statuses, incidents = [], []
    for customer in sorted(batch.customers, key=lambda customer: customer.id):
        active, own = ledger.active_days(customer), models[customer.id]
        unknown = {row["day"]: row["reason"] for row in ledger.unknown(customer) if not (row["start"] or row["end"])}
        for day in (day for day in days if day >= customer.first_day):
            status: Row = {"customer": customer.id, "day": day}
            statuses.append(status)
            if excuse := _unscored(batch, customer, active, own, day, unknown.get(day)):
                status["status"], status["reason"] = excuse
                continue
            try:
                case = Case(ledger.timeline(customer, day, SCORING_DAYS), archive.memory(customer, day), fleet.events)
                inspection = Inspection(
                    case, fleet, [(own[name], state_of(own[name])) for name in batch.pipeline.metrics]
                )
                found = [(customer.id, name, day, inspection.scores(name)) for name in batch.pipeline.metrics]
                incident = find_incident(inspection)
            except Exception as error:  # one customer must not stop the rest
                status |= {"status": FAILED, "reason": f"Scoring failed. {failure(error)}"}
                continue
            status |= {"status": "scored", "reason": _remark(inspection), "surprise": inspection.surprise}
            scores += found
            if incident:
                incidents.append(incident)
                archive.incidents[customer.id].append(incident)
    return Scoring(
        _scores_table(scores),
        pa.Table.from_pylist(statuses, CUSTOMERS),
        pa.Table.from_pylist(incidents, INCIDENTS),
    )


def _unscored(
    batch: Batch, customer: Customer, active: np.ndarray, models: dict[str, Row], day: date, unknown: str | None
) -> tuple[str, str] | None:
    has_ended = customer.end_date is not None and day > customer.end_date
    if (reason := has_left(batch, customer, active, day)) and (has_ended or not unknown or day in batch.awaited):
        return "inactive", reason
    if unknown:
        return "unknown", unknown
    if models.keys() < batch.pipeline.metrics.keys():
        reason = too_new(batch, customer, active, day - timedelta(days=1))
        return "learning", reason or "It has no model yet, and gets one at the next training."
    return next(((FAILED, row["reason"]) for row in models.values() if row["type"] == FAILED), None)


def _remark(inspection: Inspection) -> str:
    case = inspection.case
    if case.memory.muted:
        return "Muted: it raises no incidents."
    if not any(each.series.weights[-1].any() for each in inspection.observed):
        return "No values have arrived for this day."
    return "Checked against its model."


def _scores_table(scores: list[_Scores]) -> pa.Table:
    if not scores:
        return SCORES.empty_table()
    customers, metrics, days, parts = zip(*scores, strict=True)
    source = np.repeat(np.arange(len(parts)), [len(part["time"]) for part in parts])
    keys = {"customer": customers, "metric": metrics, "day": days}
    columns = {name: pa.array(values).take(source) for name, values in keys.items()}
    columns |= {name: pa.array(np.concatenate([part[name] for part in parts]), from_pandas=True) for name in parts[0]}
    return pa.table({name: columns[name] for name in SCORES.names}).cast(SCORES)

"""The detector's entry points, in the order in which a run calls them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta

import numpy as np
import pyarrow as pa

from offkilter.anomaly.batch import HISTORY_DAYS, Batch, Customer
from offkilter.anomaly.calibration import alert_surprise, fit_calibration
from offkilter.anomaly.case import Case
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.evaluation import evaluate_customer
from offkilter.anomaly.fleet import learn_fleet
from offkilter.anomaly.incidents.linking import link
from offkilter.anomaly.incidents.memory import IncidentHistory, Row
from offkilter.anomaly.scoring import Scoring, score
from offkilter.anomaly.standing import has_left, too_new
from offkilter.anomaly.state import FAILED, LIGHTGBM, POOLED, SEASONAL, Fleet, failure, models_by_customer, state_of
from offkilter.anomaly.timeline import Ledger
from offkilter.anomaly.training import train_customer
from offkilter.store.tables import EVALUATION, MODELS

__all__ = [
    "EVIDENCE",
    "FLEET_SAMPLE",
    "Fleet",
    "Scoring",
    "calibrate",
    "due",
    "evaluate",
    "link",
    "score",
    "train",
    "train_fleet",
]

FLEET_SAMPLE = 64
_FLEET_STUDIED = 16  # of the sample, which leaves room for customers that are too new or too sparse
_FLEET_LIFE = timedelta(weeks=4)
# Counts, so that the driver's share does not grow with the fleet and any batching gives the same sums.
EVIDENCE = pa.schema([("figure", pa.string()), ("value", pa.float64()), ("count", pa.int64())])
_MOST_RARITY = 1000.0  # nats. Beyond it a day is an incident all the same, and its powers would overflow.
_ONE_DAY = timedelta(days=1)


class _Desk:
    """A batch, opened for training."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.ledger, self.archive = batch, Ledger(batch), IncidentHistory(batch)
        self.models = models_by_customer(batch.models)
        self.customers = sorted(batch.customers, key=lambda customer: customer.id)

    def trainable(self, customer: Customer) -> bool:
        batch, active = self.batch, self.ledger.active_days(customer)
        return not (
            too_new(batch, customer, active, batch.last_day) or has_left(batch, customer, active, batch.last_day)
        )

    def case(self, customer: Customer, fleet: Fleet) -> Case:
        last = self.batch.last_day
        return Case(
            self.ledger.timeline(customer, last, HISTORY_DAYS),
            self.archive.memory(customer, last + _ONE_DAY),
            fleet.events,
        )

    def rows(self, customer: Customer, fleet: Fleet, work: Callable[[Case], list[Row]]) -> list[Row]:
        try:
            with np.errstate(over="raise"):  # values too large to square fail their customer, with the reason
                rows = work(self.case(customer, fleet))
            if not _readable(rows):
                raise ValueError("its values are too large or too small to learn from")
            return rows
        except Exception as error:  # one customer must not stop the rest
            row = {"customer": customer.id, "type": FAILED, "trained_through": self.batch.last_day}
            reason = f"Training failed. {failure(error)}"
            return [row | {"metric": metric, "reason": reason} for metric in self.batch.pipeline.metrics]

    def current(self, customer: Customer) -> dict[str, Row]:
        """Its models in use, by metric. One whose state can not be read is as good as none."""
        models = self.models[customer.id]
        return models if _readable(models.values()) else {}

    def due(self, customer: Customer, force: bool) -> bool:
        try:
            return (force or self._outdated(customer)) and self.trainable(customer)
        except Exception:  # training then mends it, or fails it with the reason
            return True

    def _outdated(self, customer: Customer) -> bool:
        pipeline, last = self.batch.pipeline, self.batch.last_day
        row = self.current(customer).get(next(iter(pipeline.metrics)))
        if row is None:
            return True
        age = last - row["trained_through"]
        if age >= pipeline.model.retrain_every or (row["type"] == FAILED and age >= _ONE_DAY):
            return True
        memory = self.archive.memory(customer, last + _ONE_DAY)
        if row["type"] == FAILED or not (memory.episodes or memory.confirmed or memory.ordinary or memory.changes):
            return False
        shared = state_of(row).customer
        return shared is None or shared.lessons != memory.lessons


def _readable(rows: Iterable[Row]) -> bool:
    """JSON has no NaN or infinity, so a state that held one can not be read back."""
    try:
        return all(row["type"] == FAILED or state_of(row) for row in rows)
    except ValueError:
        return False


def due(batch: Batch, force: bool) -> list[str]:
    """The customers with no model yet or an old one, and those with a new verdict or a new normal to learn from."""
    desk = _Desk(batch)
    return [each.id for each in desk.customers if desk.due(each, force)]


def train_fleet(sample: Batch, previous: Fleet | None, force: bool) -> Fleet:
    """Keeps `previous` while the sample has little to add to it."""
    desk = _Desk(sample)
    studied = [customer for customer in desk.customers if desk.trainable(customer)][:_FLEET_STUDIED]
    if previous and previous.trained_through and not force and len(studied) < 1.5 * previous.customers:
        history = sample.last_day - min((customer.first_day for customer in studied), default=sample.last_day)
        if timedelta(0) <= sample.last_day - previous.trained_through < min(_FLEET_LIFE, history / 4):
            return previous
    return learn_fleet(sample.pipeline, studied, desk.case, sample.last_day)


def train(batch: Batch, fleet: Fleet, customers: list[str]) -> pa.Table:
    """Candidate models for `customers`. They can not score until `evaluate` has finished them."""
    desk, chosen, rows = _Desk(batch), set(customers), []
    for customer in desk.customers:
        if customer.id in chosen:
            rows += desk.rows(
                customer, fleet, lambda case: train_customer(case, fleet, desk.current(case.timeline.customer))
            )
    return pa.Table.from_pylist(rows, MODELS)


def evaluate(batch: Batch, fleet: Fleet, trained: pa.Table) -> tuple[pa.Table, pa.Table]:
    """All of the batch's models, and its evidence for `calibrate`."""
    desk, fresh = _Desk(batch), models_by_customer(trained)
    rows: list[Row] = []
    evidence = Counter[tuple[str, float]]()

    def finish(case: Case) -> list[Row]:
        customer = case.timeline.customer
        return evaluate_customer(case, fleet, fresh[customer.id], desk.current(customer))

    for customer in desk.customers:
        models = fresh.get(customer.id) or desk.current(customer)
        own = [models[metric] for metric in batch.pipeline.metrics if metric in models]
        if customer.id in fresh and own[0]["type"] != FAILED:
            own = desk.rows(customer, fleet, finish)
        rows += own
        if own and not has_left(batch, customer, desk.ledger.active_days(customer), batch.last_day):
            evidence.update(_evidence(own))
    counted = [
        {"figure": figure, "value": value, "count": count} for (figure, value), count in sorted(evidence.items())
    ]
    return pa.Table.from_pylist(rows, MODELS), pa.Table.from_pylist(counted, EVIDENCE)


def _evidence(models: list[Row]) -> list[tuple[str, float]]:
    found = [(row["type"], 0.0) for row in models]
    found += [
        ("loss", round(row["holdout_loss"] / row["baseline_loss"], 3)) for row in models if row.get("baseline_loss")
    ]
    shared = state_of(models[0]).customer if models[0]["type"] != FAILED else None
    found += [("rarity", min(rarity, _MOST_RARITY)) for rarity in (shared.evidence if shared else [])]
    return [(figure, value) for figure, value in found if math.isfinite(value)]


def calibrate(pipeline: AnomalyPipeline, fleet: Fleet, evidence: pa.Table) -> tuple[Fleet, pa.Table]:
    """The fleet with its calibration, and the `evaluation` table."""

    def histogram(figure: str) -> tuple[np.ndarray, np.ndarray]:
        chosen = evidence["figure"].to_numpy() == figure
        values, place = np.unique(evidence["value"].to_numpy()[chosen], return_inverse=True)
        return values, np.bincount(place, evidence["count"].to_numpy()[chosen], len(values))

    (rarity, days), (losses, models) = histogram("rarity"), histogram("loss")
    calibration, bar = fit_calibration(rarity, days), alert_surprise(pipeline.alerts.per_customer_month)
    figures = {f"{kind}_models": histogram(kind)[1].sum() for kind in (LIGHTGBM, POOLED, SEASONAL, FAILED)}
    if models.any():
        figures["loss_over_baseline"] = np.average(losses, weights=models)
    if days.any():
        figures["calibration_days"] = days.sum()
        figures["past_alerts_per_customer_month"] = 30 * days[calibration.surprise(rarity) >= bar].sum() / days.sum()
    figures["alert_surprise"] = bar
    table = pa.table([list(figures), [float(value) for value in figures.values()]], EVALUATION.names)
    return fleet.model_copy(update={"calibration": calibration}), table

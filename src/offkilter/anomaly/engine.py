"""The entry points of anomaly detection, in the order in which a run calls them. Each takes a batch of customers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from offkilter.anomaly.batch import CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.memory import recall
from offkilter.anomaly.history.timeline import BatchIndex, Timeline
from offkilter.anomaly.scoring import score_day
from offkilter.anomaly.significance.calibration import fit_calibration
from offkilter.anomaly.significance.common_factor import GroupSums, SharedEvent, add, for_groups
from offkilter.anomaly.state import Fleet, state_of
from offkilter.anomaly.tables import CUSTOMERS, INCIDENTS, SCORES
from offkilter.anomaly.training.detection import evaluate_customer
from offkilter.anomaly.training.fleet import Tasks, learn_fleet
from offkilter.anomaly.training.models import train_customer
from offkilter.buckets import day_start
from offkilter.series.batch import HISTORY_DAYS, SCORING_DAYS, Customer, Row
from offkilter.series.forecasting.training import LIGHTGBM, POOLED, SEASONAL
from offkilter.series.status import has_left, too_new
from offkilter.series.tables import CONTRIBUTIONS
from offkilter.series.timeline import by_customer
from offkilter.series.training import FAILED, failure, fleet_is_fresh
from offkilter.store.tables import EVALUATION, MODELS

FLEET_SAMPLE, _FLEET_CUSTOMERS = 64, 32  # loaded, and learnt from: the rest is room for the too new and too sparse
# Counts, so that the driver's share does not grow with the fleet and any batching gives the same sums.
_HISTOGRAMS = pa.schema([("figure", pa.string()), ("value", pa.float64()), ("count", pa.int64())])
_MOST_NATS = 1000.0  # beyond it a day is an incident all the same, and its powers would overflow
_ONE_DAY = timedelta(days=1)


def due(batch: CustomerBatch, force: bool) -> list[str]:
    """The customers with no model yet or an old one, and those with a new verdict or a new normal to learn from."""
    index = BatchIndex(batch)

    def is_due(customer: Customer) -> bool:
        try:
            return (force or _outdated(index, customer)) and _trainable(index, customer)
        except Exception:  # training then mends it, or fails it with the reason
            return True

    return [customer.id for customer in index.customers if is_due(customer)]


def _trainable(index: BatchIndex, customer: Customer) -> bool:
    batch, active = index.batch, index.active_days(customer)
    return not (too_new(batch, customer, active, batch.last_day) or has_left(batch, customer, active, batch.last_day))


def _outdated(index: BatchIndex, customer: Customer) -> bool:
    pipeline, last = index.batch.pipeline, index.batch.last_day
    row = _current(index, customer).get(next(iter(pipeline.metrics)))
    if row is None or last - row["trained_through"] >= pipeline.model.retrain_every:
        return True
    if row["type"] == FAILED:
        return last > row["trained_through"]
    if row["type"] != SEASONAL and state_of(row).channels[0].spread.reach is None:
        return True  # a LightGBM of format 1, whose features are no longer made: its baseline serves until then
    memory = recall(index, customer, last + _ONE_DAY)
    if not (memory.episodes or memory.confirmed or memory.ordinary or memory.level_shifts):
        return False
    stored = state_of(row).customer
    return stored is None or stored.memory_digest != memory.digest


def _current(index: BatchIndex, customer: Customer) -> dict[str, Row]:
    """Its models in use, by metric. One whose state can not be read is as good as none."""
    models = index.models(customer)
    return models if _readable(models.values()) else {}


def _readable(rows: Iterable[Row]) -> bool:
    """JSON has no NaN or infinity, so a state that held one can not be read back."""
    try:
        return all(row["type"] == FAILED or state_of(row) for row in rows)
    except ValueError:
        return False


def training_history(index: BatchIndex, fleet: Fleet, customer: Customer) -> CustomerHistory:
    timeline = Timeline(index, customer, index.batch.last_day, HISTORY_DAYS)
    return CustomerHistory(timeline, recall(index, customer, index.batch.last_day + _ONE_DAY), fleet.events)


def _models(index: BatchIndex, fleet: Fleet, customer: Customer, fit: Callable[..., list[Row]]) -> list[Row]:
    try:
        with np.errstate(over="raise"):  # values too large to square fail their customer, with the reason
            rows = fit(training_history(index, fleet, customer), fleet, _current(index, customer))
        if not _readable(rows):
            raise ValueError("its values are too large or too small to learn from")
        return rows
    except Exception as error:  # one customer must not stop the rest
        row = {"customer": customer.id, "type": FAILED, "trained_through": index.batch.last_day}
        reason = f"Training failed. {failure(error)}"
        return [row | {"metric": metric, "reason": reason} for metric in index.batch.pipeline.metrics]


def train_fleet(
    load: Callable[[Sequence[Customer], bool], CustomerBatch],
    sample: Sequence[Customer],
    previous: Fleet | None,
    force: bool,
    tasks: Tasks,
) -> Fleet:
    """Keeps `previous` while the sample has little to add to it. `load` is told whether the breakdown is needed."""

    def choose(customers: Sequence[Customer]) -> tuple[AnomalyPipeline, date, list[Customer]]:
        index = BatchIndex(batch := load(customers, False))
        return batch.pipeline, batch.last_day, [each for each in index.customers if _trainable(index, each)]

    def histories(customers: Sequence[Customer], breakdown: bool) -> Callable[[Customer], CustomerHistory]:
        return partial(training_history, BatchIndex(load(customers, breakdown)), Fleet())

    [(pipeline, last, trainable)] = tasks.map(choose, [sample])
    chosen, through = trainable[:_FLEET_CUSTOMERS], previous.trained_through if previous and previous.pools else None
    if previous and through and not force and fleet_is_fresh(through, previous.customers, chosen, last):
        return previous
    return learn_fleet(pipeline.model, chosen, histories, last, tasks)


def train(batch: CustomerBatch, fleet: Fleet, customers: list[str]) -> pa.Table:
    """Candidate models for `customers`. They can not score until `evaluate` has finished them."""
    index, chosen = BatchIndex(batch), set(customers)
    models = (_models(index, fleet, each, train_customer) for each in index.customers if each.id in chosen)
    return pa.Table.from_pylist([row for rows in models for row in rows], MODELS)


def evaluate(batch: CustomerBatch, fleet: Fleet, trained: pa.Table) -> tuple[pa.Table, pa.Table]:
    """All of the batch's models, and its histograms for `calibrate`."""
    index, candidates = BatchIndex(batch), by_customer(trained)
    rows, counts = list[Row](), Counter[tuple[str, float]]()
    for customer in index.customers:
        fresh = {row["metric"]: row for row in candidates[customer.id]}
        models = fresh or _current(index, customer)
        own = [models[metric] for metric in batch.pipeline.metrics if metric in models]
        if fresh and own[0]["type"] != FAILED:
            own = _models(index, fleet, customer, partial(evaluate_customer, trained=fresh))
        rows += own
        if own and not has_left(batch, customer, index.active_days(customer), batch.last_day):
            counts.update(_observations(own))
    histograms = [{"figure": name, "value": value, "count": count} for (name, value), count in sorted(counts.items())]
    return pa.Table.from_pylist(rows, MODELS), pa.Table.from_pylist(histograms, _HISTOGRAMS)


def _observations(models: list[Row]) -> list[tuple[str, float]]:
    found, judged = [(row["type"], 0.0) for row in models], (row for row in models if row.get("baseline_loss"))
    found += [("loss", round(row["holdout_loss"] / row["baseline_loss"], 3)) for row in judged]
    if models[0]["type"] != FAILED and (stored := state_of(models[0]).customer):
        found += [("maximum", min(nats, _MOST_NATS)) for nats in stored.daily_maxima]
    return [(figure, value) for figure, value in found if math.isfinite(value)]


def calibrate(pipeline: AnomalyPipeline, fleet: Fleet, histograms: pa.Table) -> tuple[Fleet, pa.Table]:
    """The fleet with its calibration, and the `evaluation` table."""

    def histogram(figure: str) -> tuple[np.ndarray, np.ndarray]:
        chosen = histograms["figure"].to_numpy() == figure
        values, place = np.unique(histograms["value"].to_numpy()[chosen], return_inverse=True)
        return values, np.bincount(place, histograms["count"].to_numpy()[chosen], len(values))

    (maxima, days), (losses, models) = histogram("maximum"), histogram("loss")
    calibration = fit_calibration(maxima, days)
    figures = {f"{kind}_models": histogram(kind)[1].sum() for kind in (LIGHTGBM, POOLED, SEASONAL, FAILED)}
    if models.any():
        figures["loss_over_baseline"] = np.average(losses, weights=models)
    if days.any():
        alerts = days[calibration.surprise(maxima) >= pipeline.alert_threshold].sum()
        rate = pipeline.scored_a_month * alerts / days.sum()
        figures |= {"calibration_days": days.sum(), "past_alerts_per_customer_month": rate}
    figures["alert_surprise"] = pipeline.alert_threshold
    table = pa.table([list(figures), [float(value) for value in figures.values()]], EVALUATION.names)
    return fleet.changed(calibration=calibration), table


@dataclass(frozen=True)
class ScoredDay:
    scores: pa.Table
    customers: pa.Table
    incidents: pa.Table
    contributions: pa.Table
    sums: GroupSums


def score(batch: CustomerBatch, fleet: Fleet, day: date, events: Sequence[SharedEvent] = ()) -> ScoredDay:
    """Every customer that has begun gets a status."""
    sums: GroupSums = {}
    index, scores, statuses, incidents, contributions = BatchIndex(batch), [], [], [], []
    for customer in (customer for customer in index.customers if customer.first_day <= day):
        models, unknown = index.models(customer), index.wholly_unknown(customer).get(day)
        status: Row = {"customer": customer.id, "day": day}
        statuses.append(status)
        if excuse := _unscored(batch, customer, index.active_days(customer), models, day, unknown):
            status["status"], status["reason"] = excuse
            continue
        try:
            timeline = Timeline(index, customer, day, SCORING_DAYS)
            history = CustomerHistory(timeline, recall(index, customer, day), fleet.events)
            result = score_day(history, fleet, [models[metric] for metric in batch.pipeline.metrics], events)
        except Exception as error:  # one customer must not stop the rest
            status |= {"status": FAILED, "reason": f"Scoring failed. {failure(error)}"}
            continue
        status |= {"status": "scored", "reason": result.remark, "surprise": result.surprise}
        scores += [(customer.id, metric, day, columns) for metric, columns in result.scores.items()]
        start = day_start(timeline.grid.day(timeline.today), customer.timezone)
        contributions += [{"customer": customer.id, "day": day, "time": start} | each for each in result.contributions]
        incidents += [result.incident] if result.incident else []
        for metric, deviations in result.deviations.items():
            add(sums, for_groups(metric, customer.owner, deviations))
    tables = pa.Table.from_pylist(statuses, CUSTOMERS), pa.Table.from_pylist(incidents, INCIDENTS)
    return ScoredDay(_scores_table(scores), *tables, pa.Table.from_pylist(contributions, CONTRIBUTIONS), sums)


def _unscored(
    batch: CustomerBatch, customer: Customer, active: np.ndarray, models: dict[str, Row], day: date, unknown: str | None
) -> tuple[str, str] | None:
    has_ended = customer.end_date is not None and day > customer.end_date
    if (reason := has_left(batch, customer, active, day)) and (has_ended or not unknown or day in batch.awaited):
        return "inactive", reason
    if unknown:
        return "unknown", unknown
    if models.keys() < batch.pipeline.metrics.keys():
        reason = too_new(batch, customer, active, day - _ONE_DAY)
        return "learning", reason or "It has no model yet, and gets one at the next training."
    return next(((FAILED, row["reason"]) for row in models.values() if row["type"] == FAILED), None)


def _scores_table(scores: list[tuple[str, str, date, dict[str, np.ndarray]]]) -> pa.Table:
    if not scores:
        return SCORES.empty_table()
    customers, metrics, days, parts = zip(*scores, strict=True)
    source = np.repeat(np.arange(len(parts)), [len(part["time"]) for part in parts])
    keys = {"customer": customers, "metric": metrics, "day": days}
    columns = {name: pa.array(values).take(source) for name, values in keys.items()}
    columns |= {name: pa.array(np.concatenate([part[name] for part in parts]), from_pandas=True) for name in parts[0]}
    return pa.table({name: columns[name] for name in SCORES.names}).cast(SCORES)

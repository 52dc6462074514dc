"""train: fit models for the customers who are due, on days before the first one that they will score."""

import uuid
import zlib
from datetime import date, timedelta
from functools import partial

from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import HISTORY_DAYS, SCORING_DAYS, Customer
from offkilter.anomaly.scoring_plan import Round
from offkilter.plurals import counted
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.tables import HISTORY_TABLES
from offkilter.store.manifest import ModelVersion, Output, Part, Record
from offkilter.store.parts import large_parts, verify_parts
from offkilter_spark.anomaly.batches import Loader, model_version_named, read_fleet, write_fleet
from offkilter_spark.fanout import fan_out, task_slots

_BATCH_TABLES = (*HISTORY_TABLES, "incidents")


class Trained(Record):
    """Models that `evaluate` has yet to weigh against the current ones."""

    as_of: date
    previous: str | None
    fleet: Part
    models: tuple[Part, ...]
    customers: int


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader = Loader.of(attempt)
    _verify_inputs(attempt, spark, loader)
    rounds = [each for each in loader.scoring_plan.rounds if each.refresh]
    shares = loader.divide(task_slots(spark)) if rounds else []
    results = (_train_round(attempt, spark, loader, shares, each) for each in rounds)
    trained = [each for each in results if each]
    summary = [
        f"Trained {counted(each.customers, 'customer')} on days through {each.as_of - timedelta(days=1)}."
        for each in trained
    ]
    if attempt.view.held and not trained:
        summary.append("The models are held after a rollback, until a forced retrain.")
    return Output(
        facts={"trained": [each.model_dump(mode="json") for each in trained]},
        summary=tuple(summary or ["No model was due for training."]),
    )


def _verify_inputs(attempt: Attempt, spark: SparkSession, loader: Loader) -> None:
    """From here on each task reads a piece of every large file, so the stored ones are checked whole, once."""
    rounds = loader.scoring_plan.rounds
    if not rounds:
        return
    first = rounds[0].as_of - timedelta(days=HISTORY_DAYS)
    parts = [part for name in _BATCH_TABLES for part in loader.tables.get(name, ())]
    parts = [part for part in parts if part.days and part.days[-1] >= first]
    for model_version in attempt.view.generations:
        if any(each.generation == model_version.id for each in rounds):
            parts += model_version.tables["models"]
    stored = large_parts(part for part in parts if not part.path.startswith(f"data/{attempt.plan.key}/"))
    count = min(task_slots(spark), len(stored))
    fan_out(spark, partial(verify_parts, loader.store), [stored[index::count] for index in range(count)])


def _train_round(
    attempt: Attempt, spark: SparkSession, loader: Loader, shares: list[tuple[Customer, ...]], days: Round
) -> Trained | None:
    previous = model_version_named(attempt.view, days.generation)
    due = fan_out(spark, partial(_due, loader, days, previous), shares)
    if previous and not any(due):
        return None
    known = [customer for share in shares for customer in share if customer.first_day < days.as_of]
    # By hash, so that the sample barely changes as customers come and go.
    sample = sorted(known, key=lambda customer: zlib.crc32(customer.id.encode()))[: engine.FLEET_SAMPLE]
    [fleet] = fan_out(spark, partial(_train_fleet, loader, attempt.workspace, days, previous), [sample])
    work = [[each for each in share if each.id in ids] for share, ids in zip(shares, due, strict=True) if ids]
    parts = fan_out(spark, partial(_train, loader, attempt.workspace, days, previous, fleet), work)
    models = tuple(part for each in parts for part in each)
    return Trained(as_of=days.as_of, previous=days.generation, fleet=fleet, models=models, customers=sum(map(len, due)))


def _last_day(days: Round) -> date:
    return days.as_of - timedelta(days=1)


def _due(loader: Loader, days: Round, previous: ModelVersion | None, customers: tuple[Customer, ...]) -> set[str]:
    batch = loader.batch(customers, _last_day(days), previous, history_days=SCORING_DAYS, breakdown_days=0)
    return set(engine.due(batch, days.force))


def _train_fleet(
    loader: Loader, workspace: Workspace, days: Round, previous: ModelVersion | None, sample: list[Customer]
) -> Part:
    batch = loader.batch(sorted(sample, key=lambda customer: customer.id), _last_day(days), previous)
    earlier = read_fleet(loader.store, previous.tables["fleet"][0]) if previous else None
    return write_fleet(workspace, uuid.uuid4().hex[:12], engine.train_fleet(batch, earlier, days.force))


def _train(
    loader: Loader, workspace: Workspace, days: Round, previous: ModelVersion | None, fleet: Part, due: list[Customer]
) -> tuple[Part, ...]:
    batch = loader.batch(due, _last_day(days), previous, breakdown_days=0)
    models = engine.train(batch, read_fleet(loader.store, fleet), [customer.id for customer in due])
    return workspace.write("candidates", models)

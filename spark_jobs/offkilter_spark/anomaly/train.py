"""train: fit models for the customers who are due, on days before the first one that they will score."""

import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import CustomerBatch
from offkilter.buckets import first_day_of, last_day_of, window_start
from offkilter.plurals import counted
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS, YEARS_DAYS, Customer
from offkilter.series.scoring_plan import Round
from offkilter.series.tables import HISTORY_TABLES
from offkilter.store.manifest import ModelVersion, Output, Part, Record
from offkilter.store.parts import large_parts, verify_parts
from offkilter_spark.anomaly.batches import BatchLoader, write_fleet
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.series.batches import CustomerGroup, version_named

_BATCH_TABLES = (*HISTORY_TABLES, "incidents")


class TrainedRound(Record):
    """Models that `evaluate` has yet to weigh against the current ones."""

    as_of: date
    previous: str | None
    fleet: Part
    models: tuple[Part, ...]
    customers: int


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader = BatchLoader.of(attempt)
    _verify_inputs(attempt, spark, loader)
    rounds = [each for each in loader.scoring_plan.rounds if each.refresh]
    groups = loader.divide(task_slots(spark), YEARS_DAYS) if rounds else []
    trainer = partial(_RoundTrainer, loader, attempt.workspace)
    results = (trainer(each, version_named(attempt, each.generation)).run(spark, groups) for each in rounds)
    trained = [result for result in results if result]
    period = loader.pipeline.period
    summary = [
        f"Trained {counted(each.customers, 'customer')} on {period}s through {last_day_of(each.as_of, period, -1)}."
        for each in trained
    ]
    if attempt.view.held and not trained:
        summary.append("The models are held after a rollback, until a forced retrain.")
    return Output(
        facts={"trained": [each.model_dump(mode="json") for each in trained]},
        summary=tuple(summary or ["No model was due for training."]),
    )


def _verify_inputs(attempt: Attempt, spark: SparkSession, loader: BatchLoader) -> None:
    """From here on each task reads a piece of every large file, so the stored ones are checked whole, once."""
    rounds = loader.scoring_plan.rounds
    if not rounds:
        return
    first = window_start(rounds[0].as_of, YEARS_DAYS + 1, loader.pipeline.period)
    parts = [part for name in _BATCH_TABLES for part in loader.tables.get(name, ())]
    parts = [part for part in parts if part.days and part.days[-1] >= first]
    in_use = {each.generation for each in rounds}
    parts += [part for version in attempt.view.generations if version.id in in_use for part in version.tables["models"]]
    stored = large_parts(part for part in parts if not part.path.startswith(f"data/{attempt.plan.key}/"))
    count = min(task_slots(spark), len(stored))
    fan_out(spark, partial(verify_parts, loader.store), [stored[index::count] for index in range(count)])


@dataclass(frozen=True)
class _RoundTrainer:
    loader: BatchLoader
    workspace: Workspace
    round: Round
    previous: ModelVersion | None

    def run(self, spark: SparkSession, groups: list[CustomerGroup]) -> TrainedRound | None:
        due, as_of = fan_out(spark, self._due, groups), self.round.as_of
        if self.previous and not any(due):
            return None
        opens = first_day_of(as_of, self.loader.pipeline.period)
        known = [customer for group in groups for customer in group if customer.first_day < opens]
        # By hash, so that the sample barely changes as customers come and go.
        sample = sorted(known, key=lambda customer: zlib.crc32(customer.id.encode()))[: engine.FLEET_SAMPLE]
        [fleet] = fan_out(spark, self._train_fleet, [sample])
        work = [[each for each in group if each.id in ids] for group, ids in zip(groups, due, strict=True) if ids]
        models = tuple(part for parts in fan_out(spark, partial(self._train, fleet), work) for part in parts)
        previous, count = self.round.generation, sum(map(len, due))
        return TrainedRound(as_of=as_of, previous=previous, fleet=fleet, models=models, customers=count)

    def _batch(self, customers: Sequence[Customer], **days: int) -> CustomerBatch:
        return self.loader.batch(customers, self.round.as_of - timedelta(days=1), self.previous, **days)

    def _due(self, group: CustomerGroup) -> set[str]:
        return set(engine.due(self._batch(group, history_days=SCORING_DAYS, breakdown_days=0), self.round.force))

    def _train_fleet(self, sample: list[Customer]) -> Part:
        earlier = self.loader.fleet(self.previous.tables["fleet"][0]) if self.previous else None
        fleet = engine.train_fleet(self._batch(sample), earlier, self.round.force)
        return write_fleet(self.workspace, uuid.uuid4().hex[:12], fleet)

    def _train(self, fleet: Part, due: list[Customer]) -> tuple[Part, ...]:
        batch, ids = self._batch(due, breakdown_days=0), [customer.id for customer in due]
        return self.workspace.write("candidates", engine.train(batch, self.loader.fleet(fleet), ids))

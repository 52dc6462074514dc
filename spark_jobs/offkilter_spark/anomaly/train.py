"""train: fit models for the customers who are due, on days before the first one that they will score."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import BREAKDOWN_DAYS, CustomerBatch
from offkilter.anomaly.training.fleet import Tasks
from offkilter.buckets import first_day_of
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS, YEARS_DAYS, Customer
from offkilter.series.scoring_plan import Round
from offkilter.series.training import sample_rank
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter_spark.anomaly.batches import BatchLoader, write_fleet
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.series.batches import CustomerGroup, version_named
from offkilter_spark.series.training import NewModels, training_output, verify_inputs


class TrainedRound(NewModels):
    """Models that `evaluate` has yet to weigh against the current ones."""

    fleet: Part


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader = BatchLoader.of(attempt)
    verify_inputs(attempt, spark, loader, ["incidents"])
    rounds = [each for each in loader.scoring_plan.rounds if each.refresh]
    groups = loader.divide(task_slots(spark), YEARS_DAYS) if rounds else []
    trainer = partial(_RoundTrainer, loader, attempt.workspace)
    results = (trainer(each, version_named(attempt, each.generation)).run(spark, groups) for each in rounds)
    return training_output(attempt, [result for result in results if result])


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
        sample = sorted(known, key=sample_rank)[: engine.FLEET_SAMPLE]
        fleet = self._train_fleet(spark, sample)
        work = [[each for each in group if each.id in ids] for group, ids in zip(groups, due, strict=True) if ids]
        models = tuple(part for parts in fan_out(spark, partial(self._train, fleet), work) for part in parts)
        previous, count = self.round.generation, sum(map(len, due))
        return TrainedRound(as_of=as_of, previous=previous, fleet=fleet, models=models, customers=count)

    def _batch(self, customers: Sequence[Customer], **days: int) -> CustomerBatch:
        return self.loader.batch(customers, self.round.as_of - timedelta(days=1), self.previous, **days)

    def _due(self, group: CustomerGroup) -> set[str]:
        return set(engine.due(self._batch(group, history_days=SCORING_DAYS, breakdown_days=0), self.round.force))

    def _train_fleet(self, spark: SparkSession, sample: list[Customer]) -> Part:
        earlier = self.loader.fleet(self.previous.tables["fleet"][0]) if self.previous else None

        def load(customers: Sequence[Customer], breakdown: bool) -> CustomerBatch:
            return self._batch(customers, breakdown_days=BREAKDOWN_DAYS * breakdown)

        tasks = Tasks(task_slots(spark), partial(fan_out, spark))
        fleet = engine.train_fleet(load, sample, earlier, self.round.force, tasks)
        return write_fleet(self.workspace, uuid.uuid4().hex[:12], fleet)

    def _train(self, fleet: Part, due: list[Customer]) -> tuple[Part, ...]:
        batch, ids = self._batch(due, breakdown_days=0), [customer.id for customer in due]
        return self.workspace.write("candidates", engine.train(batch, self.loader.fleet(fleet), ids))

"""train: learn each metric's pool from a sample of the fleet, and fit models for the customers who are due."""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from pyspark.sql import SparkSession

from offkilter.forecast import engine
from offkilter.grouping import batches_of
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS, Customer
from offkilter.series.scoring_plan import Round
from offkilter.series.training import fleet_is_fresh
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.store.parts import write_file
from offkilter_spark.fanout import fan_out
from offkilter_spark.forecast.batches import OriginLoader
from offkilter_spark.series.batches import CustomerGroup, version_named
from offkilter_spark.series.training import NewModels, training_output, verify_inputs

_LOADED_BUCKETS = 250_000  # of the pool's sample at a time: as tables they take many times the room of matrices


class NewForecasters(NewModels):
    pools: tuple[Part, ...]


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader = OriginLoader.of(attempt)
    verify_inputs(attempt, spark, loader, ())
    rounds = [each for each in loader.scoring_plan.rounds if each.refresh]
    if rounds and (jvm := spark.sparkContext._jvm):
        jvm.System.gc()  # gives back the heap that `features` grew: on one machine, training needs the room
    trainers = (
        _OriginTrainer(loader, attempt.workspace, each, version_named(attempt, each.generation)) for each in rounds
    )
    return training_output(attempt, [trained for trainer in trainers if (trained := trainer.run(spark))])


@dataclass(frozen=True)
class _OriginTrainer:
    """Trains on the days through its round's first origin."""

    loader: OriginLoader
    workspace: Workspace
    round: Round
    previous: ModelVersion | None

    def run(self, spark: SparkSession) -> NewForecasters | None:
        origin, pipeline = self.round.days[0], self.loader.pipeline
        surveys = fan_out(spark, self._survey, self.loader.groups(spark, [origin]))
        work = [each.due for each in surveys if each.due]
        # While every customer is new, the pool is all that there is to keep up to date.
        if self.previous and self.previous.tables["models"] and not work:
            return None
        sample = engine.pool_sample(pipeline, surveys, origin)
        pools = tuple(fan_out(spark, partial(self._pool, sample), list(pipeline.metrics)))
        models = tuple(part for parts in fan_out(spark, partial(self._train, pools), work) for part in parts)
        as_of, count = origin + timedelta(days=1), sum(map(len, work))
        return NewForecasters(as_of=as_of, previous=self.round.generation, pools=pools, models=models, customers=count)

    def _survey(self, group: CustomerGroup) -> engine.Survey:
        batch = self.loader.batch(group, self.round.days[0], self.previous, history_days=SCORING_DAYS)
        return engine.survey(batch, self.round.force)

    def _pool(self, sample: list[Customer], metric: str) -> Part:
        origin, pipeline = self.round.days[0], self.loader.pipeline
        if self.previous and not self.round.force:
            part = self.previous.tables["pools"][list(pipeline.metrics).index(metric)]
            earlier = self.loader.learnt_pool(part)
            if fleet_is_fresh(earlier.trained_through, earlier.customers, sample, origin):
                return part
        in_order = sorted(sample, key=lambda customer: customer.id)
        weight = partial(engine.history_buckets, pipeline, origin=origin)
        groups = batches_of(in_order, weight, _LOADED_BUCKETS / len(pipeline.metrics))
        pool = engine.train_pool(pipeline, metric, (self.loader.history(group, origin, None) for group in groups))
        content = engine.LearntPool(trained_through=origin, customers=len(sample), pool=pool).to_json().encode()
        return write_file(self.workspace.store, f"{self.workspace.folder}/pool-{uuid.uuid4().hex[:12]}.json", content)

    def _train(self, pools: tuple[Part, ...], due: list[Customer]) -> tuple[Part, ...]:
        batch = self.loader.history(due, self.round.days[0], self.previous)
        return self.workspace.write("candidates", engine.train(batch, self.loader.pools(pools)))

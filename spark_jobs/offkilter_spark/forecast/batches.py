"""Loading a task's batch, its pools and its actuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from pyspark.sql import SparkSession

from offkilter.buckets import periods_apart
from offkilter.forecast.actuals import Actuals
from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.engine import LearntPool, Pools
from offkilter.forecast.origins import OriginPlan
from offkilter.grouping import even_runs
from offkilter.run.attempt import Attempt
from offkilter.series.batch import YEARS_DAYS, Customer, SeriesBatch
from offkilter.series.scoring_plan import Round
from offkilter.store.manifest import ModelVersion, Part
from offkilter.store.parts import read_file
from offkilter_spark.fanout import task_slots
from offkilter_spark.series.batches import CustomerGroup, SeriesLoader

_FORECAST_ROWS = 500_000  # from one origin, in one task's memory


@dataclass(frozen=True)
class OriginLoader(SeriesLoader):
    pipeline: ForecastPipeline
    scoring_plan: OriginPlan

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        origins = OriginPlan.model_validate(attempt.earlier["features"].facts["agenda"])
        return replace(super().of(attempt), scoring_plan=origins)

    def groups(self, spark: SparkSession, days: Sequence[date]) -> list[CustomerGroup]:
        """Of the customers that have begun by the last of `days`."""
        rounds = (Round(days=tuple(days), generation=None, refresh=False),)
        on_those_days = replace(self, scoring_plan=self.scoring_plan.model_copy(update={"rounds": rounds}))
        groups = on_those_days.divide(task_slots(spark), YEARS_DAYS)
        # A customer with few rows has as long a forecast as any.
        most = max(_FORECAST_ROWS // (self.pipeline.horizon_buckets * len(self.pipeline.metrics)), 1)
        return [run for each in groups for run in even_runs(each, [1] * len(each), math.ceil(len(each) / most))]

    def history(self, customers: Sequence[Customer], origin: date, model_version: ModelVersion | None) -> SeriesBatch:
        return self.batch(customers, origin, model_version, history_days=YEARS_DAYS)

    def learnt_pool(self, part: Part) -> LearntPool:
        return LearntPool.model_validate_json(read_file(self.store, part))

    def pools(self, parts: Sequence[Part]) -> Pools:
        """A model version has one for each metric, in the pipeline file's order."""
        return {metric: self.learnt_pool(part).pool for metric, part in zip(self.pipeline.metrics, parts, strict=True)}

    def actuals(self, customers: Sequence[Customer], origins: Sequence[date]) -> Actuals:
        """Of the days that the forecasts from `origins` cover, as far as they are known."""
        plan = self.scoring_plan
        last = min(max(plan.states[origin].horizon_end or origin for origin in origins), plan.known)
        rows = periods_apart(min(origins), last, self.pipeline.period)
        return Actuals(self.batch(customers if rows > 0 else (), last, None, history_days=max(rows, 1)))

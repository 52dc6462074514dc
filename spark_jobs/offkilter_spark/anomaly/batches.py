"""Loading a task's batch, with its breakdown, incidents and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.batch import BREAKDOWN_DAYS, CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.verdicts import current_verdicts
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.tables import INCIDENTS, VERDICTS
from offkilter.buckets import last_closed
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import HISTORY_DAYS, YEARS_DAYS, Customer
from offkilter.store.manifest import ModelVersion, Part
from offkilter.store.parts import read_file, write_file
from offkilter_spark.series.batches import SeriesLoader, of_customers


@dataclass(frozen=True)
class BatchLoader(SeriesLoader):
    pipeline: AnomalyPipeline
    verdicts: pa.Table = field(default_factory=VERDICTS.empty_table)
    unpublished: pa.Table = field(default_factory=INCIDENTS.empty_table)  # the incidents of this run's earlier days

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return replace(super().of(attempt), verdicts=current_verdicts(attempt.plan.store))

    def fleet(self, part: Part) -> Fleet:
        return Fleet.model_validate_json(read_file(self.store, part))

    def kept_incidents(self, last_day: date, where: pc.Expression) -> pa.Table:
        """This run's incidents so far, and the published ones that it does not replace."""
        replaced = {*self.scoring_plan.days, *self.scoring_plan.skipped}
        published = self.read("incidents", set(self.window(last_day, HISTORY_DAYS)) - replaced, where)
        return pa.concat_tables([published, self.unpublished.filter(where)])

    def batch(
        self,
        customers: Sequence[Customer],
        last_day: date,
        model_version: ModelVersion | None,
        *,
        history_days: int = YEARS_DAYS,
        breakdown_days: int = BREAKDOWN_DAYS,
    ) -> CustomerBatch:
        theirs, last_day = of_customers(customers), last_closed(last_day, self.pipeline.period)
        return CustomerBatch(
            **vars(super().batch(customers, last_day, model_version, history_days=history_days)),
            breakdown=self.read("breakdown", self.window(last_day, breakdown_days), theirs),
            incidents=self.kept_incidents(last_day, theirs),
            verdicts=self.verdicts.filter(theirs | pc.field("customer").is_null()),
        )


def write_fleet(workspace: Workspace, name: str, fleet: Fleet) -> Part:
    return write_file(workspace.store, f"{workspace.folder}/fleet-{name}.json", fleet.to_json().encode())

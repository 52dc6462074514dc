"""An anomaly pipeline's published results, with the verdicts on its incidents."""

from collections.abc import Collection
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.verdicts import current_lines, verdict_log
from offkilter.presentation.customers import SeriesResults, look_up, of_customers
from offkilter.presentation.effects import Effect, effects


class AnomalyResults(SeriesResults):
    pipeline: AnomalyPipeline

    def effects(self, customer: str, metric: str, days: Collection[date]) -> list[Effect]:
        """What covariates, holidays and the time of year added to its expected values."""
        rows = self.read("contributions", days=days, where=of_customers([customer]) & (pc.field("metric") == metric))
        return effects(rows, total=self.pipeline.metrics[metric].adds_up)

    @cached_property
    def verdict_log(self) -> pa.Table:
        return verdict_log(self.store)

    @cached_property
    def verdicts(self) -> pa.Table:
        return current_lines(self.verdict_log)

    @cached_property
    def incidents(self) -> pa.Table:
        """Every row of `incidents`, with its current `verdict`."""
        rows = self.read("incidents")
        return rows.append_column("verdict", look_up(rows["id"], self.verdicts, "incident", "verdict"))

"""An anomaly pipeline's published results, with the verdicts on its incidents."""

from functools import cached_property

import pyarrow as pa

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.verdicts import current_lines, verdict_log
from offkilter.presentation.customers import SeriesResults, look_up


class AnomalyResults(SeriesResults):
    pipeline: AnomalyPipeline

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

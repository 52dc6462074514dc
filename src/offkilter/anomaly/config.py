"""`kind: anomaly`: metrics to watch for each customer."""

import math
from typing import Literal

from pydantic import Field

from offkilter.config.section import Section
from offkilter.hashing import digest
from offkilter.series.config import SeriesPipeline

MONTH = 30  # scored days in a customer-month


class Alerts(Section):
    per_customer_month: float = Field(0.1, gt=0, le=MONTH)

    @property
    def threshold(self) -> float:
        """The surprise from which a day raises an incident."""
        return -math.log10(self.per_customer_month / MONTH)


class AnomalyPipeline(SeriesPipeline):
    kind: Literal["anomaly"]
    alerts: Alerts = Alerts()

    @property
    def row_counter(self) -> str | None:
        """The first metric that counts events."""
        return next((name for name, metric in self.metrics.items() if metric.aggregate.counts_rows), None)

    def model_fingerprint(self) -> str:
        rest = self._digest_of({"metrics", "dimensions", "calendar", "alerts"})
        search = self.model.model_dump(mode="json", exclude={"max_failed", "retrain_every"}, exclude_defaults=True)
        return self.with_covariates(digest([self.data_fingerprint(), rest, search]))

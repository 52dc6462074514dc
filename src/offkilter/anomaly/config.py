"""`kind: anomaly`: metrics to watch for each customer."""

import math
from typing import Literal, Self

from pydantic import Field

from offkilter.buckets import LENGTHS
from offkilter.config.section import Section
from offkilter.hashing import digest
from offkilter.series.config import SeriesPipeline

MONTH = 30  # scored days in a customer-month
# At the default for days, every tenth month would be a false alarm. These make a period nearly as safe as a day.
_PERIOD_BUDGETS = {"week": 0.02, "month": 0.005}


class Alerts(Section):
    per_customer_month: float = Field(0.1, gt=0, le=MONTH)


class AnomalyPipeline(SeriesPipeline):
    kind: Literal["anomaly"]
    alerts: Alerts = Alerts()

    def _with_period_defaults(self) -> Self:
        budget = self.alerts.per_customer_month if self.alerts.model_fields_set else _PERIOD_BUDGETS[self.period]
        return super()._with_period_defaults().model_copy(update={"alerts": Alerts(per_customer_month=budget)})

    @property
    def scored_a_month(self) -> float:
        """The days, weeks or months in a customer-month."""
        return MONTH if self.period == "day" else LENGTHS["month"] / LENGTHS[self.period]

    @property
    def false_alarm_chance(self) -> float:
        """Of one customer's day, week or month."""
        return min(self.alerts.per_customer_month / self.scored_a_month, 1)

    @property
    def alert_threshold(self) -> float:
        """The surprise from which one raises an incident."""
        return -math.log10(self.false_alarm_chance)

    @property
    def row_counter(self) -> str | None:
        """The first metric that counts events."""
        return next((name for name, metric in self.metrics.items() if metric.aggregate.counts_rows), None)

    def model_fingerprint(self) -> str:
        rest = self._digest_of({"metrics", "dimensions", "calendar", "alerts"})
        search = self.model.model_dump(mode="json", exclude={"max_failed", "retrain_every"}, exclude_defaults=True)
        return self.with_covariates(digest([self.data_fingerprint(), rest, search]))

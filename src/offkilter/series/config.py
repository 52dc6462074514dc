"""The keys that turn a source's rows into series: the metrics, and their buckets."""

import math
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from offkilter.buckets import LENGTHS, Period, first_day_of, period_of
from offkilter.config import Pipeline
from offkilter.config.section import Duration, Names, Section
from offkilter.config.source import Source
from offkilter.hashing import digest
from offkilter.series.covariates.config import (
    LOOK_AHEAD,
    CovariateList,
    check_covariates,
    covariates_digest,
    other_paths,
)
from offkilter.series.model_keys import ModelKeys
from offkilter.sources.tables.config import PathOrTable

if TYPE_CHECKING:
    from offkilter.sql.aggregates import Aggregate, Shape

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MIN_HISTORY = 12  # weeks or months, unless the file says otherwise: fewer tell too little of their noise
_FROM_SQL = BeforeValidator(lambda given: {"sql": given} if isinstance(given, str) else given)


class Metric(Section):
    sql: str = Field(min_length=1)
    missing: Literal["zero", "unknown"] | None = None
    min_effect: float = Field(0, ge=0)

    @property
    def aggregate(self) -> "Aggregate":
        from offkilter.sql.aggregates import aggregate_of

        return aggregate_of(self.sql)

    @property
    def shape(self) -> "Shape":
        return self.aggregate.shape

    @property
    def adds_up(self) -> bool:
        return self.aggregate.adds_up

    @property
    def divides(self) -> bool:
        from offkilter.sql.aggregates import divides

        return divides(self.sql)


class SeriesPipeline(Pipeline):
    metrics: dict[str, Annotated[Metric, _FROM_SQL]] = Field(min_length=1)
    dimensions: Names = Field(default_factory=list)
    explain_by: Names = Field(default_factory=list)
    every: Duration | None = None  # a plan always has it settled
    customers: PathOrTable | None = None
    covariates: CovariateList = Field(default_factory=list)
    model: ModelKeys = ModelKeys()

    @field_validator("every")
    @classmethod
    def _tiles_the_day(cls, every: timedelta | None) -> timedelta | None:
        if every is None or period_of(every) != "day":
            return every
        whole, unit = (_HOUR, timedelta(minutes=1)) if every < _HOUR else (_DAY, _HOUR)
        if not timedelta(minutes=5) <= every <= _DAY or whole % every or every % unit:
            raise ValueError("must be from 5min to 1d and divide an hour or a day, like 15min or 6h, or be 1w or 1mo.")
        return every

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if self.source.time is None:
            raise ValueError("source.time: is required. Name the column that says when each row happened.")
        return self

    @model_validator(mode="after")
    def _has_sound_covariates(self) -> Self:
        check_covariates(self)
        return self

    @model_validator(mode="after")
    def _settled(self) -> Self:
        return self if self.period == "day" else self._with_period_defaults()

    def _with_period_defaults(self) -> Self:
        """For the keys that the file leaves open, and whose defaults suit only days."""
        if "min_history" in self.model.model_fields_set:
            return self
        model = self.model.model_copy(update={"min_history": _MIN_HISTORY * LENGTHS[self.period]})
        return self.model_copy(update={"model": model})

    @property
    def reach(self) -> timedelta:
        """How far past a run's day covariates are loaded."""
        return LOOK_AHEAD

    @property
    def bucket(self) -> timedelta:
        """Within a day. Weeks and months are put together from days, and `period` tells of them."""
        return min(self.every or _HOUR, _DAY)

    @property
    def period(self) -> Period:
        return period_of(self.every)

    @property
    def min_rows(self) -> int:
        """`model.min_history` in days, weeks or months."""
        rows = self.model.min_history / LENGTHS[self.period]
        return max(round(rows) if self.period == "month" else math.ceil(rows), 1)

    @property
    def breakdown_columns(self) -> list[str]:
        return list(dict.fromkeys(self.dimensions + self.explain_by))

    def missing_is_zero(self, metric: str) -> bool:
        """Whether a bucket with no rows counts as 0 rather than as unknown."""
        spec = self.metrics[metric]
        if spec.missing:
            return spec.missing == "zero"
        return spec.adds_up and not (self.source.cumulative or self.source.wide)

    def data_fingerprint(self) -> str:
        metrics = [(name, metric.sql) for name, metric in self.metrics.items()]
        return digest([self._digest_of({"kind", "source", "every"}), metrics, self.breakdown_columns])

    def with_covariates(self, fingerprint: str) -> str:
        """For `model_fingerprint`. A file without covariates keeps the one that it had."""
        return digest([fingerprint, covariates_digest(self.covariates)]) if self.covariates else fingerprint

    def with_bucket(self, every: timedelta) -> Self:
        settled = self if self.every else self.model_copy(update={"every": every})
        return settled if settled.period == "day" else settled._with_period_defaults()

    def period_start(self, day: date) -> date:
        return first_day_of(day, self.period)

    @property
    def side_sources(self) -> dict[str, Source]:
        return {"customers": self.customers.place} if self.customers and self.customers.place else {}

    def side_files(self) -> list[str]:
        return self.not_data()

    def not_data(self) -> list[str]:
        return ([self.customers.address] if self.customers else []) + other_paths(self.covariates, self.source)

    def expressions(self) -> dict[str, str]:
        return super().expressions() | {f"metrics.{name}": metric.sql for name, metric in self.metrics.items()}

    def text_columns(self) -> dict[str, list[str]]:
        return {"dimensions": self.dimensions, "explain_by": self.explain_by}

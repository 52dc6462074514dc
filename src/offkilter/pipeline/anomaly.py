"""`kind: anomaly`: metrics to watch for each customer."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from offkilter.errors import did_you_mean
from offkilter.pipeline.base import BasePipeline, digest
from offkilter.pipeline.section import Duration, Location, Names, Section, Share, as_list

if TYPE_CHECKING:
    from offkilter.sql.aggregates import Aggregate, Merge, Shape

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_Fraction = Annotated[float, Field(gt=0, le=1)]
_SEARCHABLE: dict[str, Any] = {
    "num_leaves": Annotated[int, Field(ge=2, le=131072)],
    "max_depth": int,
    "learning_rate": PositiveFloat,
    "n_estimators": PositiveInt,
    "min_child_samples": NonNegativeInt,
    "min_child_weight": NonNegativeFloat,
    "min_split_gain": NonNegativeFloat,
    "subsample": _Fraction,
    "subsample_freq": NonNegativeInt,
    "colsample_bytree": _Fraction,
    "reg_alpha": NonNegativeFloat,
    "reg_lambda": NonNegativeFloat,
    "boosting_type": Literal["gbdt", "dart"],
    "extra_trees": bool,
    "path_smooth": NonNegativeFloat,
}


class Metric(Section):
    sql: str = Field(min_length=1)
    missing: Literal["zero", "unknown"] | None = None
    min_effect: float = Field(0, ge=0)

    @property
    def _aggregate(self) -> "Aggregate":
        from offkilter.sql.aggregates import aggregate_of

        return aggregate_of(self.sql)

    @property
    def shape(self) -> "Shape":
        return self._aggregate.shape

    @property
    def counts_rows(self) -> bool:
        return self._aggregate.counts_rows

    @property
    def merge(self) -> "Merge | None":
        """How its values over disjoint rows of a bucket combine, skipping a null. A mean is weighted by rows."""
        return self._aggregate.merge

    @property
    def size_sql(self) -> str | None:
        """What one row puts into a sum or an average."""
        return self._aggregate.size_sql

    @property
    def divides(self) -> bool:
        from offkilter.sql.aggregates import divides

        return divides(self.sql)


class Model(Section):
    grid: dict[str, Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]] | None = None
    folds: int = Field(4, ge=2, le=20)
    min_history: Duration = timedelta(days=28)
    retrain_every: Duration = timedelta(days=7)
    max_failed: Share = 0.05

    @field_validator("grid")
    @classmethod
    def _lightgbm_takes_it(cls, grid: dict[str, list[Any]] | None) -> dict[str, list[Any]] | None:
        """A bad value would otherwise fail every customer, on a running cluster."""
        for name, values in (grid or {}).items():
            if name not in _SEARCHABLE:
                hint = did_you_mean(name, _SEARCHABLE) or f" Use any of {', '.join(_SEARCHABLE)}."
                raise ValueError(f'"{name}" can not be searched.{hint}')
            try:
                values[:] = TypeAdapter(list[_SEARCHABLE[name]]).validate_python(values)  # type: ignore[valid-type]
            except ValidationError as error:
                problem = error.errors()[0]
                raise ValueError(f"{name} is {problem['input']}. {problem['msg']}.") from None
        return grid


class Alerts(Section):
    per_customer_month: float = Field(0.1, gt=0, le=30)


class AnomalyPipeline(BasePipeline):
    kind: Literal["anomaly"]
    metrics: dict[
        str, Annotated[Metric, BeforeValidator(lambda given: {"sql": given} if isinstance(given, str) else given)]
    ] = Field(min_length=1)
    dimensions: Names = Field(default_factory=list)
    explain_by: Names = Field(default_factory=list)
    every: Duration | None = None  # a plan always has it settled
    customers: Location | None = None
    model: Model = Model()
    alerts: Alerts = Alerts()

    @field_validator("every")
    @classmethod
    def _tiles_the_day(cls, every: timedelta | None) -> timedelta | None:
        if every is None:
            return None
        whole, unit = (_HOUR, timedelta(minutes=1)) if every < _HOUR else (_DAY, _HOUR)
        if not timedelta(minutes=5) <= every <= _DAY or whole % every or every % unit:
            raise ValueError("must be from 5min to 1d and divide an hour or a day, like 15min, 1h or 6h.")
        return every

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if self.source.time is None:
            raise ValueError("source.time: is required. Name the column that says when each row happened.")
        return self

    @property
    def bucket(self) -> timedelta:
        return self.every or _HOUR

    @property
    def breakdown_columns(self) -> list[str]:
        return list(dict.fromkeys(self.dimensions + self.explain_by))

    def missing_is_zero(self, metric: str) -> bool:
        """Whether a bucket with no rows counts as 0 rather than as unknown."""
        spec = self.metrics[metric]
        if spec.missing:
            return spec.missing == "zero"
        return spec.shape in {"count", "sum"} and not (self.source.cumulative or self.source.wide)

    def data_fingerprint(self) -> str:
        metrics = [(name, metric.sql) for name, metric in self.metrics.items()]
        return digest([self._digest_of({"kind", "source", "every"}), metrics, self.breakdown_columns])

    def model_fingerprint(self) -> str:
        rest = self._digest_of({"metrics", "dimensions", "calendar", "alerts"})
        search = self.model.model_dump(mode="json", exclude={"max_failed", "retrain_every"}, exclude_defaults=True)
        return digest([self.data_fingerprint(), rest, search])

    def expressions(self) -> dict[str, str]:
        return super().expressions() | {f"metrics.{name}": metric.sql for name, metric in self.metrics.items()}

    def text_columns(self) -> dict[str, list[str]]:
        return {"dimensions": self.dimensions, "explain_by": self.explain_by}

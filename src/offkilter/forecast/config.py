"""`kind: forecast`: metrics to forecast for each customer, and how far ahead."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from offkilter.buckets import LENGTHS, last_day_of
from offkilter.config.section import Duration, as_list
from offkilter.hashing import digest
from offkilter.series.config import SeriesPipeline

_DAY, _MONTH = LENGTHS["day"], LENGTHS["month"]
# Each run writes the actuals into every origin that is still open, so its cost grows with the horizon's square.
_MOST_DAYS, _MOST_MONTHS, _MOST_BUCKETS = 366, 36, 10_000
_MOST_LEVELS = 9


def _percentages(given: Any) -> Any:
    return [each.removesuffix("%") if isinstance(each, str) else each for each in as_list(given)]


class ForecastPipeline(SeriesPipeline):
    kind: Literal["forecast"]
    horizon: Duration
    levels: Annotated[list[float], BeforeValidator(_percentages)] = Field(default_factory=lambda: [80.0, 95.0])

    @field_validator("levels")
    @classmethod
    def _are_percentages(cls, levels: list[float]) -> list[float]:
        if not 1 <= len(set(levels)) <= _MOST_LEVELS:
            raise ValueError(f"needs from 1 to {_MOST_LEVELS} levels, such as [80, 95].")
        for level in levels:
            if not 1 <= level <= 99.9:
                raise ValueError(f"{level:g} is not a percentage from 1 to 99.9. Write them like [80, 95].")
        return sorted({round(level, 2) for level in levels})

    @model_validator(mode="after")
    def _has_a_horizon_in_reach(self) -> Self:
        if self.horizon <= timedelta(0):
            raise ValueError("horizon: must be longer than 0, such as 48h, 28d, 8w or 12mo.")
        if self.horizon > _MOST_MONTHS * _MONTH + _DAY:
            raise ValueError(f"horizon: may be up to {_MOST_DAYS}d, or {_MOST_MONTHS}mo with `every: 1w` or `1mo`.")
        if self.period == "day" and self.horizon > _MOST_DAYS * _DAY:
            raise ValueError(f"horizon: may be up to {_MOST_DAYS}d. To look further, set `every: 1w` or `1mo`.")
        if self.horizon_buckets > _MOST_BUCKETS:
            raise ValueError(
                f"horizon: is {self.horizon_buckets:,} buckets, and the limit is {_MOST_BUCKETS:,}. "
                "Shorten it, or make `every` longer."
            )
        return self

    @model_validator(mode="after")
    def _has_no_keys_of_detection(self) -> Self:
        effects = [f"metrics.{name}.min_effect" for name, metric in self.metrics.items() if metric.min_effect]
        routes = ["notify.where" for route in self.notify if route.where]
        if keys := [key for key in ("dimensions", "explain_by") if getattr(self, key)] + effects + routes:
            raise ValueError(f"{keys[0]}: is about incidents, and a forecast pipeline has none. Remove it.")
        return self

    @property
    def buckets_a_row(self) -> int:
        """A row of a series' matrix is a day, a week or a month."""
        return _DAY // self.bucket

    @property
    def horizon_buckets(self) -> int:
        """Rounded up, and counted on the wall clock: a clock change adds or takes an hour."""
        if self.period == "month":  # 31d is one month, and 366d twelve
            return max(-(-(self.horizon - _DAY) // _MONTH), 1)
        return -(-self.horizon // (self.every or self.bucket))

    @property
    def horizon_rows(self) -> int:
        return -(-self.horizon_buckets // self.buckets_a_row)

    def horizon_end(self, origin: date) -> date:
        """The last day that the forecast from `origin` touches."""
        return last_day_of(origin, self.period, self.horizon_rows)

    @property
    def reach(self) -> timedelta:
        # Some months are longer than their mean.
        return self.horizon_rows * LENGTHS[self.period] + 3 * _DAY * (self.period == "month") + super().reach

    def model_fingerprint(self) -> str:
        rest = self._digest_of({"metrics", "calendar", "horizon", "levels"})
        search = self.model.model_dump(mode="json", exclude={"max_failed", "retrain_every"}, exclude_defaults=True)
        return self.with_covariates(digest([self.data_fingerprint(), rest, search]))

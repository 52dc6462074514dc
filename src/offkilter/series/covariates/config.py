"""`covariates`: tables whose columns help to predict the metrics."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from offkilter.config.section import Location, Names, Section, Zone, as_list
from offkilter.config.source import Source
from offkilter.hashing import digest

if TYPE_CHECKING:
    from offkilter.series.config import SeriesPipeline

LOOK_AHEAD = timedelta(days=7)  # a model may use the next days' values: people stock up before a closed day
MAX_COVARIATES = 30


class CovariateKeys(Section):
    path: Location
    customer: str | None = None  # without it, a value is for all
    time: str | tuple[str, str] | None = None  # without it, a value is fixed
    columns: Names = Field(default_factory=list)  # without them, all the others
    missing: Literal["zero", "unknown"] | None = None
    # As in `source`, which checks them.
    timezone: Zone | None = None
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _can_be_joined(self) -> Self:
        if self.customer is None and self.time is None:
            raise ValueError("needs customer, time or both: the columns that say whose a value is, and when.")
        return self

    def is_source(self, source: Source) -> bool:
        return self.path == source.address and (not self.sheet or self.sheet == getattr(source, "sheet", []))


CovariateList = Annotated[list[CovariateKeys], BeforeValidator(lambda given: [] if given is None else as_list(given))]


def check_covariates(pipeline: "SeriesPipeline") -> None:
    """What can be refused without opening a file."""
    names = [name for table in pipeline.covariates for name in table.columns]
    if len(names) > MAX_COVARIATES:
        raise ValueError(f"covariates: {len(names)} columns are named, and the limit is {MAX_COVARIATES}.")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f'covariates: "{twice}" is named twice. Each covariate needs a name of its own.')


def other_paths(tables: Sequence[CovariateKeys], source: Source) -> list[str]:
    return [table.path for table in tables if table.path != source.address]


def covariates_digest(tables: Sequence[CovariateKeys]) -> str:
    """Like a source, a table may move."""
    return digest([table.model_dump(mode="json", exclude={"path"}, exclude_defaults=True) for table in tables])

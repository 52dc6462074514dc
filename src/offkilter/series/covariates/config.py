"""`covariates`: tables whose columns help to predict the metrics."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from offkilter.config.section import Names, Zone, as_list
from offkilter.config.source import Source
from offkilter.hashing import digest
from offkilter.sources.files.config import FileSource
from offkilter.sources.tables.config import Located, TableSource

if TYPE_CHECKING:
    from offkilter.series.config import SeriesPipeline

LOOK_AHEAD = timedelta(days=7)  # a model may use the next days' values: people stock up before a closed day
MAX_COVARIATES = 30


class CovariateKeys(Located):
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
        if self.place is None:
            raise ValueError("needs path, or connection with table or query.")
        if self.customer is None and self.time is None:
            raise ValueError("needs customer, time or both: the columns that say whose a value is, and when.")
        return self

    def is_source(self, source: Source) -> bool:
        return self.address == source.address and (not self.sheet or self.sheet == getattr(source, "sheet", []))

    def as_source(self, source: Source) -> Source:
        """The source's own rows are read with its settings. Another table shares only two of them."""
        given = self.model_dump(exclude={"columns", "missing"}, exclude_defaults=True)
        shared = source.model_dump(include={"timezone", "max_rejected"}) | given
        checked = FileSource.model_validate(shared) if self.path else TableSource(**shared, lookback=None)
        if not self.is_source(source):
            return checked
        return source.model_copy(update={key: getattr(checked, key) for key in given} | {"cumulative": None})


CovariateList = Annotated[list[CovariateKeys], BeforeValidator(lambda given: [] if given is None else as_list(given))]


def check_covariates(pipeline: "SeriesPipeline") -> None:
    """What can be refused without opening a file."""
    if problem := names_problem([name for table in pipeline.covariates for name in table.columns]):
        raise ValueError(f"covariates: {problem}")
    for number, table in enumerate(pipeline.covariates):
        try:
            table.as_source(pipeline.source)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            raise ValueError(f"{'.'.join(map(str, ('covariates', number, *first['loc'][:1])))}: {cause}") from None


def names_problem(names: list[str]) -> str | None:
    if len(names) > MAX_COVARIATES:
        return f"there are {len(names)} covariates, and the limit is {MAX_COVARIATES}. Name fewer in `columns`."
    twice = next((name for name in names if names.count(name) > 1), None)
    return twice and f'two covariates are called "{twice}". Rename one, or leave it out of `columns`.'


def other_paths(tables: Sequence[CovariateKeys], source: Source) -> list[str]:
    return [table.address for table in tables if table.address != source.address]


def covariates_digest(tables: Sequence[CovariateKeys]) -> str:
    """Like a source, a table may move."""
    where = {"path", "table", "connection"}
    return digest([table.model_dump(mode="json", exclude=where, exclude_defaults=True) for table in tables])

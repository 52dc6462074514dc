"""`source`: where the rows are, and how to read them."""

import re
from dataclasses import dataclass
from datetime import timedelta
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from offkilter.config.ready import Ready
from offkilter.config.section import Duration, Names, Section, Share, Zone
from offkilter.config.time_format import interpret
from offkilter.registry import Registry

FILE = "_file"  # as `source.customer`: each file is one customer


@dataclass(frozen=True)
class SourceType:
    """Where each part of a type of source is. Parsing a DAG loads only the keys."""

    keys: str  # a subclass of Source
    connector: str  # a subclass of offkilter.sources.connector.Connector
    rows: str  # like offkilter_spark.sources.files:read_files


# The first that fits a pipeline is its source, so files stay last. docs/architecture.md shows how to add one.
SOURCES = Registry[SourceType](
    "source:",
    {
        "tables": "offkilter.sources.tables:BY_NAME",
        "lake": "offkilter.sources.tables:BY_FOLDER",
        "files": "offkilter.sources.files:SOURCE",
    },
)


class Cumulative(Section):
    """Columns that hold a meter's running total. They are read as the use since the reading before."""

    columns: Names = Field(min_length=1)
    max_gap: Duration | None = None  # use over a longer time is unknown; by default, from the meter's own rhythm


class Wide(Section):
    """A column for each interval, or for each customer. Each cell becomes a row."""

    value: str = "value"  # the name that the cells get
    headings: Literal["intervals", "customers"] = "intervals"
    ignore: Names = Field(default_factory=list)  # columns that are no customers

    @model_validator(mode="after")
    def _ignores_only_among_customers(self) -> Self:
        if self.ignore and self.headings != "customers":
            raise ValueError("ignore needs `headings: customers`.")
        return self


class Source(Section):
    """The keys that every source has. Each type adds those that say where its rows are."""

    # These change no row, so they are no part of a fingerprint.
    NOT_FINGERPRINTED: ClassVar[set[str]] = {"ready", "max_rejected"}

    customer: str | None = None
    time: str | tuple[str, str] | None = None
    date_changes_at: str | None = None  # earlier clocks are on the day after the date beside them
    id: str | None = None
    timezone: Zone = "UTC"
    view: str = "source"
    columns: dict[str, str] = Field(default_factory=dict)
    where: str | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    cumulative: Annotated[
        Cumulative | None, BeforeValidator(lambda given: {"columns": given} if isinstance(given, str | list) else given)
    ] = None
    wide: Wide | None = None
    max_rejected: Share = 0.01
    ready: Ready = Ready()

    @field_validator("wide", mode="before")
    @classmethod
    def _short_wide(cls, given: Any) -> Any:
        if isinstance(given, bool):
            return {} if given else None
        return {"value": given} if isinstance(given, str) else given

    @field_validator("time", mode="before")
    @classmethod
    def _one_or_two_columns(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) not in {1, 2}:
            raise ValueError("must be one column, or [date column, clock column].")
        return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given

    @field_validator("date_changes_at", mode="before")
    @classmethod
    def _is_a_clock(cls, given: Any) -> Any:
        if given is not None and not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", str(given)):
            raise ValueError('must be a clock in quotes, such as "06:00".')
        return given and given.zfill(5)

    @field_validator("time_format")
    @classmethod
    def _is_a_date_pattern(cls, given: str | None) -> str | None:
        if given is not None:
            interpret(given)
        return given

    @model_validator(mode="after")
    def _meters_have_a_time(self) -> Self:
        if (self.cumulative or self.wide) and self.time is None:
            raise ValueError("cumulative and wide need source.time.")
        if self.cumulative and self.cumulative.max_gap is not None and self.cumulative.max_gap <= timedelta(0):
            raise ValueError("cumulative.max_gap must be longer than 0.")
        return self

    @model_validator(mode="after")
    def _has_the_columns_for_its_shape(self) -> Self:
        if self.wide and self.wide.headings == "customers" and self.customer in {None, FILE}:
            raise ValueError("with `headings: customers`, source.customer must give them a name, such as sensor.")
        derived = {name.lower() for name in self.columns}
        if self.date_changes_at and sum(name.lower() not in derived for name in self.time_columns) != 2:
            raise ValueError("date_changes_at needs source.time to be [date column, clock column], neither derived.")
        return self

    @property
    def address(self) -> str:
        """Names the source in messages, and as the owner of a store: a local path, or scheme://name."""
        raise NotImplementedError

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time or ()


def _by_type(given: Any, info: ValidationInfo) -> Any:
    """Takes the type that knows most of the given keys, so that it is the one to name a misspelt or missing key."""
    if not isinstance(given, dict):
        return given
    types = [resolve_name(SOURCES[name].keys) for name in reversed(SOURCES.addresses)]
    keys = max(types, key=lambda each: len(given.keys() & each.model_fields.keys()))
    return keys.model_validate(given, context=info.context)


# For a field that holds a source of any type, and keeps that type's keys through JSON.
AnySource = Annotated[SerializeAsAny[Source], BeforeValidator(_by_type)]

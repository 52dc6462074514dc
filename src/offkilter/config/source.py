"""`source`: where the rows are, and how to read them."""

import codecs
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from offkilter.config.ready import Ready
from offkilter.config.section import Duration, Location, Names, Section, Share, Zone
from offkilter.config.time_format import interpret

FILE = "_file"  # as `source.customer`: each file is one customer


class Cumulative(Section):
    """Columns that hold a meter's running total. They are read as the use since the reading before."""

    columns: Names = Field(min_length=1)
    max_gap: Duration | None = None  # use over a longer time is unknown; by default, from the meter's own rhythm


class Wide(Section):
    """A column for each interval. Each cell becomes a row."""

    value: str = "value"  # the name that the cells get


class Source(Section):
    path: Location
    customer: str | None = None
    time: str | tuple[str, str] | None = None
    id: str | None = None
    timezone: Zone = "UTC"
    view: str = "source"
    columns: dict[str, str] = Field(default_factory=dict)
    where: str | None = None
    format: Literal["parquet", "csv", "jsonl", "xlsx", "libsvm"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    sheet: Names = Field(default_factory=list)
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
        if isinstance(given, list | tuple) and len(given) != 2:
            if len(given) != 1:
                raise ValueError("must be one column, or [date column, clock column].")
            return given[0]
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # base64 is a codec too
            return name and codecs.lookup(name).name
        except (LookupError, ValueError):
            raise ValueError(f'unknown encoding "{name}". Use a name such as utf-8 or windows-1252.') from None

    @field_validator("time_format")
    @classmethod
    def _is_a_date_pattern(cls, given: str | None) -> str | None:
        if given is not None:
            interpret(given)
        return given

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        mark = "\t" if given in {"tab", "\\t"} else given
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise ValueError('must be one character, such as ";" or "|", or the word tab.')
        return mark

    @model_validator(mode="after")
    def _meters_have_a_time(self) -> Self:
        if (self.cumulative or self.wide) and self.time is None:
            raise ValueError("cumulative and wide need source.time.")
        if self.cumulative and self.cumulative.max_gap is not None and self.cumulative.max_gap <= timedelta(0):
            raise ValueError("cumulative.max_gap must be longer than 0.")
        return self

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time or ()

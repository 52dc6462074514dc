"""The keys that name a table."""

import csv
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from offkilter.config.section import ConnectionName, Duration, Location, Section
from offkilter.config.source import Source
from offkilter.hashing import digest
from offkilter.sources.files.config import FileSource

QUERY = "query://"


def name_parts(table: str) -> list[str]:
    """A part that has a dot in it is in double quotes."""
    return next(csv.reader([table], delimiter="."))


class TableSource(Source):
    NOT_FINGERPRINTED = Source.NOT_FINGERPRINTED | {"table", "connection", "lookback"}

    table: str | None = None
    query: str | None = Field(None, pattern=r"\S")
    connection: ConnectionName
    lookback: Annotated[Duration, Field(ge=timedelta(0))] | None = timedelta(days=3)  # None reads all, every time

    @field_validator("table")
    @classmethod
    def _has_whole_parts(cls, table: str | None) -> str | None:
        if table is not None and not (table.isprintable() and table and all(name_parts(table))):
            raise ValueError("must be a name such as sales.orders.")
        return table

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give either table or query, beside connection.")
        return self

    @property
    def address(self) -> str:
        if self.table:
            return f"table://{self.connection}/{self.table}"
        return f"{QUERY}{self.connection}/{digest(self.query)[:8]}"


class Located(Section):
    """The keys that say where a table beside the source is."""

    path: Location | None = None
    table: str | None = None
    query: str | None = None
    connection: ConnectionName | None = None

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        by_name = self.table or self.query
        if sum(map(bool, (self.path, self.table, self.query))) > 1 or bool(by_name) != bool(self.connection):
            raise ValueError("give either path, or connection with one of table and query.")
        return self

    @property
    def place(self) -> Source | None:
        if self.connection:
            return TableSource(table=self.table, query=self.query, connection=self.connection, lookback=None)
        return FileSource(path=self.path) if self.path else None

    @property
    def address(self) -> str:
        """Empty if no place is given."""
        return self.place.address if self.place else ""


def _path_or_keys(given: Any) -> Any:
    return given if isinstance(given, dict | Located) and given else {"path": given or ""}


PathOrTable = Annotated[Located, BeforeValidator(_path_or_keys)]

"""How to read a `SourceFile`. Every manifest stores a layout for each, so it is small and holds no data values."""

from typing import Any, Literal, Self

from pydantic import Field

from offkilter.store.manifest import Record

Key = int | str  # a column's position, or its name in Parquet and JSON
Format = Literal["parquet", "csv", "jsonl", "json", "xlsx", "libsvm"]
Rhythm = Literal["frequent", "daily", "occasional"]

# The kinds that a column is read as. Any other kind is the Spark type of a nested column, which passes unchanged.
TEXT = "text"  # as typed
CODE = "code"  # as typed, but NA and the like are blank
NUMERAL = "numeral"  # text that must be a number, for a dimension that SQL also calculates with
NUMBER = "number"
WHOLE = "whole"  # only where every file stores integers
BOOLEAN = "boolean"
TIME = "time"
DATE = "date"  # only where every file stores dates

OPEN = "?"  # as `FieldLayout.shows`: the values can be read in two ways
AS_DATES = "dates"  # as `FieldLayout.style`: midnight in any zone stands for its date
IN_PATH = "path"  # as `FieldLayout.stored`: a Hive partition, whose value is in a folder's name
WIDE_VALUE, WIDE_TIME, WIDE_CUSTOMER = (
    "_value",
    "_interval",
    "_heading",
)  # the keys that a wide table's cells and headings get


class LayoutRecord(Record):
    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class FieldLayout(LayoutRecord):
    """One column of one table."""

    at: Key
    stored: str | None = None  # its type in a Parquet file
    seen: str | None = None  # the kind that this table's values look like; None if all are blank
    shows: str | None = None  # the decimal mark or the date order that this table's values prove
    clock: bool = False  # some times are not midnight
    midnights: bool | None = None  # with `clock`: they are midnight in another zone. None if nobody has looked.
    style: str | None = None  # how clocks are written, where a value alone can't tell
    mark: str | None = None  # the decimal mark or date order to read with, if that is not what it shows

    @property
    def convention(self) -> str | None:
        return self.mark or (None if self.shows == OPEN else self.shows)


class TableLayout(LayoutRecord):
    """A file's table. An archive or a workbook may hold several."""

    format: Format
    packing: str | None = None  # gzip, zip and so on
    member: int = 0  # of a zip archive
    sheet: int = 0
    encoding: str | None = None  # None is UTF-8 or Windows-1252, whichever each part turns out to be
    delimiter: str = ","
    header: int = 0  # lines above the header
    width: int = 0
    continental: bool = False  # semicolons or 31.12.2025: a point may well mark thousands
    wide: Literal["clock", "time", "customer"] | None = None  # what the headings give
    not_customers: tuple[Key, ...] = ()  # where they give customers: the columns that the pipeline uses or ignores
    rhythm: Rhythm | None = None  # how often its meters are read
    read_on: int | None = None  # the day since 1970, if no meter is read twice
    fields: dict[str, FieldLayout] = Field(default_factory=dict)


class Layout(LayoutRecord):
    """A source that is not files needs only `source` and `kinds`."""

    source: str = "files"  # the name in SOURCES of the type that reads it
    tables: tuple[TableLayout, ...] = ()
    # These two are merged over all files of the source, so that any subset of them reads alike.
    kinds: dict[str, str]
    rhythm: Rhythm = "daily"
    unterminated: bool = False  # plain CSV or JSON Lines with no last line end, so its last row may be cut short

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        return cls.model_validate(stored)

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

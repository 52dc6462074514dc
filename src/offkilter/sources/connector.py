"""What a run asks of its source, without Spark. The source's rows reach Spark through `SourceType.rows`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pkgutil import resolve_name
from typing import ClassVar

import pyarrow as pa

from offkilter.config import Pipeline
from offkilter.config.source import SOURCES
from offkilter.sources.layout import DATE, Layout
from offkilter.store.manifest import SourceFile


@dataclass(frozen=True)
class Connector(ABC):
    """A source is a list of `SourceFile`s: any units that can be read alone, such as files or a table's days.

    One is read again when its size or version changes. Those that are no longer listed stay in history.
    """

    pipeline: Pipeline
    reread_from: date | None = None  # for a source that can not tell what has changed: look back at least this far

    # Its units are the whole truth about their days. Rows that go with a unit are deleted, unless they have expired.
    is_table: ClassVar[bool] = False

    @abstractmethod
    def list_files(self, known: Sequence[SourceFile] = (), empty: list[str] | None = None) -> list[SourceFile]:
        """What is there now, by uri, or NoFiles. `known` are the last run's. Uris of empty ones go into `empty`."""

    @abstractmethod
    def inspect(self, files: list[SourceFile], damage: dict[str, str] | None = None) -> list[SourceFile]:
        """The files, each with its `Layout`. A damaged one is an error, unless its problem can go into `damage`."""

    def sample_files(self) -> list[SourceFile]:
        """For `init` and checks. Where rows must be fetched to be listed, some will do: those are `truncated`."""
        return self.list_files()

    def recognises(self) -> bool:
        """Whether the source is of this type, where several types have the same keys."""
        return True

    def uris_at(self, address: str) -> set[str]:
        """What another pipeline's source holds now. In doubt it is still there, and keeps its store."""
        return {address}

    def dates_only(self, files: Sequence[SourceFile]) -> bool:
        """Whether buckets shorter than a day would make no sense."""
        kinds = Layout.of(files[0].layout).kinds if files else {}
        return all(kinds.get(name) == DATE for name in self.pipeline.source.time_columns)

    def has_rows_between(self, files: Sequence[SourceFile], start: datetime, end: datetime) -> bool | None:
        """Whether a row has start <= time < end, be it kept or not. None if that is costly, or takes Spark, to tell."""
        return None

    def customers_and_times(self, files: Sequence[SourceFile], start: datetime, end: datetime) -> pa.Table | None:
        """`customer` and `time` of those rows, or None in the same cases."""
        return None

    def first_customers(self, file: SourceFile) -> set[str]:
        """Those at the start of a file. Empty where they take Spark to tell."""
        return set()

    def with_every_column(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """The files, laid out so that the columns that the pipeline does not use are read too."""
        return list(files)

    def with_kinds(self, files: Sequence[SourceFile], kinds: Mapping[str, str]) -> list[SourceFile]:
        """The files, laid out to read these columns as these kinds, where kinds are inferred from values."""
        return list(files)


def connector_of(pipeline: Pipeline, files: Sequence[SourceFile] = ()) -> Connector:
    """That which inspected these files, or else the first that recognises the pipeline's source."""
    if files:
        return resolve_name(SOURCES[Layout.of(files[0].layout).source].connector)(pipeline)
    types = (SOURCES[name] for name in SOURCES.addresses)
    fitting = (each for each in types if resolve_name(each.keys) is type(pipeline.source))
    return next(found for each in fitting if (found := resolve_name(each.connector)(pipeline)).recognises())

"""Spans: what one file held of one customer's day. They are all that the store knows of a file that is gone."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import TypeVar

import pyarrow as pa

from offkilter.series.tables import SPANS

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Span:
    """A row of the `spans` table."""

    customer: str
    day: date
    file: int
    name: int
    feed: int
    first: datetime
    last: datetime
    rows: int
    rejected: int
    digest: int
    counted: bool

    @property
    def content(self) -> tuple[datetime, datetime, int, int]:
        """Equal for two spans with the same rows, whoever's they are."""
        return self.first, self.last, self.rows, self.digest


@dataclass(frozen=True)
class Export:
    """Files that were written together, and that have rows which are not in `history` yet."""

    key: int
    uri: str  # of one of them, for messages
    names: frozenset[int]
    feed: int
    is_known_feed: bool  # earlier runs have read files of this feed
    is_damaged: bool
    first: datetime
    last: datetime
    rows: Mapping[date, int]


@dataclass(frozen=True)
class Overlap:
    """An export's rows that lie within a lost span."""

    rows: int = 0
    digest: int = 0
    has_first: bool = False  # one is at the very instant of the span's first row
    has_last: bool = False


def spans_of(table: pa.Table) -> list[Span]:
    return [Span(**row) for row in table.to_pylist()]


def spans_table(spans: Iterable[Span]) -> pa.Table:
    return pa.Table.from_pylist([vars(span) for span in spans], SPANS)


def grouped(spans: Iterable[Span], key: Callable[[Span], Key]) -> dict[Key, list[Span]]:
    groups = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return dict(groups)

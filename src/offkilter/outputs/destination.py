"""What a folder or a database supplies as an output. Each keeps its own record of what it holds."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from offkilter.outputs.contents import Content, Piece


class Stamp(NamedTuple):
    source: str  # a digest of the store's files that a piece came from
    digest: str  # and of its rows


class TableCopy(Protocol):
    def stamps(self) -> dict[str, Stamp]:
        """Of the pieces that it holds, by key."""

    def put(self, piece: Piece, stamp: Stamp, *, is_new: bool) -> None:
        """Replaces the stamp, and the rows if they are new."""

    def remove(self, key: str) -> None: ...


class Destination(Protocol):
    def tables(self) -> set[str]:
        """Those that this pipeline has written."""

    def table(self, content: Content) -> AbstractContextManager[TableCopy]: ...

    def empty(self, name: str) -> None:
        """A table that is no longer written must not keep rows that `forget` would miss."""

    def check(self) -> str:
        """For `doctor`. It leaves nothing behind."""

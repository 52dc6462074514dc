"""Errors that are the user's to fix, and that are shown without a traceback."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches


class OffkilterError(Exception):
    """Says what is wrong, where, and what to do."""


class Unreachable(OffkilterError, ConnectionError):
    """A database or a service did not answer. It may on another try."""


class DamagedFile(OffkilterError):
    """A file is damaged, cut short, or was removed while it was being read. A later copy may be whole."""

    def __init__(self, uri: str, problem: str) -> None:
        super().__init__(uri, problem)
        self.uri, self.problem = uri, problem

    def __str__(self) -> str:
        return f"{self.uri}: {self.problem}"


class NoFiles(OffkilterError):
    """A source's path has no file with anything to read in it."""


class InsideTable(OffkilterError):
    """A path that is read as files has those of a lake table."""


class NoData(OffkilterError):
    """The week or month that was asked for is not whole."""


class NotReady(OffkilterError):
    """The day's data is due but has not arrived. It may yet."""


class Incomplete(NotReady):
    """The day's data looks partial. Once the wait is over, the day is judged as it stands."""

    def __init__(self, message: str, left: timedelta = timedelta(0)) -> None:
        super().__init__(message)
        self.left = left


class NothingToDo(OffkilterError):
    """No data is due, as on a closed day. Not a failure."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of `known`, with a leading space; empty if none is close."""
    by_folded = {option.casefold(): option for option in known}
    folded = name.casefold()
    close = get_close_matches(folded, by_folded, n=1) or [option for option in by_folded if option.startswith(folded)]
    return f' Did you mean "{by_folded[close[0]]}"?' if close else ""

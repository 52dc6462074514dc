"""Errors that are the user's to fix, and that are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class OffkilterError(Exception):
    """Says what is wrong, where, and what to do. Trying again unchanged will not help."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of `known`, with a leading space; empty if none is close."""
    by_folded = {option.casefold(): option for option in known}
    folded = name.casefold()
    close = get_close_matches(folded, by_folded, n=1) or [option for option in by_folded if option.startswith(folded)]
    return f' Did you mean "{by_folded[close[0]]}"?' if close else ""

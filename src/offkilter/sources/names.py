"""Finds a column by its name, whatever the case and spacing that an export gave it."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from offkilter.errors import OffkilterError, did_you_mean

_LISTED = 12


@lru_cache(maxsize=8192)
def fold(name: str) -> str:
    """`Paid At`, `paid_at` and ` PAID-AT ` fold to the same."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    # A leading underscore counts: `_time` and `time` can be in one file.
    return re.sub(r"[\s\ufeff]+|(?<=[^\s_])[_-]+", "", plain)


def position(name: str, header: Sequence[str], where: str) -> int | None:
    """The closest spelling wins. `where` starts the message if two columns are equally close."""
    for spelling in (str, str.casefold, fold):
        found = [index for index, heading in enumerate(header) if spelling(heading) == spelling(name)]
        if len(found) > 1:
            raise OffkilterError(f'{where}: {len(found)} columns are called "{name}". Rename all but one.')
        if found:
            return found[0]
    return None


def suggestion(name: str, header: Sequence[str]) -> str:
    """What to add to a message about a missing column, with a leading space."""
    named = [heading for heading in header if heading]
    listed = ", ".join(f'"{heading[:40]}"' for heading in named[:_LISTED]) + (", ..." if len(named) > _LISTED else "")
    return did_you_mean(name, named) or (f" Its columns are {listed}." if named else "")

"""Finds a forgotten customer's id inside other text, though the store knows only its hash."""

import re
from collections.abc import Collection, Iterator

import pyarrow as pa

from offkilter.spellings import plain_id
from offkilter.store.manifest import forgotten_name

_WORDS = 8  # of the longest id that is looked for
_DISTINCTIVE = 5  # characters. A shorter number in a row whose customer is known is an amount or a time.


def is_forgotten(customer: str, forgotten: Collection[str]) -> bool:
    return forgotten_name(customer) in forgotten or forgotten_name(plain_id(customer)) in forgotten


def mentions(text: str, forgotten: Collection[str], *, short_numbers: bool = True) -> bool:
    phrases = (each for each in _phrases(text) if short_numbers or len(each) >= _DISTINCTIVE or not each.isdigit())
    return any(forgotten_name(each) in forgotten for each in phrases)


def _phrases(text: str) -> Iterator[str]:
    yield from (cell.strip(" \"'") for cell in re.split(r'[,;\t|"/]', text))
    words = [word.span() for word in re.finditer(r"[^\W_]+", text)]
    for index, (start, _) in enumerate(words):
        yield from (text[start:end] for _, end in words[index : index + _WORDS])


def mentioning(rejects: pa.Table, forgotten: Collection[str]) -> pa.Array:
    """A broken row may hold an id without its customer having been read, or with another cell taken for it."""
    if not forgotten:
        return pa.repeat(False, rejects.num_rows)
    names = set(forgotten)
    found = [
        mentions(f"{row['reason']},{row['row']}", names, short_numbers=row["customer"] is None)
        or mentions(row["file"].rpartition("/")[2], names, short_numbers=False)
        for row in rejects.to_pylist()
    ]
    return pa.array(found, pa.bool_())

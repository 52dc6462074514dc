"""One value as different files write it: 12 and 12.0, True and true, true and 1."""

from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.spellings import ZEROS

Texts: TypeAlias = pa.Array | pa.ChunkedArray


def plain_flags(texts: Texts) -> Texts:
    """True and false, in any case, as 1 and 0."""
    lower = pc.utf8_lower(texts)
    return pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", texts))


def plain_values(texts: Texts) -> Texts:
    """Also 12.0 as 12: pandas writes the first once a column has a blank."""
    return pc.replace_substring_regex(plain_flags(texts), ZEROS, r"\1")


def as_if_numbers(texts: Texts) -> Texts:
    """What is left of a code such as 007 or 1.50 once a file has stored it as a number."""
    return pc.replace_substring_regex(plain_values(texts), r"^0*(\d+)(?:(\.\d*[1-9])0*)?$", r"\1\2")


def places_in(texts: Texts, known: Sequence[str]) -> Texts:
    """Each text's place among `known`, or null. Its own spelling comes first.

    A code may have lost its zeros, so 7 is a known 007 unless 7 is known too. But 007 is never a known 7.
    """
    listed = pa.array(known, pa.string())
    places = pc.index_in(texts, listed)
    if places.null_count == texts.null_count:
        return places
    others = pc.unique(texts.filter(pc.is_null(places)))
    plain = plain_values(others)
    found = pc.coalesce(pc.index_in(plain, plain_values(listed)), pc.index_in(plain, as_if_numbers(listed)))
    return pc.coalesce(places, found.take(pc.index_in(texts, others)))

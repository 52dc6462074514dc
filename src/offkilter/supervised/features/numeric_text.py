"""Finds the features that are numbers although they come as text. As categories they would teach a model nothing."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources.parsing.numbers import has_no_result, parse_numbers, read_either_way, without_missing

_MANY_NUMBERS = 50  # different ones. Fewer can be learnt as categories.
_LEAST_SHARE = 0.8  # of the different values
_FEW_CODES = 2
_PADDED = r"^(0\d+|\d{16,})$"  # nobody writes an amount like this
_LIKE_A_CODE = r"^[\w./-]*\d[\w./-]*$"  # 85123A or V45.1, and not "unknown", "<5" or "12 kg"


@dataclass(frozen=True)
class NumericText:
    decimal: str
    mean: float
    lowest: float
    non_numbers: Counter[str]  # the cells that are not numbers


def as_numeric_text(counts: Counter[str], *, too_varied: bool, inferred: bool = False) -> NumericText | None:
    """`counts` are a text feature's commonest values. It is `too_varied` if most rows would get no category.

    If its type was `inferred` and all of these are numbers, it is text only because of rows that no model learns from.
    """
    texts = without_missing(pa.array(list(counts), pa.string()))
    texts = texts.filter(pc.invert(has_no_result(texts))).drop_null()
    if not len(texts) or pc.any(pc.match_substring_regex(texts, _PADDED)).as_py():
        return None
    mark = read_either_way(texts)[1]
    decimal = "," if mark == "," else "."
    parsed, unreadable = parse_numbers(texts, decimal)
    numbers, others = parsed.drop_null().to_numpy(), texts.filter(unreadable)
    is_plain = inferred and not len(others)
    if not is_plain and len(numbers) <= max(_MANY_NUMBERS, _LEAST_SHARE * len(texts)):
        return None
    if pc.match_substring_regex(others, _LIKE_A_CODE).true_count > max(_FEW_CODES, len(numbers) / 100):
        return None
    if not (mark or len(others) or too_varied or is_plain):  # whole numbers that someone chose to store as text
        return None
    weights = [counts[each] for each in texts.filter(parsed.is_valid()).to_pylist()]
    non_numbers = Counter({each: counts[each] for each in others.to_pylist()})
    return NumericText(decimal, float(np.average(numbers, weights=weights)), min(float(numbers.min()), 0), non_numbers)

from collections import Counter

import pytest

from offkilter.supervised.features.numeric_text import as_numeric_text

WHOLE = [str(number) for number in range(100, 200)]


@pytest.mark.parametrize(
    ("texts", "decimal"),
    [
        ([*WHOLE, "unknown", "refused", "<5"], "."),
        ([f"{each}.25" for each in WHOLE], "."),
        ([*(f"1.{each},5" for each in WHOLE), "k. A."], ","),
        (WHOLE, None),
        ([*WHOLE, "0042", "unknown"], None),
        ([*WHOLE, "85123A", "85123B", "V45.1"], None),
        (["0", "1", "2", "3+"], None),
    ],
)
def test_text_is_a_number_unless_it_looks_like_codes(texts, decimal):
    numeric = as_numeric_text(Counter(texts * 2), too_varied=False)
    assert (numeric and numeric.decimal) == decimal

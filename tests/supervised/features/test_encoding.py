from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from offkilter.supervised.features.encoding import ColumnEncoding
from offkilter.supervised.features.numeric_text import as_numeric_text

WHOLE = [str(number) for number in range(100, 200)]


@pytest.mark.parametrize(
    ("categories", "values", "codes"),
    [
        (("True", "False", "Unknown"), [False, True, None], [1, 0, np.nan]),
        (("TRUE", "FALSE"), [0.0, 1.0], [1, 0]),
        (("007", "1.50", "12.0"), [7, 1.5, 12, 3], [0, 1, 2, 3]),
        (("007", "7"), ["7", "007", "07"], [1, 0, 2]),
        (None, ["1.5", "TRUE", "unknown", "2,5", "inf"], [1.5, 1, np.nan, 2.5, np.nan]),
    ],
)
def test_a_value_means_the_same_as_any_type(categories, values, codes):
    np.testing.assert_array_equal(
        ColumnEncoding(name="x", categories=categories).numbers(pa.table({"x": values})), codes
    )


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
def test_text_is_a_quantity_unless_it_looks_like_codes(texts, decimal):
    quantity = as_numeric_text(Counter(texts * 2), too_varied=False)
    assert (quantity and quantity.decimal) == decimal

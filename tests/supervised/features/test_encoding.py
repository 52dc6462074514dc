import numpy as np
import pyarrow as pa
import pytest

from offkilter.supervised.features.encoding import ColumnEncoding


@pytest.mark.parametrize(
    ("categories", "values", "codes"),
    [
        (("True", "False", "Unknown"), [False, True, None], [1, 0, np.nan]),
        (("TRUE", "FALSE"), [0.0, 1.0], [1, 0]),
        (("007", "1.50", "12.0"), [7, 1.5, 12, 3], [0, 1, 2, 3]),
        (("2000000000000000000", "1e+19"), [2e18, 1e19, np.nan], [0, 1, np.nan]),
        (("007", "7"), ["7", "007", "07"], [1, 0, 2]),
        (None, ["1.5", "TRUE", "unknown", "2,5", "inf"], [1.5, 1, np.nan, 2.5, np.nan]),
    ],
)
def test_a_value_means_the_same_as_any_type(categories, values, codes):
    np.testing.assert_array_equal(
        ColumnEncoding(name="x", categories=categories).numbers(pa.table({"x": values})), codes
    )

"""The quick forms of some sums, against slow and obvious ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from offkilter.series.forecasting.matrices import column_medians, median, ratio
from offkilter.series.forecasting.smoothing import Steps, _of_like_rows

NUMBERS = st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(arrays(float, array_shapes(max_dims=2, min_side=0, max_side=8), elements=NUMBERS))
def test_the_median_is_numpys(values):
    np.testing.assert_array_equal(median(values), np.median(values, axis=-1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=8), elements=NUMBERS))
def test_the_medians_of_columns_are_numpys(values):
    np.testing.assert_array_equal(column_medians(values), np.nanmedian(values, axis=0))


@pytest.mark.parametrize("bottom", [[2.0, 4.0], [2.0, 0.0], [np.nan, -1.0], 2.0])
@pytest.mark.parametrize("otherwise", [7.0, np.full(2, 7.0), np.full((3, 2), 7.0)])
def test_a_ratio_has_the_shape_of_all_three(bottom, otherwise):
    top, bottom = np.array([1.0, 6.0]), np.array(bottom)
    with np.errstate(all="ignore"):
        expected = np.where(bottom > 0, top / bottom, otherwise)
    np.testing.assert_array_equal(ratio(top, bottom, otherwise), expected, strict=True)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=30), st.integers(0, 3))
def test_like_rows_are_summed_with_the_older_ones_counting_less(groups, lead):
    group, values = np.array(groups), np.random.default_rng(0).random((len(groups), 2, 3))
    steps = Steps(np.maximum(np.arange(len(group)) - lead, 0), np.arange(len(group)))
    for found, start, target in zip(_of_like_rows(values, group, 2, steps), steps.start, steps.target, strict=True):
        latest_first = values[:start][group[:start] == group[target]][::-1]
        np.testing.assert_allclose(found, np.tensordot(0.5 ** (np.arange(len(latest_first)) / 2), latest_first, 1))

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from offkilter.review.charts import Chart

VALUES = st.none() | st.floats(-1e15, 1e15).map(lambda value: round(value, 9)) | st.just(np.inf)


@given(st.lists(VALUES, min_size=1, max_size=12), st.booleans())
def test_any_values_are_drawn_inside_the_box_against_distinct_ticks(values, from_zero):
    values = np.array(values, float)
    chart = Chart("", 0, len(values)).scale_to(values, from_zero=from_zero)
    chart.line("", np.arange(len(values)), values)
    heights = [float(y) for _, path in chart.paths for y in re.findall(r"[ML]\S+ (-?\w+?)(?=[Lh])", path)]
    assert len(heights) == np.isfinite(values).sum()
    assert all(0 <= height <= 1000 for height in heights)
    labels = [label for _, label in chart.y_ticks]
    assert 1 <= len(labels) == len(set(labels)) <= 7


def test_a_line_breaks_where_a_value_is_unknown():
    chart = Chart("", 0, 4).scale_to([0, 10])
    chart.line("actual", [0, 1, 2, 3], [0, 10, np.nan, 5])
    assert chart.paths == [("line actual", "M0 1000L250 0h0M750 500h0")]


def test_stripes_are_cut_to_the_chart_and_joined_where_they_overlap():
    chart = Chart("", 100, 200)
    chart.mark("incident", [(0, 50), (160, 170), (60, 125), (150, 900)])
    chart.mark("holiday", [(0, 50)])
    assert chart.stripes == {"incident": [(0, 25), (50, 50)]}

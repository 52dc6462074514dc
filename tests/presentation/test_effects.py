import math

import pyarrow as pa
import pytest

from offkilter.presentation.effects import effects
from offkilter.series.tables import CONTRIBUTIONS


def rows(*given):
    return pa.Table.from_pylist(
        [dict(zip(("cause", "expected", "amount"), row, strict=True)) for row in given], CONTRIBUTIONS
    )


@pytest.mark.parametrize(
    ("expected", "amount", "shown"),
    [
        (132, 32, ["promo, +32%"]),
        (0, -50, ["promo, -100%"]),
        (40, 40, ["promo, +40"]),  # nothing was expected without it
        (1200.01, 1200, ["promo, +1,200"]),
        (-10, 5, ["promo, +5"]),
        (-10, -30, ["promo, -30"]),
        (1000, 1, []),
        (0, 0, []),
        (10, math.nan, []),
        (None, 3, []),
    ],
)
def test_a_percentage_is_shown_only_where_it_makes_sense(expected, amount, shown):
    assert [str(each) for each in effects(rows(("promo", expected, amount)))] == shown


def test_a_cause_counts_on_the_days_that_it_acts_on_and_the_largest_comes_first():
    given = rows(("promo", 120, 20), ("promo", 140, 40), ("promo", 100, 0), ("Christmas Day", 10, -90))
    assert [(str(each), each.periods) for each in effects(given)] == [("Christmas Day, -90%", 1), ("promo, +30%", 2)]


def test_amounts_of_a_metric_that_does_not_add_up_are_averaged():
    assert str(effects(rows(("heating", -2, 2), ("heating", -1, 4)), total=False)[0]) == "heating, +3"


def test_faint_traces_on_other_days_do_not_water_a_cause_down():
    traces = [("promo", 100, amount) for amount in (1.2, -0.6, -0.5, -0.7)]
    assert [str(each) for each in effects(rows(("promo", 130, 30), ("promo", 13, 3), *traces))] == ["promo, +30%"]
    assert effects(rows()) == []

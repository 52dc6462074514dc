"""History is never clean."""

import numpy as np
import pytest

from offkilter.forecast import models
from offkilter.series.forecasting.smoothing import exponential_sums
from tests.series.forecasting.made import KEYS, LEVELS, days, error, forecast, inputs, pool_of, sales

AT = days("2025-06-30", 500)


@pytest.mark.parametrize("count_like", [True, False])
@pytest.mark.parametrize("back", [1, 2, 9, 60, 350])
def test_one_absurd_reading_changes_next_to_nothing(back, count_like):
    values = sales(AT)
    clean = forecast(inputs(AT, values, 28, count_like=count_like))
    values[-28 - back] = 999_999_999
    found = forecast(inputs(AT, values, 28, count_like=count_like))
    assert error(found, clean.expected) < 0.02
    assert found.bounds[95][1].mean() == pytest.approx(clean.bounds[95][1].mean(), rel=0.03)


@pytest.mark.parametrize(("back", "length"), [(14, 10), (60, 30), (365, 12), (400, 90)])
def test_an_old_outage_is_neither_expected_again_nor_inside_the_interval(back, length):
    values = sales(AT)
    values[-28 - back : -28 - back + length] = 0
    found = forecast(inputs(AT, values, 28))
    assert error(found, values) < 0.05
    assert (found.bounds[95][0] > 0.75 * found.expected).all()


@pytest.mark.parametrize("back", [14, 340])
def test_a_lasting_change_of_level_is_followed_and_not_taken_for_a_season(back):
    values = sales(AT) * np.where(np.arange(len(AT)) >= len(AT) - 28 - back, 2, 1)
    assert error(forecast(inputs(AT, values, 28)), values) < 0.15


def test_intermittent_demand_gets_its_rate_and_an_interval_from_0():
    random = np.random.default_rng(0)
    fleet = [inputs(AT, (random.random(len(AT)) < 0.1) * random.poisson(20, len(AT)), 28) for _ in range(12)]
    pool = pool_of(fleet)
    found = [models.predict(each, models.fit_model(each, pool, KEYS, LEVELS, None).row, pool, LEVELS) for each in fleet]
    assert np.mean([each.expected for each in found]) == pytest.approx(2, rel=0.2)
    assert not any(each.bounds[80][0].any() for each in found)
    assert np.median([each.bounds[95][1] for each in found]) > 12


@pytest.mark.parametrize("count_like", [True, False])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_nothing(unit, count_like):
    at, values = AT[-120:], sales(AT)[-120:]
    plain, scaled = (forecast(inputs(at, values * each, 7, count_like=count_like)) for each in (1, unit))
    np.testing.assert_allclose(scaled.expected / unit, plain.expected, rtol=1e-3)
    np.testing.assert_allclose(np.array(scaled.bounds[80]) / unit, plain.bounds[80], rtol=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_history_gives_finite_and_nested_intervals(seed):
    random = np.random.default_rng(seed)
    rows, slots = int(random.choice([1, 2, 6, 15, 30, 90, 400])), int(random.choice([1, 1, 4]))
    horizon, count_like = int(random.choice([1, 7, 60])), bool(random.random() < 0.7)
    at, shape = days("2025-01-10", rows + horizon), (rows + horizon, slots)
    kinds = [np.zeros(shape), np.full(shape, 7.0), random.poisson(0.05, shape), random.lognormal(0, 3, shape)]
    values = [*kinds, random.normal(0, 1, shape).cumsum(axis=0)][random.integers(4 + (not count_like))] * 1.0
    values[1:][random.random(shape)[1:] < random.choice([0, 0.5])] = np.nan
    flag = np.where(random.random(len(at)) < random.choice([0, 0.5, 1]), np.nan, random.random(len(at)) < 0.3)
    series = inputs(at, values, horizon, holidays="US", count_like=count_like, flag=flag)
    found = forecast(series, [series] * int(random.choice([0, 5])))
    ordered = np.array(
        [found.bounds[95][0], found.bounds[80][0], found.expected, found.bounds[80][1], found.bounds[95][1]]
    )
    assert np.isfinite(ordered).all() and (np.diff(ordered, axis=0) >= 0).all()
    assert ordered.min() >= 0 or np.nanmin(values) < 0


@pytest.mark.parametrize("half_life", [0.1, 1, 21])
def test_exponential_sums_equal_the_plain_recursion(half_life):
    values, sums = np.random.default_rng(0).normal(size=(1200, 2)), [np.zeros(2)]
    for row in values:
        sums.append(sums[-1] * 0.5 ** (1 / half_life) + row)
    np.testing.assert_allclose(exponential_sums(values, half_life), sums, atol=1e-9)

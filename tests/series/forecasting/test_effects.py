"""What the core knows of a day beforehand: covariates, holidays, dates that recur, the time of year and trend."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

from offkilter.series.forecasting.covariate import Covariate
from tests.series.forecasting.made import WEEK, around, days, error, forecast, inputs, on, sales

AT = days("2025-03-31", 200)
PROMO = np.random.default_rng(1).random(len(AT)) < 0.3


def test_a_promotion_is_expected_and_named_with_its_size():
    values = sales(AT) * np.where(PROMO, 1.32, 1)
    found = forecast(inputs(AT, values, 28, promo=PROMO))
    amount, promoted = found.contributions["promo"][:, 0], PROMO[-28:]
    assert error(found, values) < 0.05
    assert amount[promoted].sum() / (found.expected[:, 0] - amount)[promoted].sum() == pytest.approx(0.32, abs=0.03)


def test_a_text_covariate_is_known_by_its_levels_names():
    event = np.random.default_rng(2).choice(3, len(AT), p=(0.7, 0.15, 0.15))
    values = sales(AT) * np.array([1, 1.5, 0.7])[event]
    assert (
        error(
            forecast(inputs(AT, values, 28, event=Covariate(event[:, None] * 1.0, ("none", "fair", "strike")))), values
        )
        < 0.05
    )


def test_heating_and_cooling_both_raise_an_hourly_gauge():
    random = np.random.default_rng(3)
    at = AT[-70:]
    heat = 18 + np.repeat(random.normal(0, 6, len(at)), 24) + random.normal(0, 2, len(at) * 24)
    load = (50 + 2 * np.abs(heat - 18) + random.normal(0, 1, len(heat))).reshape(-1, 24)
    assert error(forecast(inputs(at, load, 3, count_like=False, heat=heat)), load) < 0.03


def test_a_closed_day_is_exactly_empty_and_leaves_the_level_alone():
    is_open = np.random.default_rng(4).random(len(AT)) > 0.15
    values = sales(AT) * is_open
    found = forecast(inputs(AT, values, 28, open=is_open))
    assert not found.bounds[95][1][~is_open[-28:]].any()
    assert error(found, values) < 0.05


def test_a_missing_covariate_gives_its_usual_value_and_a_wider_interval():
    values, lacking = sales(AT) * np.where(PROMO, 1.4, 1), np.where(np.arange(len(AT)) < len(AT) - 28, PROMO, np.nan)
    known, unknown = (forecast(inputs(AT, values, 28, promo=each)) for each in (PROMO, lacking))
    (low, high), actual = unknown.bounds[95], values[-28:, None]
    assert unknown.expected.sum() == pytest.approx(actual.sum(), rel=0.06)
    assert ((low <= actual) & (actual <= high)).mean() > 0.9
    assert (high - low).mean() > 2 * np.subtract(*known.bounds[95][::-1]).mean()


def test_a_covariate_that_does_nothing_costs_next_to_nothing():
    random, errors = np.random.default_rng(5), []
    for values in (sales(AT, seed) for seed in range(8)):
        idle = {f"x{number}": random.normal(0, 10.0**number, len(AT)) for number in range(5)}
        errors.append([error(forecast(inputs(AT, values, 28, **given)), values) for given in (idle, {})])
    assert np.divide(*np.mean(errors, axis=0)) < 1.06


def test_a_customer_that_never_had_a_promotion_gets_the_fleets():
    fleet = [inputs(AT, sales(AT, seed) * np.where(PROMO, 1.3, 1), 28, promo=PROMO) for seed in range(1, 7)]
    first = PROMO & (np.arange(len(AT)) >= len(AT) - 28)
    values = sales(AT) * np.where(first, 1.3, 1)
    assert error(forecast(inputs(AT, values, 28, promo=first), fleet), values) < 0.05


def test_a_holiday_that_moves_takes_its_days_along():
    at = days("2025-04-30", 500)
    values = sales(at)
    for year in (2024, 2025):
        values[around(at, easter(year), -3)] *= 1.8
        values[around(at, easter(year), -2)] = 0
    found = forecast(inputs(at, values, 45, holidays="DE"))
    assert on(found, at, date(2025, 4, 17)) == pytest.approx(1800 * WEEK[3], rel=0.12)
    assert on(found, at, date(2025, 4, 18)) < 30
    assert on(found, at, date(2025, 3, 28)) == pytest.approx(1000 * WEEK[4], rel=0.1)
    assert found.contributions["before Good Friday"].sum() > 600


@pytest.mark.parametrize("rule", ["14 February", "second Sunday of February"])
def test_an_event_that_no_calendar_lists_is_expected_from_its_third_year(rule):
    at = days("2025-02-28", 800)
    marked = (at.month == 2) & (
        (at.day == 14) if rule == "14 February" else (at.weekday == 6) & ((at.day - 1) // 7 == 1)
    )
    values = sales(at) * np.where(marked, 3, 1)
    found = forecast(inputs(at, values, 28))
    assert found.expected[marked[-28:]].item() == pytest.approx(values[marked][-1], rel=0.15)
    assert error(found, values) < 0.06


def test_last_years_one_off_spike_is_not_expected_again():
    at = days("2025-02-28", 500)
    values = sales(at) * np.where(around(at, date(2024, 2, 14)), 5, 1)
    assert error(forecast(inputs(at, values, 28)), values) < 0.05


def test_a_first_christmas_is_learnt_from_the_fleet():
    at = days("2024-12-31", 450)
    rush = np.where((at.month == 12) & (at.day >= 15) & (at.day <= 23), 1.8, 1)
    fleet, values = [inputs(at, sales(at, seed) * rush, 28) for seed in range(1, 8)], sales(at) * rush
    assert error(forecast(inputs(at[-120:], values[-120:], 28), fleet), values) < 0.07


def test_the_time_of_year_comes_back():
    at = days("2025-06-30", 1000)
    values = sales(at) * np.exp(-0.5 * np.cos(2 * np.pi * at.dayofyear.to_numpy() / 365))
    assert error(forecast(inputs(at, values, 90)), values) < 0.06


@pytest.mark.parametrize("count_like", [True, False])
def test_steady_growth_goes_on(count_like):
    values = sales(AT, noise=0.02) * np.exp(0.005 * np.arange(len(AT)))
    found = forecast(inputs(AT, values, 28, count_like=count_like))
    assert found.expected.sum() == pytest.approx(values[-28:].sum(), rel=0.05)


@pytest.mark.parametrize(("period", "frequency", "year"), [("week", "W-MON", 52.18), ("month", "MS", 12)])
def test_weeks_and_months_have_a_season_and_a_trend(period, frequency, year):
    at = pd.date_range("2020-01-06", periods=round(5 * year), freq=frequency)
    years, random = np.arange(len(at)) / year, np.random.default_rng(6)
    values = 100 * (1 + 0.15 * years) * (1 + 0.3 * np.sin(2 * np.pi * years)) * random.lognormal(0, 0.02, len(at))
    assert error(forecast(inputs(at, values, round(year / 2), period=period)), values) < 0.04


def test_new_years_eve_is_busy_at_midnight():
    at = days("2024-12-31", 800)
    values = np.random.default_rng(7).poisson(np.tile(20 + 200 * np.sin(np.arange(24) / 24 * np.pi) ** 4, (len(at), 1)))
    values[(at.month == 12) & (at.day == 31), 22:] += 900
    expected = forecast(inputs(at, values, 2)).expected
    assert expected[1, 23] == pytest.approx(920, rel=0.35) and expected[1, 12] == pytest.approx(220, rel=0.25)
    assert expected[0, 23] < 40


def test_a_weekend_on_friday_and_saturday_is_found():
    at, hour = AT[-30:], np.arange(24)
    mean = np.where(np.isin(at.weekday, (4, 5))[:, None], 10 + 60 * (hour > 17), 10 + 60 * ((hour > 7) & (hour < 17)))
    assert error(forecast(inputs(at, np.random.default_rng(8).poisson(mean), 7)), mean) < 0.08


def test_a_promotion_of_whole_weeks_is_credited_on_its_own_days():
    promo = (AT.weekday < 5) & (np.arange(len(AT)) // 14 % 2 == 0)
    found = forecast(inputs(AT, sales(AT) * np.where(promo, 1.3, 1), 28, promo=promo))
    amount, base = found.contributions["promo"][:, 0], (found.expected - found.contributions["promo"])[:, 0]
    assert not amount[~promo[-28:]].any()
    assert amount.sum() / base[promo[-28:]].sum() == pytest.approx(0.3, abs=0.04)


def test_the_week_of_a_holiday_is_known_from_one_year():
    at = pd.date_range("2024-01-01", "2025-05-12", freq="W-MON")
    shut = np.isin(at.date, [date(2024, 3, 25), date(2025, 4, 14)])  # Good Friday's
    values = 1000 * np.random.default_rng(0).lognormal(0, 0.03, len(at)) * np.where(shut, 0.4, 1)
    assert error(forecast(inputs(at, values, 10, period="week", holidays="DE")), values) < 0.05

"""How a model is chosen, judged and refitted, and what its intervals hold."""

import json
from dataclasses import replace

import numpy as np
import pytest

from offkilter import tuning
from offkilter.forecast import models
from offkilter.series.forecasting.boosting import Examples
from offkilter.series.model_keys import ModelKeys
from tests.series.forecasting.made import KEYS, LEVELS, WEEK, days, error, inputs, pool_of, sales

AT = days("2025-06-30", 300)
ALONE = models.MetricPool()


def interacting(seed=0):
    """Two covariates that matter only together, which takes trees to see."""
    first, second = np.random.default_rng(seed + 100).normal(size=(2, len(AT)))
    values = sales(AT, seed) * np.where((first > 0) & (second > 0), 1.5, 1)
    return inputs(AT, values, 7, first=first, second=second), values


def fitted(series, pool=ALONE, keys=KEYS):
    return models.fit_model(series, pool, keys, LEVELS, None)


def test_noise_alone_seldom_earns_a_lightgbm():
    types = [fitted(inputs(AT[-120:], sales(AT[-120:], seed), 7)).row["type"] for seed in range(30)]
    assert types.count("lightgbm") <= 1


def test_a_lightgbm_wins_where_it_has_something_to_learn():
    row = fitted(interacting()[0]).row
    assert row["type"] == "lightgbm" and row["holdout_loss"] < 0.85 * row["baseline_loss"]


def test_a_shortlist_costs_one_fit_where_it_finds_nothing_and_is_searched_where_it_does(monkeypatch):
    pool = pool_of([inputs(AT, sales(AT, seed), 7) for seed in range(2)])
    fits, booster = [], tuning._booster
    monkeypatch.setattr(tuning, "_booster", lambda *given: fits.append(given) or booster(*given))
    types = [fitted(inputs(AT, sales(AT, seed), 7), pool).row["type"] for seed in range(2, 12)]
    assert set(types) == {"seasonal"} and len(fits) < 3 * len(types)  # a search takes 5
    assert fitted(interacting()[0], pool).row["type"] == "lightgbm"


def test_the_pooled_lightgbm_serves_a_history_too_short_for_its_own():
    pool = pool_of([interacting(seed)[0] for seed in range(1, 9)])
    series, values = interacting()
    series = replace(series, series=series.series.without(np.arange(len(AT)) < len(AT) - 42))
    with_pool, alone = (models.predict(series, fitted(series, each).row, each, LEVELS) for each in (pool, ALONE))
    assert fitted(series, pool).row["type"] == "pooled"
    assert error(with_pool, values) < 0.7 * error(alone, values)


def test_the_held_out_days_choose_nothing_and_are_then_learnt_from():
    def trained(factor):
        fleet = [interacting(seed)[0] for seed in range(5)]
        scale = np.where(np.arange(len(AT)) >= fleet[0].known - fleet[0].held_out, factor, 1)[:, None]
        fleet = [replace(each, series=replace(each.series, values=each.series.values * scale)) for each in fleet]
        return fitted(fleet[0], pool_of(fleet))

    plain, changed = trained(1), trained(np.random.default_rng(0).uniform(0.5, 2, len(AT)))
    (first, _), (again, _) = plain.held_out[0], changed.held_out[0]
    np.testing.assert_array_equal([first.expected, *first.bounds[80]], [again.expected, *again.bounds[80]])
    assert (plain.row["type"], plain.row["params"]) == (changed.row["type"], changed.row["params"])
    assert changed.row["holdout_loss"] > 2 * plain.row["holdout_loss"]
    assert plain.row["state"] != changed.row["state"]


def test_the_winners_trees_are_fitted_again_to_the_latest_days(monkeypatch):
    seen, fit = [], Examples.fit
    monkeypatch.setattr(Examples, "fit", lambda self, *given: seen.append(self.day.max()) or fit(self, *given))
    series = interacting()[0]
    assert fitted(series).row["booster"] and seen[-1] == series.days.number[series.known - 1]


@pytest.mark.parametrize("folds", [2, 6])
def test_every_candidate_of_a_given_grid_is_tried_and_the_winner_on_every_fold(monkeypatch, folds):
    tried, sizes, booster = [], set(), tuning._booster

    def watched(data, params):
        tried.append(params["num_leaves"])
        sizes.add((params["num_leaves"], data.construct().num_data()))
        return booster(data, params)

    keys = ModelKeys(grid={"num_leaves": [3, 5, 7, 9, 11], "min_child_samples": [10]}, folds=folds)
    pool = models.learn_pool([interacting(1)[0]], keys)
    monkeypatch.setattr(tuning, "_booster", watched)
    winner = json.loads(fitted(interacting()[0], pool, keys).row["params"])["num_leaves"]
    assert set(tried) == {3, 5, 7, 9, 11}
    assert len({size for leaves, size in sizes if leaves == winner}) >= folds + 1


def test_intervals_hold_their_share_and_widen_with_the_horizon():
    random = np.random.default_rng(0)
    walks = [sales(AT, seed) * np.exp(random.normal(0, 0.02, len(AT)).cumsum()) for seed in range(60)]
    fleet = [inputs(AT, each, 28) for each in walks]
    pool = pool_of(fleet)
    found = [models.predict(each, fitted(each, pool).row, pool, LEVELS) for each in fleet]
    actual, expected = np.array(walks)[:, -28:, None], np.array([each.expected for each in found])
    for level in LEVELS:
        low, high = np.array([each.bounds[level] for each in found]).swapaxes(0, 1)
        assert 100 * ((low <= actual) & (actual <= high)).mean() == pytest.approx(level, abs=5)
        assert ((high - low) / expected)[:, -1].mean() > 1.6 * ((high - low) / expected)[:, 0].mean()


def test_a_customer_of_two_days_gets_the_fleets_week_at_its_own_level():
    pool = pool_of([inputs(AT, sales(AT, seed) * seed, 7) for seed in range(1, 9)])
    values = 40 * sales(AT[-9:])
    found = models.predict(inputs(AT[-9:], values, 7), None, pool, LEVELS)
    np.testing.assert_allclose(found.expected[:, 0], 40_000 * WEEK[AT[-7:].weekday], rtol=0.08)
    assert (found.bounds[95][1] < 1.3 * found.expected).all()


def test_a_fleet_that_shuts_on_sundays_leaves_a_new_customers_mondays_a_floor():
    pool = pool_of([inputs(AT, sales(AT, seed) * (AT.weekday < 6), 7) for seed in range(1, 9)])
    at = AT[-11:]
    found, sunday = (
        models.predict(inputs(at, sales(at) * (at.weekday < 6), 7), None, pool, LEVELS),
        at[-7:].weekday == 6,
    )
    assert (found.bounds[80][0] > 0.8 * found.expected)[~sunday].all() and found.bounds[80][0][sunday].item() == 0


def test_a_pooled_lightgbm_that_fails_leaves_the_rest_of_the_pool(monkeypatch):
    def fails(*_):
        raise RuntimeError("no luck")

    monkeypatch.setattr(Examples, "fit", fails)
    pool = pool_of([interacting(seed)[0] for seed in range(4)])
    assert pool.shared.latest.trees is None and pool.shared.latest.effects.covariates.coefficients["first"] > 0

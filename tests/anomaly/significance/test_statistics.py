"""The numerical parts, against distributions whose answers are known."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from offkilter.anomaly.explanation.wording import number
from offkilter.anomaly.significance.calibration import fit_calibration
from offkilter.anomaly.significance.noise import Noise, fit_noise
from offkilter.anomaly.significance.tails import fit_tails
from offkilter.series.forecasting.matrices import SeriesMatrix


def test_the_noise_of_clustered_counts_is_recovered_despite_incidents():
    random, expected = np.random.default_rng(0), np.tile(np.geomspace(1, 300, 24), (300, 1))
    values = 3.0 * random.poisson(expected * random.gamma(25, 1 / 25, expected.shape) / 3)
    values[::60, 12] *= 30
    noise = fit_noise(SeriesMatrix(values, np.ones_like(values), count_like=True, integer=True), expected)
    assert (noise.dispersion, noise.shared[0]) == pytest.approx((3, 1 / 25), rel=0.15)


@given(st.floats(1e-3, 1e9), st.floats(1e-2, 1e4), st.floats(0, 2), st.floats(1, 6), st.sampled_from([1, -1]))
@example(2444881.0, 1.0, 0.46875, 5.5, -1)
def test_a_bound_lies_at_its_deviation(expected, dispersion, shared, size, sign):
    noise = Noise(count_like=True, integer=False, slots=1, dispersion=dispersion, shared=[shared], least_mean=1e-6)

    def totals(actual):
        return noise.buckets(actual, np.array([expected]), np.ones(1))

    bound = noise.bound(totals(np.zeros(1)), sign * size)
    assert sign * (bound[0] - expected) > 0
    assert bound[0] < 1e-6 * expected or noise.deviations(totals(bound))[0] == pytest.approx(sign * size, rel=0.02)


def test_a_wild_customer_is_held_to_its_own_tail():
    random = np.random.default_rng(0)
    history = np.stack([random.normal(size=(180, 24)).max(axis=1), random.standard_t(3, (180, 24)).max(axis=1)], axis=1)
    calm, wild = fit_tails(history).neg_log_p(np.array([[6.0, 6.0]]))[0]
    assert calm > 8 and 1.5 < wild < 3.5  # the wild one goes that far on a tenth of its days


@pytest.mark.parametrize("incident_share", [0, 0.015])
@pytest.mark.parametrize("scale", [0.9, 1.5])
def test_calibration_meets_the_budget_on_history_that_holds_incidents(scale, incident_share):
    random = np.random.default_rng(0)
    history = scale * random.gumbel(size=30_000)
    incidents = random.random(len(history)) < incident_share
    history[incidents] += random.uniform(8, 25, incidents.sum())
    calibration = fit_calibration(*np.unique(history.round(1), return_counts=True))
    assert np.mean(calibration.surprise(scale * random.gumbel(size=300_000)) > np.log10(300)) == pytest.approx(
        1 / 300, rel=0.3
    )


@pytest.mark.parametrize(
    ("value", "text"), [(1234567.8, "1,234,568"), (0.012345, "0.01235"), (-0.0, "0"), (100.0, "100"), (-2.5, "-2.5")]
)
def test_numbers(value, text):
    assert number(value) == text

"""The test of a group's mean deviation, on made-up sums."""

import numpy as np
import pytest

from offkilter.anomaly.significance.common_factor import GroupSum, shared_events
from tests.anomaly.engine_days import pipeline_of
from tests.anomaly.fleets import COUNT

PIPELINE = pipeline_of(COUNT)


def events(means, counts):
    deviations = np.round(1000 * means * counts).astype(int)
    sums = GroupSum(deviations, counts, np.stack([deviations[-1], counts[-1]]), np.zeros((2, counts.shape[1]), int))
    return shared_events(PIPELINE, {("orders", None): sums})


@pytest.mark.parametrize("hours", [1, 24])
def test_weather_that_all_share_stays_within_the_budget(hours):
    random, counts = np.random.default_rng(0), np.full((112, hours), 30)
    days = (random.normal(0, 0.5, (112, 1)) + random.normal(0, 0.3, counts.shape) for _ in range(400))
    assert sum(len(events(means, counts)) for means in days) <= 4  # 1.3 are budgeted


@pytest.mark.parametrize("seed", range(40))
def test_any_pattern_of_gaps_gives_no_event_or_one_in_known_hours(seed):
    random = np.random.default_rng(seed)
    shape = 112, random.choice([1, 2, 3, 8, 24])
    counts = random.integers(0, 9, shape) * (random.random(shape) < random.random())
    counts[: random.integers(112)] = 0
    means = random.normal(size=shape) * random.choice([0, 0.01, 0.5])
    means[-1] -= 6
    with np.errstate(all="raise", under="ignore"):
        found = events(means, counts)
    assert all(each.sign == -1 and counts[-1, slice(*each.hours[:2])].any() for each in found)

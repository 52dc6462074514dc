"""Events of minutes, and events in series that have no daily rhythm."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from offkilter.anomaly.detectors import bursts
from offkilter.anomaly.significance.scan import ForecastBand
from offkilter.series.forecasting.matrices import SeriesMatrix
from tests.anomaly.fleets import DAY, day, during, incidents, readings, replay, times

AT, MEAN = times(-28, every="5min"), {"load": "avg(value)"}
NOON = pd.Timestamp(DAY, tz="UTC") + pd.Timedelta(hours=12)


def wandering(seed=0):
    random = np.random.default_rng(seed)
    return 500 + lfilter([1], [1, -0.999], random.normal(size=len(AT))) + random.normal(size=len(AT))


def minutes(first, length):
    return (NOON + pd.Timedelta(minutes=first) <= AT) & (NOON + pd.Timedelta(minutes=first + length) > AT)


@pytest.mark.parametrize(("change", "kind"), [(25, "spike"), (-25, "drop")])
def test_a_burst_well_inside_the_range_of_a_wandering_gauge(change, kind):
    values = wandering() + change * minutes(20, 10)
    run = replay(readings(values, AT), metrics=MEAN, every="5min").run(DAY)
    [row], scores = incidents(run), run.table("scores")
    assert (row["kind"], row["start"], row["end"]) == (kind, *AT[minutes(20, 15)][[0, -1]])
    assert row["actual"] == pytest.approx(values[minutes(20, 10)].mean())
    assert row["actual"] - row["expected"] == pytest.approx(change, rel=0.2)
    assert set(scores.nlargest(2, "surprise")["time"]) == set(AT[minutes(20, 10)])


def test_a_step_in_a_wandering_gauge():
    values = wandering(3) + 45 * (AT >= NOON)
    [row] = incidents(replay(readings(values, AT), metrics=MEAN, every="5min").run(DAY))
    assert (row["kind"], row["start"]) == ("spike", NOON)


def test_a_counts_noise_grows_with_its_level():
    expected = np.tile(np.where(np.arange(24) < 12, 4.0, 400), (35, 1))
    expected[-1] = 400  # a busy night, as on New Year's Eve
    values = np.random.default_rng(0).poisson(expected).astype(float)
    values[-1, 6] += 300
    band = ForecastBand(expected, expected, expected, expected, *np.ones((2, 35), bool))
    forecast = SimpleNamespace(series=SeriesMatrix(values, np.ones_like(values), count_like=True), band=band)
    night = np.abs(bursts._bursts(forecast).deviations[-1, :12, 0])
    assert np.delete(night, 6).max() < 3 and night[6] > 5


def test_bursts_on_every_other_day_do_not_pass_for_noise():
    values = wandering()
    values[-100 :: -2 * 288 - 7] += 40
    assert len(incidents(replay(readings(values, AT), metrics=MEAN, every="5min").run(DAY))) == 1


def test_a_job_that_runs_at_the_same_time_each_day_is_no_burst():
    job = np.where((AT.hour == 3) & (AT.minute == 0), np.random.default_rng(0).uniform(30, 60, len(AT)), 0)
    assert not incidents(replay(readings(wandering() + job, AT), metrics=MEAN, every="5min").run(DAY))


@pytest.mark.parametrize("every", ["5min", "1h"])
def test_wandering_alone_stays_within_the_budget(every):
    fleet = [readings(wandering(seed), AT, f"gauge {seed}") for seed in range(8)]
    run = replay(*fleet, metrics=MEAN, every=every, model={"min_history": "21d"}).run(day(-6), DAY)
    assert len({row["id"] for row in incidents(run)}) <= 1  # 0.2 are budgeted


@pytest.mark.parametrize("sql", ["avg(value)", "sum(value)"])
@pytest.mark.parametrize(("change", "kind"), [(25, "spike"), (-25, "drop")])
def test_one_reading_inside_an_hourly_bucket(sql, change, kind):
    values = wandering() + change * minutes(20, 5)
    [row] = incidents(replay(readings(values, AT), metrics={"load": sql}).run(DAY))
    hour = values[during(AT, 0, hours=(12, 13))]
    assert (row["kind"], row["start"], row["end"].hour) == (kind, NOON, 13)
    assert row["actual"] == pytest.approx(hour.mean() if "avg" in sql else hour.sum())
    assert f"one reading of load was {hour[4]:.1f}".removesuffix(".0") in row["description"]

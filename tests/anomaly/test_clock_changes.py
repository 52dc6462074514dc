"""A bucket that a clock change shortens or stretches is no incident."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from offkilter.buckets import day_end, day_start
from tests.anomaly.fleets import incidents, readings, replay


@pytest.mark.parametrize(
    ("zone", "day", "every", "count"),
    [
        ("Australia/Lord_Howe", date(2025, 10, 5), "1h", 47),
        ("Australia/Lord_Howe", date(2025, 4, 6), "1h", 49),
        ("Europe/Berlin", date(2025, 3, 30), "6h", 46),
        ("Europe/Berlin", date(2025, 10, 26), "1d", 50),
    ],
)
def test_steady_meters_are_quiet_and_a_real_spike_is_still_found(zone, day, every, count):
    at = pd.date_range(day_start(day - timedelta(days=56), zone), day_end(day, zone), freq="30min", inclusive="left")
    values = np.random.default_rng(0).normal(10, 0.3, (5, len(at)))
    values[0, -count:] *= 2
    meters = [readings(each, at, f"m{number}") for number, each in enumerate(values)]
    run = replay(*meters, metrics={"use": "sum(value)", "n": "count(*)"}, timezone=zone, every=every).run(day)
    assert run.table("scores").query("metric == 'n'").groupby("customer")["actual"].sum().tolist() == [count] * 5
    assert [(row["customer"], row["kind"]) for row in incidents(run)] == [("m0", "spike")]

"""`history` by week and by month, while the files of its days come and go."""

import numpy as np
import pandas as pd

from offkilter.series.withdraw import withdraw_range
from tests.series.history.source import between, day, events

METRICS = {"spend": "sum(amount)", "buyers": "count(DISTINCT buyer)", "middle": "median(amount)"}


def orders(days):
    rows = events(days, "ab", per_day=12)
    return rows.assign(buyer=np.random.default_rng(0).integers(0, 150, len(rows)))


def truth(rows, frequency="W", zones=None):
    found = {}
    for customer, own in rows.groupby("account"):
        zone = (zones or {}).get(customer, "UTC")
        for period, part in own.groupby(own["at"].dt.tz_convert(zone).dt.tz_localize(None).dt.to_period(frequency)):
            values = part["amount"].sum(), part["buyer"].nunique(), part["amount"].median()
            start = period.start_time.tz_localize(zone)
            found |= {(customer, start, name): value for name, value in zip(METRICS, values, strict=True)}
    return found


def test_any_metric_is_right_or_unknown_as_files_come_late_twice_corrected_and_expire(source):
    rows = orders(17)
    source.configure(every="1w", metrics=METRICS, dimensions=["buyer"])
    source.write_days(rows, [*range(9), 10])
    source.read()
    rows.loc[between(rows, 2, 3).index, "amount"] += 7
    source.write_days(rows, [2, 9, *range(11, 17)])
    source.write("again.csv", between(rows, 4, 5))
    assert source.read() == truth(rows)

    # Only b has a late row, in a week whose first files are gone.
    source.remove(*(f"{day(number)}.csv" for number in range(3)))
    late = between(rows, 5, 6).query("account == 'b'").head(1).assign(amount=1.0)
    source.write(f"{day(5)}.csv", pd.concat([between(rows, 5, 6), late]))
    unknown = {("b", pd.Timestamp(day(0), tz="UTC"), name): None for name in ("buyers", "middle")}
    assert source.read() == truth(pd.concat([rows, late])) | unknown
    assert source.noticed("the week of 27 January 2025", "buyers or middle can not be computed")
    assert sum(row["events"] for row in source.table("breakdown")) == len(rows) + 1

    source.remove(f"{day(8)}.csv")
    withdraw_range(source.pipeline, day(8), day(8), yes=True)
    assert source.read() == truth(pd.concat([rows.drop(between(rows, 8, 9).index), late])) | unknown


def test_months_follow_each_customers_clock_and_take_over_the_days_of_lost_files(source):
    rows, zones = orders(12), {"b": "Asia/Tokyo"}
    (source.folder / "customers.csv").write_text("customer,timezone\nb,Asia/Tokyo\n")
    source.configure(every="1d", metrics=METRICS, customers="customers.csv")
    source.write_days(rows, range(12))
    source.read()
    source.remove(f"{day(0)}.csv", f"{day(1)}.csv")
    source.configure(every="1mo", metrics=METRICS, customers="customers.csv")
    right = truth(rows, "M", zones)
    assert source.read() == {
        key: None if key[1].month == 1 and key[2] != "spend" else value for key, value in right.items()
    }

"""Alerts and recall on Rossmann's shops by week and by month. Each shop has one period's sales raised or lowered."""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.backtests import backtest
from offkilter.anomaly.backtest import alerts
from offkilter.buckets import last_day_of, periods_between

SCORED = {"1w": (date(2014, 11, 3), date(2015, 7, 26)), "1mo": (date(2014, 8, 1), date(2015, 7, 31))}
PERIODS = {"1w": "week", "1mo": "month"}
FACTORS = (0.5, 0.7, 1.4, 2.0)


def report(rows: pd.DataFrame, every: str, promo: bool, top: int) -> None:
    period, random = PERIODS[every], np.random.default_rng(0)
    scored, planted = periods_between(*SCORED[every], period), {}
    closes, rows = rows["time"].dt.date.map(lambda day: last_day_of(day, period)), rows.copy()
    for place, (customer, own) in enumerate(closes.groupby(rows["customer"])):
        key = customer, random.choice(sorted(set(own) & set(scored)))
        planted[key] = FACTORS[place % len(FACTORS)]
        rows.loc[own.index[own == key[1]], "sales"] *= planted[key]
    # Without the calendar, a holiday on which every shop is shut is a missing day, and its period is not scored.
    keys = {"every": every, "covariates": ["promo"] * promo, "calendar": {"holidays": "DE"}}
    replay = backtest(rows, *SCORED[every], metrics={"sales": "sum(sales)"}, **keys)
    incidents, statuses = replay.incidents, replay.customers["status"].value_counts()
    found = set(zip(incidents["customer"], incidents["day"], strict=True))
    raised = alerts(pa.Table.from_pandas(incidents).to_pylist()).values()
    others = [each[0] for each in raised if (each[0]["customer"], each[0]["day"]) not in planted]
    months = statuses["scored"] / replay.pipeline.scored_a_month
    print(
        f"\n{every}: {len(others)} other alerts, or {len(others) / months:.3f} a customer-month; {statuses.to_dict()}"
    )
    for factor in FACTORS:
        hits = [key in found for key, each in planted.items() if each == factor]
        print(f"sales times {factor}: {sum(hits)} of {len(hits)} found")
    for row in sorted(others, key=lambda row: -row["surprise"])[:top]:
        print(f"{row['surprise']:5.1f} {row['customer'] or 'fleet'} {row['kind']}: {row['description']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="Parquet, with the columns Store, Date, Sales and Promo")
    parser.add_argument("--every", nargs="+", choices=list(SCORED), default=list(SCORED))
    parser.add_argument("--step", type=int, default=28, help="takes one shop in this many")
    parser.add_argument("--top", type=int, default=10)
    parser.add_argument("--promo", action="store_true", help="with Promo as a covariate")
    given = parser.parse_args()
    sales = pd.read_parquet(given.file).query(f"Store % {given.step} == 1")
    columns = {"customer": sales["Store"].astype(str), "time": pd.to_datetime(sales["Date"], utc=True)}
    columns["promo"] = sales["Promo"]
    for every in given.every:
        report(pd.DataFrame(columns | {"sales": sales["Sales"].astype(float)}), every, given.promo, given.top)


if __name__ == "__main__":
    main()

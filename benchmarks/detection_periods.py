"""Alerts and recall on Rossmann's shops by week and by month. Each shop has one period's sales raised or lowered."""

import argparse
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.replay import Replay, aggregate, pipeline_of
from offkilter.anomaly.backtest import alerts
from offkilter.anomaly.batch import CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.buckets import first_day_of, last_closed, last_day_of, periods_between
from offkilter.series.covariates.frames import from_frames

SCORED = {"1w": (date(2014, 11, 3), date(2015, 7, 26)), "1mo": (date(2014, 8, 1), date(2015, 7, 31))}
FACTORS = (0.5, 0.7, 1.4, 2.0)


class PeriodReplay(Replay):
    """For events in UTC."""

    @classmethod
    def of(cls, pipeline: AnomalyPipeline, events: pd.DataFrame) -> "PeriodReplay":
        days, period = events["time"].dt.date, pipeline.period
        starts = pd.to_datetime(days.map({day: first_day_of(day, period) for day in set(days)}), utc=True)
        batch, begun = aggregate(pipeline, events.assign(time=starts)), days.groupby(events["customer"]).min()

        def closing(table: pa.Table) -> pa.Table:
            last = pa.array([last_day_of(day, period) for day in table["day"].to_pylist()], pa.date32())
            return table.set_column(table.schema.get_field_index("day"), "day", last)

        customers = tuple(replace(each, first_day=begun[each.id]) for each in batch.customers)
        tables = {"history": closing(batch.history), "breakdown": closing(batch.breakdown)}
        return cls(replace(batch, customers=customers, **tables))

    def batch(self, last: date) -> CustomerBatch:
        whole, last = self.everything, last_closed(last, self.everything.pipeline.period)
        tables = {name: getattr(whole, name).filter(pc.field("day") <= last) for name in ("history", "breakdown")}
        return replace(super().batch(last), first_day=whole.first_day, **tables)

    def run(self, first: date, last: date | None = None) -> "PeriodReplay":
        for day in periods_between(first, last or first, self.everything.pipeline.period):
            super().run(day)
        return self


def report(rows: pd.DataFrame, every: str, promo: bool, top: int) -> None:
    pipeline, random = pipeline_of({"sales": "sum(sales)"}, every=every), np.random.default_rng(0)
    scored, planted = periods_between(*SCORED[every], pipeline.period), {}
    closes, rows = rows["time"].dt.date.map(lambda day: last_day_of(day, pipeline.period)), rows.copy()
    for place, (customer, own) in enumerate(closes.groupby(rows["customer"])):
        key = customer, random.choice(sorted(set(own) & set(scored)))
        planted[key] = FACTORS[place % len(FACTORS)]
        rows.loc[own.index[own == key[1]], "sales"] *= planted[key]
    replay = PeriodReplay.of(pipeline, rows)
    if promo:
        flags = rows[["customer", "promo"]].assign(day=rows["time"].dt.date)
        replay.everything = replace(replay.everything, covariates=from_frames(flags, zero=("promo",)))
    replay.run(*SCORED[every])
    incidents, statuses = replay.table("incidents"), replay.table("customers")["status"].value_counts()
    found = set(zip(incidents["customer"], incidents["day"], strict=True))
    raised = alerts([row for each in replay.results for row in each.incidents.to_pylist()]).values()
    others = [each[0] for each in raised if (each[0]["customer"], each[0]["day"]) not in planted]
    months = statuses["scored"] / pipeline.scored_a_month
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

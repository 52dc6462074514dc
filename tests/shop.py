"""A small fleet whose files arrive day by day. Days are numbered from the first one that is scored."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pandas as pd

import offkilter
from offkilter.config import load_pipeline
from offkilter.run.plan import SPARK_STAGES
from offkilter.run.planner import make_plan
from offkilter.run.report import run_report
from offkilter.store import Store
from offkilter_spark.job import run_stage
from tests.pipelines import day_of_orders, request_for, rows_of, run_day, write_pipeline, write_rows

CUSTOMERS = ["anvil", "bolt", "cog", "dowel", "eyelet", "flange"]
RESULTS = ("history", "scores", "customers", "incidents", "models")


def day(number):
    return date(2025, 3, 10) + timedelta(days=number)  # day 0 is a Monday


def at(number, hour, minute=0):
    return datetime.combine(day(number), time(hour, minute), UTC)


def orders(number, silent=None):
    """`silent` has no orders after 10:00."""
    rows = day_of_orders(day(number), CUSTOMERS, per_hour=12)
    return rows[(rows["account"] != silent) | (rows["at"] < at(number, 10))]


@dataclass
class Shop:
    folder: Path
    spark: object

    @property
    def file(self):
        return self.folder / "orders.yaml"

    @property
    def pipeline(self):
        return load_pipeline(self.file)

    @property
    def store(self):
        return Store.of(self.pipeline)

    def configure(self, **keys):
        # With so small a budget, the planted silences are the only incidents.
        write_pipeline(self.folder, alerts={"per_customer_month": 0.001}, **keys)

    def keep_waiting(self, **keys):
        """As if the days had only just ended."""
        self.configure(source={"ready": {"timeout": "36500d"}}, **keys)

    def deliver_history(self):
        self.configure()
        write_rows(self.folder, "history", pd.concat(orders(number) for number in range(-42, 1)))

    def deliver(self, number, rows=None, name=None):
        write_rows(self.folder, name or str(day(number)), orders(number) if rows is None else rows)

    def run(self, number, **fields):
        return run_report(run_day(self.file, self.spark, day(number), **fields))

    def run_on_schedule(self, now, **fields):
        return run_report(run_day(self.file, self.spark, scheduled=True, now=now, **fields))

    def prepare(self, number, **fields):
        """A run that has done all but publish."""
        plan = make_plan(load_pipeline(self.file), request_for(day(number), **fields))
        for stage in SPARK_STAGES:
            run_stage(plan, stage, self.spark)
        return plan

    def rows(self, table, **equal):
        return rows_of(self.file, table, **equal)

    def incidents(self):
        """Each one's customer, day number and kind. A fleet's has no customer."""
        return {(row["customer"], (row["day"] - day(0)).days, row["kind"]) for row in self.rows("incidents")}

    def statuses(self, number):
        return {row["customer"]: row["status"] for row in self.rows("customers", day=day(number))}

    def scored_days(self):
        days = [row["day"] for row in self.rows("customers", customer="bolt")]
        return [(each - day(0)).days for each in days]

    def results(self):
        return {name: offkilter.read(self.file, name) for name in RESULTS}

"""Dividing the customers among Spark's tasks, and loading a task's batch from the store."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from offkilter.anomaly.batch import BREAKDOWN_DAYS, HISTORY_DAYS, Customer, CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.verdicts import current_verdicts
from offkilter.anomaly.scoring_plan import ScoringPlan
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.tables import TABLES
from offkilter.buckets import days_between
from offkilter.grouping import even_runs
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.tables import ACTIVITY, PROFILES
from offkilter.store import Store
from offkilter.store.manifest import ModelVersion, Part
from offkilter.store.parts import read_file, read_parts, scan_parts, write_file
from offkilter.store.tables import MODELS

CustomerGroup = tuple[Customer, ...]
_BATCH_BUCKETS = 2_500_000  # rows of history in one task's memory
_CUSTOMER_BUCKETS = 500  # what a customer with no rows at all costs, in the same unit


@dataclass(frozen=True)
class BatchLoader:
    """All that a task needs to load any customers' batch."""

    pipeline: AnomalyPipeline
    store: Store
    tables: dict[str, tuple[Part, ...]]
    scoring_plan: ScoringPlan
    verdicts: pa.Table

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        pipeline, store = attempt.plan.pipeline, attempt.plan.store
        assert isinstance(pipeline, AnomalyPipeline)
        scoring_plan = ScoringPlan.model_validate(attempt.earlier["features"].facts["agenda"])
        return cls(pipeline, store, attempt.view.tables, scoring_plan, current_verdicts(store))

    def read(self, name: str, days: Collection[date], where: pc.Expression) -> pa.Table:
        return read_parts(self.store, self.tables.get(name, ()), TABLES[name].schema, days=days, where=where)

    def fleet(self, part: Part) -> Fleet:
        return Fleet.model_validate_json(read_file(self.store, part).to_pybytes())

    def kept_incidents(self, last_day: date, where: pc.Expression) -> pa.Table:
        """Published incidents, but not those that this run replaces."""
        replaced = {*self.scoring_plan.days, *self.scoring_plan.skipped}
        return self.read("incidents", set(_window(last_day, HISTORY_DAYS)) - replaced, where)

    def batch(
        self,
        customers: Sequence[Customer],
        last_day: date,
        model_version: ModelVersion | None,
        *,
        history_days: int = HISTORY_DAYS,
        breakdown_days: int = BREAKDOWN_DAYS,
    ) -> CustomerBatch:
        """Nothing after `last_day` is loaded, so nothing after it can affect a result."""
        theirs, window = of_customers(customers), _window(last_day, history_days)
        models = model_version.tables["models"] if model_version else ()
        return CustomerBatch(
            pipeline=self.pipeline,
            customers=tuple(customer for customer in customers if customer.first_day <= last_day),
            first_day=window[0],
            last_day=last_day,
            gaps={day: after for day, after in self.scoring_plan.gaps.items() if window[0] <= day <= last_day},
            history=self.read("history", window, theirs),
            breakdown=self.read("breakdown", _window(last_day, breakdown_days), theirs),
            incidents=self.kept_incidents(last_day, theirs),
            verdicts=self.verdicts.filter(theirs),
            models=read_parts(self.store, models, MODELS, where=theirs),
            unknown=self.read("unknown", window, theirs),
            awaited=self.scoring_plan.awaited,
        )

    def divide(self, slots: int) -> list[CustomerGroup]:
        """Every customer, in ranges of ids that cost about the same, and in as many as keep `slots` tasks busy."""
        customers, costs = self._roster()
        if not customers:
            return []
        return even_runs(customers, costs, slots * math.ceil(sum(costs) / _BATCH_BUCKETS / slots))

    def _roster(self) -> tuple[list[Customer], list[int]]:
        if not self.scoring_plan.days:
            return [], []
        last_day, buckets_a_day = self.scoring_plan.days[-1], timedelta(days=1) // self.pipeline.bucket
        recent = pc.field("day") >= _window(self.scoring_plan.days[0], HISTORY_DAYS)[0]
        seen, none = (pc.field("events") > 0) & (pc.field("day") <= last_day), pa.scalar(None, pa.date32())
        columns = {
            "customer": pc.field("customer"),
            "first": pc.field("day"),
            "first_recent": pc.if_else(recent, pc.field("day"), none),
            "last_old": pc.if_else(recent, none, pc.field("day")),
            "cost": pc.if_else(recent, pc.min_element_wise(pc.field("events"), buckets_a_day), 0),
        }
        how = [("first", "min"), ("first_recent", "min"), ("last_old", "max"), ("cost", "sum")]
        totals = ds.dataset(ACTIVITY.empty_table()).to_table(columns)
        for rows in scan_parts(self.store, self.tables.get("activity", ()), ACTIVITY, where=seen):
            both = pa.concat_tables([totals, ds.dataset(rows).to_table(columns)])
            totals = both.group_by("customer").aggregate(how).rename_columns(list(columns))
        profiles = read_parts(self.store, self.tables.get("profiles", ()), PROFILES)
        roster = totals.join(profiles, "customer").sort_by("customer")
        customers = [
            Customer(
                id=row["customer"],
                first_day=_first_day(row),
                timezone=row["timezone"] or self.pipeline.source.timezone,
                holidays=row["holidays"],
                end_date=row["end_date"],
            )
            for row in roster.to_pylist()
        ]
        return customers, [cost * len(self.pipeline.metrics) + _CUSTOMER_BUCKETS for cost in roster["cost"].to_pylist()]


def _first_day(seen: dict) -> date:
    """After a pause longer than any window, a customer starts afresh. So a row dated 1970 adds no years of zeros."""
    recent, old = seen["first_recent"], seen["last_old"]
    return recent if recent and old and (recent - old).days > HISTORY_DAYS else seen["first"]


def of_customers(customers: Sequence[Customer]) -> pc.Expression:
    """The range lets Parquet skip row groups."""
    ids, column = [customer.id for customer in customers], pc.field("customer")
    if not ids:
        return pc.scalar(False)
    return (column >= min(ids)) & (column <= max(ids)) & column.isin(pa.array(ids, pa.string()))


def version_named(attempt: Attempt, name: str | None) -> ModelVersion | None:
    return next((version for version in attempt.view.generations if version.id == name), None)


def write_fleet(workspace: Workspace, name: str, fleet: Fleet) -> Part:
    return write_file(workspace.store, f"{workspace.folder}/fleet-{name}.json", fleet.to_json().encode())


def _window(last_day: date, days: int) -> list[date]:
    return days_between(last_day - timedelta(days=days - 1), last_day)

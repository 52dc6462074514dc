"""score: each customer's forecast and status from the run's origins, and new actuals for the earlier ones."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from itertools import groupby

import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.forecast import engine
from offkilter.plurals import counted
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import Row
from offkilter.series.training import FAILED, check_failures
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter_spark.fanout import fan_out
from offkilter_spark.forecast.batches import OriginLoader
from offkilter_spark.series.batches import CustomerGroup

_TABLES = ("forecasts", "contributions", "customers")


@dataclass(frozen=True)
class _Written:
    tables: dict[str, tuple[Part, ...]]
    statuses: Counter[str]
    failed: list[Row]  # the first, if any


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader, workspace = OriginLoader.of(attempt), attempt.workspace
    plan, pipeline, written, tallies = loader.scoring_plan, loader.pipeline, list[_Written](), {}
    for origin in plan.days:
        model_version = attempt.view.model_version_for(origin + timedelta(days=1), pipeline.model_fingerprint())
        assert model_version is not None  # train and evaluate made one where there was none
        results = fan_out(
            spark, partial(_forecast, loader, workspace, origin, model_version), loader.groups(spark, [origin])
        )
        tallies[origin] = sum((each.statuses for each in results), Counter[str]())
        check_failures(tallies[origin], [row for each in results for row in each.failed], pipeline.model.max_failed)
        written += results
    tables = {name: tuple(part for each in written for part in each.tables[name]) for name in _TABLES}
    if plan.refilled:
        tables["forecasts"] += _refilled(loader, workspace, spark)
    return Output(
        tables=tables,
        replaces=dict.fromkeys(tables, tuple(plan.days)) | {"forecasts": tuple(plan.states)},
        scored=plan.states,
        caught_up=plan.day if attempt.plan.catch_up and plan.news else None,
        summary=_summary(loader, tallies.get(plan.day)),
    )


def _forecast(
    loader: OriginLoader, workspace: Workspace, origin: date, model_version: ModelVersion, group: CustomerGroup
) -> _Written:
    made = engine.forecast(loader.history(group, origin, model_version), loader.pools(model_version.tables["pools"]))
    rows = loader.actuals(group, [origin]).filled(made.forecasts), made.contributions, made.customers
    tables = {name: workspace.write(name, each, by_day=True) for name, each in zip(_TABLES, rows, strict=True)}
    failed = made.customers.filter(pc.field("status") == FAILED)
    return _Written(tables, Counter(made.customers["status"].to_pylist()), failed[:1].to_pylist())


def _refilled(loader: OriginLoader, workspace: Workspace, spark: SparkSession) -> tuple[Part, ...]:
    """The tasks' ranges of ids leave none out, so a customer whose history is gone keeps its forecasts."""
    groups = loader.groups(spark, [loader.scoring_plan.refilled[0], loader.scoring_plan.known]) or [()]
    cuts = [pc.field("customer") >= group[0].id for group in groups[1:]]
    ranges = [start & ~end for start, end in zip([pc.scalar(True), *cuts], [*cuts, pc.scalar(False)], strict=True)]
    results = fan_out(spark, partial(_refill, loader, workspace), list(zip(groups, ranges, strict=True)))
    return tuple(part for parts in results for part in parts)


def _refill(loader: OriginLoader, workspace: Workspace, task: tuple[CustomerGroup, pc.Expression]) -> list[Part]:
    """A file for each origin, so that one which closes keeps no stale rows of the others alive."""
    (group, theirs), parts, reach = task, list[Part](), loader.pipeline.reach.days
    # Near origins share their actuals. A correction of last year must not load all the days between.
    for _, near in groupby(loader.scoring_plan.refilled, lambda origin: origin.toordinal() // reach):
        actuals = loader.actuals(group, origins := list(near))
        for origin in origins:
            if rows := loader.read("forecasts", [origin], theirs):
                parts += workspace.write("forecasts", actuals.filled(rows).sort_by("customer"), by_day=True)
    return parts


def _summary(loader: OriginLoader, statuses: Counter[str] | None) -> tuple[str, ...]:
    plan, sentences = loader.scoring_plan, []
    if plan.repaired:
        sentences.append(
            f"Forecast again from {counted(len(plan.repaired), 'published origin')}, after changes to the data."
        )
    if plan.refilled:
        sentences.append(f"Updated the actuals of {counted(len(plan.refilled), 'origin')}.")
    if statuses is None:
        return tuple(sentences or ["No new forecast was due."])
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "none yet"
    return (
        *sentences,
        f"Forecast from {plan.day} through {loader.pipeline.horizon_end(plan.day)}. Customers: {tally}.",
    )

"""score: expected values, ranges, each customer's status, and incidents, for every day of the scoring plan."""

from collections import Counter
from dataclasses import replace
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import USUAL_DAYS
from offkilter.anomaly.incidents.linking import link
from offkilter.anomaly.tables import CUSTOMERS, INCIDENTS
from offkilter.buckets import during, named_span, period_name, periods_apart
from offkilter.hashing import digest
from offkilter.plurals import counted
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS
from offkilter.series.scoring_plan import Round, followed_incidents
from offkilter.series.training import FAILED, check_failures
from offkilter.store.manifest import Manifest, ModelVersion, Output, Part, Scored
from offkilter_spark.anomaly.batches import BatchLoader
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.series.batches import CustomerGroup

_WRITTEN_BY_TASKS = ("scores", "contributions")


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader, workspace = BatchLoader.of(attempt), attempt.workspace
    scoring_plan, fingerprint = loader.scoring_plan, loader.pipeline.model_fingerprint()
    rounds = []
    for each in scoring_plan.rounds:
        model_version = attempt.view.model_version_for(each.as_of, fingerprint)
        assert model_version is not None  # train and evaluate made one where there was none
        rounds.append((each, model_version))
    results = fan_out(spark, partial(_score, loader, workspace, rounds), loader.divide(task_slots(spark)))
    customers = pa.concat_tables([CUSTOMERS.empty_table(), *(rows for _, rows, _ in results)])
    incidents = pa.concat_tables([INCIDENTS.empty_table(), *(rows for _, _, rows in results)])
    for day in scoring_plan.days:
        today = customers.filter(pc.field("day") == day)
        failed = today.filter(pc.field("status") == FAILED).slice(0, 1).to_pylist()
        check_failures(Counter(today["status"].to_pylist()), failed, loader.pipeline.model.max_failed)
    if scoring_plan.days:
        earlier = loader.kept_incidents(scoring_plan.days[-1], pc.field("customer").is_null())
        incidents = link(loader.pipeline, incidents, customers, earlier)
    tables = {
        **{name: tuple(part for parts, _, _ in results for part in parts[name]) for name in _WRITTEN_BY_TASKS},
        "customers": workspace.write("customers", customers, by_day=True),
        "incidents": workspace.write("incidents", incidents, by_day=True),
    }
    return Output(
        tables=tables,
        replaces=dict.fromkeys(tables, (*scoring_plan.days, *scoring_plan.skipped)),
        scored=_day_states(loader, attempt.view, incidents),
        caught_up=scoring_plan.day if attempt.plan.catch_up else None,
        summary=_summary(loader, customers, incidents),
    )


def _score(
    loader: BatchLoader, workspace: Workspace, rounds: list[tuple[Round, ModelVersion]], group: CustomerGroup
) -> tuple[dict[str, list[Part]], pa.Table, pa.Table]:
    """The written files by table, the statuses and the incidents."""
    written: dict[str, list[Part]] = {name: [] for name in _WRITTEN_BY_TASKS}
    customers: list[pa.Table] = []
    incidents: list[pa.Table] = []
    for each, model_version in rounds:
        span = periods_apart(each.as_of, each.days[-1], loader.pipeline.period)
        batch = loader.batch(
            group, each.days[-1], model_version, history_days=SCORING_DAYS + span, breakdown_days=USUAL_DAYS + 1 + span
        )
        batch = replace(batch, incidents=pa.concat_tables([batch.incidents, *incidents]))
        scoring = engine.score(batch, loader.fleet(model_version.tables["fleet"][0]), list(each.days))
        for name, rows in zip(_WRITTEN_BY_TASKS, (scoring.scores, scoring.contributions), strict=True):
            written[name] += workspace.write(name, rows.sort_by("customer"), by_day=True)
        customers.append(scoring.customers)
        incidents.append(scoring.incidents)
    return written, pa.concat_tables(customers), pa.concat_tables(incidents)


def _day_states(loader: BatchLoader, view: Manifest, incidents: pa.Table) -> dict[date, Scored]:
    states = dict(loader.scoring_plan.skipped)
    for day in loader.scoring_plan.days:
        ids = sorted(incidents.filter(pc.field("day") == day)["id"].to_pylist())
        follows = followed_incidents(view.scored | states, day, loader.pipeline.period)
        found = {"incidents": digest(ids) if ids else "", "follows": follows}
        states[day] = loader.scoring_plan.scored_state(view, day).model_copy(update=found)
    return states


def _summary(loader: BatchLoader, customers: pa.Table, incidents: pa.Table) -> tuple[str, ...]:
    scoring_plan, period, sentences = loader.scoring_plan, loader.pipeline.period, []
    if scoring_plan.repaired:
        sentences.append(f"Scored {named_span(scoring_plan.repaired, period)} again, after changes to the data.")
    if scoring_plan.news:
        last = scoring_plan.news[-1]
        statuses = Counter(customers.filter(pc.field("day") == last)["status"].to_pylist())
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "none yet"
        when = f"{during(period)} {period_name(last, period)}"
        sentences.append(f"Scored {named_span(scoring_plan.news, period)}. Customers {when}: {tally}.")
        found = incidents.filter(pc.field("parent").is_null() & pc.field("day").isin(list(scoring_plan.news)))["id"]
        sentences.append(f"Found {counted(len(found.unique()), 'incident')}.")
    elif not scoring_plan.notices:
        waiting = f"No new {period} is complete."
        sentences.append(f"No data was due on {scoring_plan.day}." if period == "day" else waiting)
    return tuple(sentences)

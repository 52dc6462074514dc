"""score: expected values, ranges, each customer's status, and incidents, for every day of the scoring plan."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import USUAL_DAYS
from offkilter.anomaly.incidents.linking import bearing_on, link, score_together
from offkilter.anomaly.significance.common_factor import GroupSums, SharedEvent, add
from offkilter.anomaly.tables import CUSTOMERS, INCIDENTS, INCOMPLETE, TOO_WIDE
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
_MANY = 0.5  # of a day's customers, beyond which missing values are worth a sentence
_Rounds = list[tuple[Round, ModelVersion]]


@dataclass(frozen=True)
class _Scored:
    written: dict[str, list[Part]]  # by table
    customers: pa.Table
    incidents: pa.Table
    sums: GroupSums


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader, workspace = BatchLoader.of(attempt), attempt.workspace
    scoring_plan, fingerprint = loader.scoring_plan, loader.pipeline.model_fingerprint()
    rounds = []
    for each in scoring_plan.rounds:
        model_version = attempt.view.model_version_for(each.as_of, fingerprint)
        assert model_version is not None  # train and evaluate made one where there was none
        rounds.append((each, model_version))
    groups = loader.divide(task_slots(spark))
    scored, events = score_together(loader.pipeline, partial(_pass, spark, loader, workspace, rounds, groups))
    customers, incidents, held_back = scored.customers, scored.incidents, list[date]()
    for day in scoring_plan.days:
        today = customers.filter(pc.field("day") == day)
        failed = today.filter(pc.field("status") == FAILED).slice(0, 1).to_pylist()
        check_failures(Counter(today["status"].to_pylist()), failed, loader.pipeline.model.max_failed)
    if scoring_plan.days:
        earlier = loader.kept_incidents(scoring_plan.days[-1], bearing_on(incidents))
        owners = {each.id: each.owner for group in groups for each in group if each.owner}
        incidents, held_back = link(loader.pipeline, incidents, customers, earlier, events, owners, loader.verdicts)
    tables = {
        **{name: tuple(parts) for name, parts in scored.written.items()},
        "customers": workspace.write("customers", customers, by_day=True),
        "incidents": workspace.write("incidents", incidents, by_day=True),
    }
    return Output(
        tables=tables,
        replaces=dict.fromkeys(tables, (*scoring_plan.days, *scoring_plan.skipped)),
        scored=_day_states(loader, attempt.view, incidents),
        caught_up=scoring_plan.day if attempt.plan.catch_up else None,
        summary=(*_summary(loader, customers, incidents, held_back), *_incomplete_days(customers)),
    )


def _pass(
    spark: SparkSession,
    loader: BatchLoader,
    workspace: Workspace,
    rounds: _Rounds,
    groups: list[CustomerGroup],
    events: list[SharedEvent],
) -> tuple[_Scored, pa.Table, GroupSums]:
    scored = _joined(fan_out(spark, partial(_score, loader, workspace, rounds, events), groups))
    return scored, scored.incidents, scored.sums


def _joined(pieces: list[_Scored]) -> _Scored:
    sums: GroupSums = {}
    for each in pieces:
        add(sums, each.sums)
    return _Scored(
        {name: [part for each in pieces for part in each.written[name]] for name in _WRITTEN_BY_TASKS},
        pa.concat_tables([CUSTOMERS.empty_table(), *(each.customers for each in pieces)]),
        pa.concat_tables([INCIDENTS.empty_table(), *(each.incidents for each in pieces)]),
        sums,
    )


def _score(
    loader: BatchLoader, workspace: Workspace, rounds: _Rounds, events: list[SharedEvent], group: CustomerGroup
) -> _Scored:
    pieces: list[_Scored] = []
    for each, model_version in rounds:
        span = periods_apart(each.as_of, each.days[-1], loader.pipeline.period)
        batch = loader.batch(
            group, each.days[-1], model_version, history_days=SCORING_DAYS + span, breakdown_days=USUAL_DAYS + 1 + span
        )
        batch = replace(batch, incidents=pa.concat_tables([batch.incidents, *(piece.incidents for piece in pieces)]))
        scoring = engine.score(batch, loader.fleet(model_version.tables["fleet"][0]), list(each.days), events)
        tables = zip(_WRITTEN_BY_TASKS, (scoring.scores, scoring.contributions), strict=True)
        written = {name: list(workspace.write(name, rows.sort_by("customer"), by_day=True)) for name, rows in tables}
        pieces.append(_Scored(written, scoring.customers, scoring.incidents, scoring.sums))
    return _joined(pieces)


def _day_states(loader: BatchLoader, view: Manifest, incidents: pa.Table) -> dict[date, Scored]:
    states = dict(loader.scoring_plan.skipped)
    for day in loader.scoring_plan.days:
        ids = sorted(incidents.filter(pc.field("day") == day)["id"].to_pylist())
        follows = followed_incidents(view.scored | states, day, loader.pipeline.period)
        found = {"incidents": digest(ids) if ids else "", "follows": follows}
        states[day] = loader.scoring_plan.scored_state(view, day).model_copy(update=found)
    return states


def _incomplete_days(customers: pa.Table) -> Iterator[str]:
    for day, count in sorted(Counter(customers.filter(pc.field("reason") == INCOMPLETE)["day"].to_pylist()).items()):
        if count > _MANY * customers.filter(pc.field("day") == day).num_rows:
            yield f"On {day}, many of the usual values of {counted(count, 'customer')} are missing."


def _summary(loader: BatchLoader, customers: pa.Table, incidents: pa.Table, held_back: list[date]) -> tuple[str, ...]:
    scoring_plan, period, sentences = loader.scoring_plan, loader.pipeline.period, []
    if scoring_plan.repaired:
        sentences.append(f"Scored {named_span(scoring_plan.repaired, period)} again, after changes to the data.")
    if scoring_plan.news:
        last = scoring_plan.news[-1]
        statuses = Counter(customers.filter(pc.field("day") == last)["status"].to_pylist())
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "none yet"
        when = f"{during(period)} {period_name(last, period)}"
        sentences.append(f"Scored {named_span(scoring_plan.news, period)}. Customers {when}: {tally}.")
        if wide := customers.filter((pc.field("day") == last) & (pc.field("reason") == TOO_WIDE)).num_rows:
            sentences.append(f"The range of {counted(wide, 'scored customer')} is too wide to catch much.")
        found = incidents.filter(pc.field("parent").is_null() & pc.field("day").isin(list(scoring_plan.news)))["id"]
        sentences.append(f"Found {counted(len(found.unique()), 'incident')}.")
    elif not scoring_plan.notices:
        waiting = f"No new {period} is complete."
        sentences.append(f"No data was due on {scoring_plan.day}." if period == "day" else waiting)
    sentences += [
        f"A fleet incident on {day} was held back, since its like was judged a false alarm." for day in held_back
    ]
    return tuple(sentences)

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
from offkilter.buckets import during, named_span, period_name
from offkilter.hashing import digest
from offkilter.plurals import counted
from offkilter.run.attempt import Attempt, Workspace
from offkilter.series.batch import SCORING_DAYS
from offkilter.series.scoring_plan import followed_incidents
from offkilter.series.training import FAILED, check_failures
from offkilter.store.manifest import Manifest, ModelVersion, Output, Part, Scored
from offkilter_spark.anomaly.batches import BatchLoader
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.series.batches import CustomerGroup

_WRITTEN_BY_TASKS = ("scores", "contributions")
_MANY = 0.5  # of a day's customers, beyond which missing values are worth a sentence


@dataclass(frozen=True)
class _Scored:
    written: dict[str, list[Part]]  # by table
    customers: pa.Table
    incidents: pa.Table
    sums: GroupSums


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader, workspace = BatchLoader.of(attempt), attempt.workspace
    scoring_plan, groups = loader.scoring_plan, loader.divide(task_slots(spark))
    owners = {each.id: each.owner for group in groups for each in group if each.owner}
    scored, held_back = _joined([]), list[date]()
    # One day after another, as daily runs would: a day's fleet incidents change what the next day remembers.
    for each in scoring_plan.rounds:
        model_version = attempt.view.model_version_for(each.as_of, loader.pipeline.model_fingerprint())
        assert model_version is not None  # train and evaluate made one where there was none
        for day in each.days:
            scorer = _DayScorer(replace(loader, unpublished=scored.incidents), workspace, day, model_version)
            today, is_held_back = scorer.run(spark, groups, owners)
            scored, held_back = _joined([scored, today]), held_back + [day] * is_held_back
    customers, incidents = scored.customers, scored.incidents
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


@dataclass(frozen=True)
class _DayScorer:
    loader: BatchLoader
    workspace: Workspace
    day: date
    model_version: ModelVersion

    def run(self, spark: SparkSession, groups: list[CustomerGroup], owners: dict[str, str]) -> tuple[_Scored, bool]:
        """The day's results, and whether a verdict held back a fleet incident."""
        pipeline, verdicts = self.loader.pipeline, self.loader.verdicts

        def score(events: list[SharedEvent]) -> tuple[_Scored, pa.Table, GroupSums]:
            scored = _joined(fan_out(spark, partial(self._score, events), groups))
            return scored, scored.incidents, scored.sums

        scored, events = score_together(pipeline, score)
        failed = scored.customers.filter(pc.field("status") == FAILED).slice(0, 1).to_pylist()
        check_failures(Counter(scored.customers["status"].to_pylist()), failed, pipeline.model.max_failed)
        earlier = self.loader.kept_incidents(self.day, bearing_on(scored.incidents))
        incidents, is_held_back = link(pipeline, scored.incidents, scored.customers, earlier, events, owners, verdicts)
        return replace(scored, incidents=incidents, sums={}), is_held_back

    def _score(self, events: list[SharedEvent], group: CustomerGroup) -> _Scored:
        loader, version = self.loader, self.model_version
        batch = loader.batch(group, self.day, version, history_days=SCORING_DAYS, breakdown_days=USUAL_DAYS + 1)
        scoring = engine.score(batch, loader.fleet(version.tables["fleet"][0]), self.day, events)
        tables = zip(_WRITTEN_BY_TASKS, (scoring.scores, scoring.contributions), strict=True)
        write = partial(self.workspace.write, by_day=True)
        written = {name: list(write(name, rows.sort_by("customer"))) for name, rows in tables}
        return _Scored(written, scoring.customers, scoring.incidents, scoring.sums)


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

"""What the health page shows of the latest runs: how each stands, time by stage, and cluster minutes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import numpy as np

from offkilter.review import wording
from offkilter.review.charts import Chart
from offkilter.review.results import Results, among
from offkilter.run.plan import SPARK_STAGES
from offkilter.run.remarks import read_remark
from offkilter.store.published import published_table

_CHARTED, LISTED = 30, 10
_TABULATED = ("check_source", "create_cluster", *SPARK_STAGES, "publish")
_CLUSTER = "cluster"  # not a stage: how long the run's cluster lived


@dataclass(frozen=True)
class RunState:
    name: str
    state: str  # waiting, running, success, skipped or failed; or unfinished, where no scheduler says which
    finished: datetime | None
    address: str = ""  # of the run, or of its failed task's log
    failed_stage: str | None = None


@dataclass
class TimedRun:
    status: RunState
    day: date | None = None
    seconds: Counter[str] = field(default_factory=Counter)  # by stage, all tries together
    remark: str = ""

    @property
    def cluster_minutes(self) -> float | None:
        return self.seconds[_CLUSTER] / 60 if _CLUSTER in self.seconds else None


def run_times(results: Results, states: Sequence[RunState] = ()) -> dict[str, Any] | None:
    timed = _timed_runs(results)
    by_name = {run.status.name: run for run in timed}
    for state in states:
        by_name.setdefault(state.name, TimedRun(state)).status = state
    if not by_name:
        return None
    ended = sorted((run for run in by_name.values() if run.status.finished), key=_end, reverse=True)
    going = [run for run in by_name.values() if not run.status.finished]
    listed = going[:LISTED] + ended[:LISTED]
    for run in listed:
        if run.status.state in ("waiting", "skipped", "failed"):
            run.remark = read_remark(results.store, run.status.name)
    minutes = [run.cluster_minutes for run in timed if run.cluster_minutes is not None]
    return {
        "stages": [stage for stage in _TABULATED if any(stage in run.seconds for run in timed)],
        "runs": listed,
        "last_ended": next((run for run in ended if run.status.state != "unfinished"), None),
        "count": len(timed),
        "chart": _chart(timed) if timed else None,
        "cluster_minutes": sum(minutes) if minutes else None,
    }


def _end(run: TimedRun) -> float:
    return run.status.finished.timestamp() if run.status.finished else 0


def _timed_runs(results: Results) -> list[TimedRun]:
    """The latest in the `runs` table, oldest first."""
    rows, runs = published_table(results.store, "runs", results.manifest), []
    latest = rows.group_by("run").aggregate([("finished", "max")]).sort_by("finished_max")[-_CHARTED:]
    tries = rows.filter(among("run", latest["run"])).sort_by("finished").to_pylist()
    for name, finished in zip(latest["run"].to_pylist(), latest["finished_max"].to_pylist(), strict=True):
        own = [row for row in tries if row["run"] == name]
        outcomes = {row["stage"]: row["status"] for row in own}  # of each stage's last try
        failed = next((stage for stage, outcome in outcomes.items() if outcome == "failed"), None)
        state = "failed" if failed else "success" if "publish" in outcomes else "unfinished"
        run = TimedRun(RunState(name, state, finished, failed_stage=failed))
        for row in own:
            run.day = row["day"] or run.day
            run.seconds[row["stage"]] += row["seconds"]
        runs.append(run)
    return runs


def _chart(runs: list[TimedRun]) -> Chart:
    heights = np.array([[run.seconds[stage] / 60 for run in runs] for stage in SPARK_STAGES])
    idle = (np.array([run.cluster_minutes or 0 for run in runs]) - heights.sum(axis=0)).clip(0)
    stacks = list(zip(SPARK_STAGES, SPARK_STAGES, heights, strict=True))
    chart = Chart("Minutes by stage, for each run", 0, max(len(runs), LISTED))
    chart.scale_to(heights.sum(axis=0) + idle).bars([*stacks, ("inactive", "rest of the cluster's life", idle)])
    labels = [(index + 0.5, wording.short_day(run.day) if run.day else "") for index, run in enumerate(runs)]
    chart.label(labels)
    chart.explain(
        (x, "\n".join([run.status.name, *(f"{name} {wording.duration(time)}" for name, time in run.seconds.items())]))
        for (x, _), run in zip(labels, runs, strict=True)
    )
    return chart

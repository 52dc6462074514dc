"""What the health page shows of the latest runs: time by stage, and cluster minutes."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import numpy as np

from offkilter.review import wording
from offkilter.review.charts import Chart
from offkilter.review.results import Results, among
from offkilter.run.plan import SPARK_STAGES
from offkilter.store.published import published_table

_CHARTED, _LISTED = 30, 10
_TABULATED = ("check_source", "create_cluster", *SPARK_STAGES, "publish")
_CLUSTER = "cluster"  # not a stage: how long the run's cluster lived


@dataclass
class Run:
    name: str
    finished: datetime
    day: date | None = None
    seconds: Counter[str] = field(default_factory=Counter)  # by stage, all tries together
    outcomes: dict[str, str] = field(default_factory=dict)  # of each stage's last try

    @property
    def failed_stage(self) -> str | None:
        return next((stage for stage, outcome in self.outcomes.items() if outcome == "failed"), None)

    @property
    def cluster_minutes(self) -> float | None:
        return self.seconds[_CLUSTER] / 60 if _CLUSTER in self.seconds else None


def run_times(results: Results) -> dict[str, Any] | None:
    rows = published_table(results.store, "runs", results.manifest)
    if not rows.num_rows:
        return None
    latest = rows.group_by("run").aggregate([("finished", "max")]).sort_by("finished_max")[-_CHARTED:]
    by_name = {row["run"]: Run(row["run"], row["finished_max"]) for row in latest.to_pylist()}
    for row in rows.filter(among("run", latest["run"])).sort_by("finished").to_pylist():
        run = by_name[row["run"]]
        run.day = row["day"] or run.day
        run.seconds[row["stage"]] += row["seconds"]
        run.outcomes[row["stage"]] = row["status"]
    runs = list(by_name.values())
    stages = [stage for stage in _TABULATED if any(stage in run.seconds for run in runs)]
    minutes = [run.cluster_minutes for run in runs if run.cluster_minutes is not None]
    return {
        "stages": stages,
        "runs": runs[::-1][:_LISTED],
        "count": len(runs),
        "chart": _chart(runs),
        "cluster_minutes": sum(minutes) if minutes else None,
    }


def _chart(runs: list[Run]) -> Chart:
    heights = np.array([[run.seconds[stage] / 60 for run in runs] for stage in SPARK_STAGES])
    idle = (np.array([run.cluster_minutes or 0 for run in runs]) - heights.sum(axis=0)).clip(0)
    stacks = list(zip(SPARK_STAGES, SPARK_STAGES, heights, strict=True))
    chart = Chart("Minutes by stage, for each run", 0, max(len(runs), _LISTED))
    chart.scale_to(heights.sum(axis=0) + idle).bars([*stacks, ("inactive", "rest of the cluster's life", idle)])
    labels = [(index + 0.5, wording.short_day(run.day) if run.day else "") for index, run in enumerate(runs)]
    chart.label(labels)
    chart.explain(
        (x, "\n".join([run.name, *(f"{stage} {wording.duration(time)}" for stage, time in run.seconds.items())]))
        for (x, _), run in zip(labels, runs, strict=True)
    )
    return chart

"""What the health page shows of an anomaly pipeline: its customers, its models and its alerts."""

from collections import Counter
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offkilter.anomaly.incidents.published import without_members
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.tables import TOO_WIDE
from offkilter.plurals import counted
from offkilter.presentation import formatting
from offkilter.review.charts import Chart
from offkilter.review.customers import bars_by_day, customer_health

# Edges of the histogram of a model's error over its baseline's. The outer bars hold all that is beyond.
_RATIO_EDGES = np.round(np.arange(0.5, 1.21, 0.05), 2)
_WIDE_LISTED = 20


def anomaly_health(results: AnomalyResults) -> dict[str, Any] | None:
    if results.last_day is None:
        return None
    health = customer_health(results)
    wide = results.read(
        "customers", days=[results.last_day], where=pc.field("reason") == TOO_WIDE, columns=["customer"]
    )
    listed = results.profiles(wide["customer"][:_WIDE_LISTED].to_pylist()).values()
    alerts = _alerts(results, health["days"], health["customers"])
    return health | {"alerts": alerts, "models": _models(results), "too_wide": wide.num_rows, "wide": list(listed)}


def _alerts(results: AnomalyResults, days: list[date], customers: dict[date, Counter[str]]) -> dict[str, Any]:
    """Each incident counts once, on its first day, and a fleet incident for all its members."""
    begun = without_members(results.incidents).group_by(["id", "verdict"]).aggregate([("day", "min")])
    begun = begun.filter(pc.field("day_min") >= days[0])
    by_day, verdicts = Counter(begun["day_min"].to_pylist()), Counter(begun["verdict"].to_pylist())
    false = Counter(begun.filter(pc.field("verdict") == "false_alarm")["day_min"].to_pylist())
    pipeline = results.pipeline.with_bucket(results.bucket)
    active = np.array([customers[day]["scored"] for day in days])
    budget = active * pipeline.false_alarm_chance
    stacks = [
        ("failed", "Judged false", [false[day] for day in days]),
        ("scored", "Other incidents" if false else "Incidents", [by_day[day] - false[day] for day in days]),
    ]
    tips = [f"{by_day[day]} new, budget {formatting.number(budget[at])}" for at, day in enumerate(days)]
    chart = bars_by_day("New incidents against the budget", days, stacks, tips, budget)
    chart.line("budget", np.arange(len(days) + 1).repeat(2)[1:-1], budget.repeat(2), "False alarm budget")
    return {
        "chart": chart,
        "new": begun.num_rows,
        "rate": begun.num_rows * pipeline.scored_a_month / active.sum() if active.any() else None,
        "budget_rate": pipeline.alerts.per_customer_month,
        "budget": float(budget.sum()),
        "verdicts": verdicts,
    }


def _models(results: AnomalyResults) -> dict[str, Any] | None:
    models = results.read("models", columns=["customer", "metric", "type", "holdout_loss", "baseline_loss"])
    models = models.filter(pc.field("customer").is_valid())
    if not models.num_rows:
        return None
    loss, baseline = models["holdout_loss"].to_numpy(), models["baseline_loss"].to_numpy()
    ratios = np.divide(loss, baseline, out=np.full(len(loss), np.nan), where=baseline > 0)
    lines = []
    for metric in results.pipeline.metrics:
        own = pc.equal(models["metric"], metric).fill_null(False).to_numpy()
        types = Counter(models["type"].filter(own).to_pylist()).most_common()
        lines.append({"metric": metric, "types": types, **_against_baseline(ratios[own])})
    return {"lines": lines, "chart": _ratio_chart(ratios[np.isfinite(ratios)]), **_against_baseline(ratios)}


def _against_baseline(ratios: np.ndarray) -> dict[str, float | None]:
    known = ratios[np.isfinite(ratios)]
    median, better = (float(np.median(known)), float(np.mean(known < 1))) if known.size else (None, None)
    return {"median": median, "better": better}


def _ratio_chart(ratios: np.ndarray) -> Chart:
    counts, _ = np.histogram(ratios.clip(_RATIO_EDGES[0], _RATIO_EDGES[-1]), _RATIO_EDGES)
    better = _RATIO_EDGES[:-1] < 1
    stacks = [("scored", "Better than the baseline", counts * better), ("inactive", "No better", counts * ~better)]
    spans = [f"{low:.2f} to {high:.2f}" for low, high in pairwise(_RATIO_EDGES)]
    spans[0], spans[-1] = f"Below {_RATIO_EDGES[1]:.2f}", f"{_RATIO_EDGES[-2]:.2f} and more"
    chart = Chart("Models by their error over the baseline's", 0, len(counts)).scale_to(counts, whole=True)
    chart.bars(stacks, [f"{span}\n{counted(n, 'model')}" for span, n in zip(spans, counts, strict=True)])
    chart.label((index, f"{edge:.1f}") for index, edge in enumerate(_RATIO_EDGES) if index % 2 == 0)
    return chart

"""How the published forecasts turned out, by horizon and by customer, and how the models did on held-out origins."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.forecast.accuracy import added, error_sums, figures
from offkilter.forecast.results import ForecastResults
from offkilter.plurals import counted
from offkilter.presentation import formatting
from offkilter.review.charts import Chart
from offkilter.review.pages import View
from offkilter.series.batch import Row
from offkilter.store.parts import read_parts

_MOST_BYTES = 48 << 20  # of forecasts that a page reads. Beyond it, origins are sampled.
_LEAST_DAYS = {"day": 1, "week": 84, "month": 365}  # to judge by: twelve weeks or months
_MOST_STEPS = 48  # buckets ahead, beyond which those of less than a day are taken a day at a time


@dataclass(frozen=True)
class Outcomes:
    """`figures` of the forecasts whose actuals have arrived."""

    origins: list[date]  # that were read
    left_out: int  # origins between them that were not
    by_metric: dict[str, Row]
    by_step: list[Row]  # by metric and `step`, from 1
    by_customer: dict[tuple[str, str], Row]  # and metric


def outcomes_of(results: ForecastResults) -> Outcomes:
    return results.once(("outcomes", results.judged_days), lambda: _outcomes(results))


def _outcomes(results: ForecastResults) -> Outcomes:
    levels, (buckets, _) = results.pipeline.levels, _step(results)

    def sums(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
        rows = rows.append_column("step", pc.divide(pc.add(rows["ahead"], buckets - 1), buckets))
        return error_sums(rows, levels, ["metric", "step"]), error_sums(rows, levels, ["customer", "metric"])

    judged = _judged_origins(results)
    origins = _sample(results, judged)
    steps, customers = zip(
        *results.reduce("forecasts", origins, sums, where=pc.field("actual").is_valid()), strict=True
    )
    own = added(customers, ["customer", "metric"])
    return Outcomes(
        origins,
        len(judged) - len(origins),
        {row["metric"]: row for row in figures([own], ["metric"])},
        figures(steps, ["metric", "step"]),
        _by_customer(own),
    )


def _judged_origins(results: ForecastResults) -> list[date]:
    last, pipeline, sources = max(results.origins), results.as_run, results.manifest.sources
    newest = max([last, *(sources.days if sources else ())])
    past = [origin for origin in results.origins if origin < newest]
    if results.judged_days is None:
        return past
    days = max(results.judged_days, _LEAST_DAYS[pipeline.period])
    return [origin for origin in past if (last - pipeline.horizon_end(origin)) < timedelta(days=days)]


def _sample(results: ForecastResults, origins: list[date]) -> list[date]:
    """Evenly spread from the oldest, which has the most actuals."""
    wanted = set(origins)
    parts = [part for part in results.manifest.parts("forecasts") if part.days]
    size = sum(part.size * len(wanted.intersection(part.days or ())) / len(part.days or ()) for part in parts)
    every = max(int(np.ceil(size / _MOST_BYTES)), 1)
    return origins[:: every + (every % 7 == 0)]  # not always the same weekday


def _step(results: ForecastResults) -> tuple[int, str]:
    """The buckets in one step of the horizon's axis, and what a step is called."""
    pipeline = results.as_run
    if pipeline.buckets_a_row == 1 or pipeline.horizon_buckets > _MOST_STEPS:
        return pipeline.buckets_a_row, pipeline.period
    return 1, "hour" if results.bucket == timedelta(hours=1) else "bucket"


def held_out(results: ForecastResults, metric: str) -> Row | None:
    """The metric's figures in `evaluation`."""
    values = {row["metric"]: row["value"] for row in results.read("evaluation").to_pylist()}
    if len(results.pipeline.metrics) > 1:
        values = {
            name.removeprefix(f"{metric}."): value for name, value in values.items() if name.startswith(f"{metric}.")
        }
    return values or None


def held_out_by_customer(results: ForecastResults) -> dict[tuple[str, str], Row]:
    """And metric. The files of `models` hold the sums of these errors."""
    keys = ["customer", "metric"]

    def read() -> dict[tuple[str, str], Row]:
        schema = error_sums(results.schema_of("forecasts").empty_table(), results.pipeline.levels, keys).schema
        sums = results.read_each("models", lambda parts: read_parts(results.store, parts, schema, columns=schema.names))
        return _by_customer(sums.filter(pc.field("customer").is_valid()))

    return results.once("held out", read)


def _by_customer(sums: pa.Table) -> dict[tuple[str, str], Row]:
    return {(row["customer"], row["metric"]): row for row in figures([sums], ["customer", "metric"])}


def accuracy_view(results: ForecastResults) -> View:
    if not results.origins:
        return View("accuracy.html", "Accuracy", "accuracy", {})
    outcomes, (_, unit), metrics = outcomes_of(results), _step(results), []
    for name in results.pipeline.metrics:
        steps = [row for row in outcomes.by_step if row["metric"] == name]
        shown: dict[str, Any] = {
            "name": name,
            "arrived": outcomes.by_metric.get(name),
            "held_out": held_out(results, name),
        }
        if steps:
            shown |= {
                "errors": _error_chart(name, steps, unit),
                "coverage": _coverage_chart(results, name, steps, unit),
            }
        metrics.append(shown | {"steps": steps})
    return View("accuracy.html", "Accuracy", "accuracy", {"outcomes": outcomes, "metrics": metrics, "unit": unit})


def _over_steps(title: str, steps: list[Row], unit: str, tips: list[str]) -> tuple[Chart, np.ndarray]:
    x = np.array([row["step"] for row in steps])
    chart = Chart(title, 0.5, x[-1] + 0.5)
    chart.label((step, str(step)) for step in x)
    chart.explain(x, (f"{counted(int(step), unit)} ahead\n{tip}" for step, tip in zip(x, tips, strict=True)))
    return chart, x


def _column(steps: list[Row], name: str) -> np.ndarray:
    return np.array([row[name] for row in steps], float)


def _error_chart(metric: str, steps: list[Row], unit: str) -> Chart:
    ours, naive = _column(steps, "mase"), _column(steps, "naive_mase")
    tips = [
        f"MASE {formatting.number(a)}, seasonal naive {formatting.number(b)}" for a, b in zip(ours, naive, strict=True)
    ]
    chart, x = _over_steps(f"{metric}, MASE by {unit}s ahead", steps, unit, tips)
    chart.scale_to(ours, naive)
    for style, values, label in (("naive", naive, "Seasonal naive"), ("scored", ours, "Forecast")):
        _dotted_line(chart, style, x, values, label)
    return chart


def _coverage_chart(results: ForecastResults, metric: str, steps: list[Row], unit: str) -> Chart:
    held = {level: 100 * _column(steps, f"coverage_{level:g}") for level in results.pipeline.levels}
    tips = [
        "\n".join(f"The {level:g}% interval held {formatting.percent(row[f'coverage_{level:g}'])}" for level in held)
        for row in steps
    ]
    chart, x = _over_steps(f"{metric}, coverage by {unit}s ahead", steps, unit, tips)
    chart.scale_to(*held.values(), list(held), [100, max(min(held) - 20, 0)], from_zero=False)
    for rank, (level, values) in enumerate(held.items()):
        chart.line(f"budget level{rank % 3}", [chart.left, chart.right], [level, level])
        _dotted_line(chart, f"level{rank % 3}", x, values, f"{level:g}% interval")
    return chart


def _dotted_line(chart: Chart, style: str, x: np.ndarray, y: np.ndarray, label: str) -> None:
    chart.line(style, x, y, label)
    if len(x) <= _MOST_STEPS:
        chart.dots(style, x[np.isfinite(y)], y[np.isfinite(y)])

"""What the health page shows of a supervised pipeline: how its current model did on held-out rows."""

import json
from collections import Counter
from typing import Any

import pyarrow.compute as pc

from offkilter.presentation import formatting
from offkilter.presentation.results import Results
from offkilter.review.charts import Chart
from offkilter.review.pages import Pages

_FIGURES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "error": "Error rate",
    "precision": "Precision",
    "recall": "Recall",
    "rmse": "RMSE",
    "mae": "Mean absolute error",
    "r2": "R²",
    "rows": "Held-out rows",
}
_CURVES = {
    "roc": ("ROC curve", "false positive rate", "true positive rate"),
    "pr": ("Precision-recall curve", "recall", "precision"),
}
_FEATURES_LISTED = 15


class SupervisedPages(Pages):
    health_template = "evaluation.html"

    def health_values(self) -> dict[str, Any] | None:
        results = self.results
        if results.manifest.current is None:
            return None
        figures = {row["metric"]: row["value"] for row in results.read("evaluation").to_pylist()}
        models = results.read("models", columns=["customer", "type", "params", "reason"]).to_pylist()
        shared = next((model for model in models if model["customer"] is None), None)
        own_types = [model["type"] for model in models if model["customer"] is not None]
        importance = sorted(results.read("importance").to_pylist(), key=lambda row: -row["importance"])
        total = sum(row["importance"] for row in importance) or 1
        return {
            "figures": [_tile(name, figures) for name in _FIGURES if name in figures],
            "model": shared and shared | {"params": json.loads(shared["params"] or "{}")},
            "customer_models": Counter(own_types).most_common(),
            "curves": _curves(results, figures),
            "confusion": _confusion(results),
            "importance": [(row["feature"], row["importance"] / total) for row in importance[:_FEATURES_LISTED]],
        }


def _tile(name: str, figures: dict[str, float]) -> tuple[str, str, str]:
    """A figure's label, its value, and its confidence interval if it has one."""
    value = formatting.number(figures[name]) if name in {"error", "rmse", "mae", "rows"} else f"{figures[name]:.3f}"
    low, high = figures.get(f"{name}_low"), figures.get(f"{name}_high")
    return _FIGURES[name], value, "" if low is None else f"95%: {low:.3f} to {high:.3f}"


def _curves(results: Results, figures: dict[str, float]) -> list[tuple[Chart, str]]:
    points = results.read("curves")
    if not points.num_rows:
        return []
    # Guessing is right as often as the positive class is common.
    positives = figures["tp"] + figures["fn"]
    common = positives / (positives + figures["tn"] + figures["fp"])
    drawn = []
    for curve, (title, across, up) in _CURVES.items():
        own = points.filter(pc.field("curve") == curve)
        x, y = own["x"].to_numpy(), own["y"].to_numpy()
        chart = Chart(title, 0, 1).scale_to([1])
        chart.line("chance", [0, 1], [0, 1] if curve == "roc" else [common, common], "Guessing")
        chart.line("scored", x, y, "The model")
        chart.label((tick / 5, f"{tick / 5:g}") for tick in range(6))
        chart.explain(x, (f"{across} {a:.3f}\n{up} {b:.3f}" for a, b in zip(x, y, strict=True)))
        drawn.append((chart, f"Across: {across}. Up: {up}."))
    return drawn


def _confusion(results: Results) -> list[tuple[str, list[tuple[int, float | None]]]]:
    """For each actual class, the rows and the share of them given to each predicted class."""
    counts = {(row["actual"], row["predicted"]): row["count"] for row in results.read("confusion").to_pylist()}
    classes = list(dict.fromkeys(name for pair in counts for name in pair))
    matrix = {actual: [counts.get((actual, predicted), 0) for predicted in classes] for actual in classes}
    return [(actual, [(n, n / sum(row) if any(row) else None) for n in row]) for actual, row in matrix.items()]

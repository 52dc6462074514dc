import pyarrow as pa

from offkilter.config import load_pipeline
from tests.pipelines import write_pipeline
from tests.review.reading import html_of, text_of
from tests.review.stores import publish


def test_a_supervised_pipeline_shows_its_curves_matrix_and_features(tmp_path):
    pipeline = load_pipeline(write_pipeline(tmp_path, kind="supervised", label="fraud"))
    assert "No results yet" in html_of(pipeline, "health")
    figures = {"auc": 0.9512, "tp": 30.0, "fn": 10.0, "fp": 6.0, "tn": 54.0}
    cells = [("no", "no", 54), ("no", "yes", 6), ("yes", "no", 10), ("yes", "yes", 30)]
    model_version = {
        "evaluation": pa.table({"metric": list(figures), "value": list(figures.values())}),
        "models": [
            {"customer": None, "type": "lightgbm", "params": "{}", "reason": "It fits in memory."},
            {"customer": "acme", "type": "pooled"},
        ],
        "curves": [{"curve": curve, "x": x, "y": x**0.2} for curve in ("roc", "pr") for x in (0.0, 0.5, 1.0)],
        "confusion": [dict(zip(("actual", "predicted", "count"), cell, strict=True)) for cell in cells],
        "importance": [{"feature": "Net (£)", "importance": 1.0}, {"feature": "<b>x</b>", "importance": 3.0}],
    }
    publish(pipeline, model_version=model_version)
    text = text_of(html_of(pipeline, "health"))
    for part in ("AUC 0.951", "ROC curve", "Precision-recall curve", "no 54 90% 6 10% yes 10 25% 30 75%"):
        assert part in text
    assert "It fits in memory. Customers by model: 1 pooled." in text
    assert "<b>x</b> 75% Net (£) 25%" in text

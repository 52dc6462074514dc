"""What earlier versions stored is read, and written again under the same keys."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from offkilter.anomaly.state import Fleet, MetricState

STORES = sorted((Path(__file__).parents[1] / "formats").glob("*/store/orders"))
RETRAINED = {"scale", "searched", "params", "pooled", "shortlist", "effects"}  # what the first LightGBMs needed


def holds(new, old):
    """Fields that were added since, with a default, are allowed."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("store", STORES, ids=lambda store: store.parents[1].name)
def test_stored_keys_do_not_change(store):
    files = [*store.rglob("models-*.parquet"), *store.rglob("candidates-*.parquet")]
    rows, fleets = [row for file in files for row in pq.read_table(file).to_pylist()], list(store.rglob("fleet-*.json"))
    assert rows and fleets
    stored = [(MetricState, row["state"]) for row in rows] + [(Fleet, file.read_text()) for file in fleets]
    for model, text in stored:
        used = {key: value for key, value in json.loads(text).items() if key not in RETRAINED}
        assert holds(json.loads(model.model_validate_json(text).to_json()), used)

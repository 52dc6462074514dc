"""Small pipelines for tests."""

import uuid
from datetime import UTC, date, datetime

import yaml

from offkilter.pipeline import load_pipeline
from offkilter.run.plan import Request


def write_pipeline(folder, source=None, **keys):
    """An anomaly pipeline over `folder/data`, with columns account, at and amount. Keys given as None are left out."""
    source = {"path": "data", "customer": "account", "time": "at"} | (source or {})
    content = {"name": "orders", "kind": "anomaly", "source": source, "metrics": {"orders": "count(*)"}} | keys
    if content["kind"] != "anomaly":
        del content["metrics"]
    content["source"] = {key: value for key, value in source.items() if value is not None}
    file = folder / f"{content['name']}.yaml"
    file.write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), encoding="utf-8")
    return file


def request_for(day=None, **fields):
    day = date.fromisoformat(day) if isinstance(day, str) else day
    return Request(**{"run": f"test-{uuid.uuid4().hex[:8]}", "now": datetime.now(UTC), "day": day} | fields)


def run_day(file, spark, day=None, **fields):
    """Run a pipeline file as `offkilter run` does. `fields` are those of the request."""
    from offkilter.cli.in_process import run_in_process

    return run_in_process(load_pipeline(file), request_for(day, **fields), spark)

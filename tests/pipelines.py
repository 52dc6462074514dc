"""Small pipelines for tests."""

import uuid
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import yaml

import offkilter
from offkilter.config import load_pipeline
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


def features(file, spark):
    """Runs that stage alone, and publishes it."""
    from offkilter.run.planner import make_plan
    from offkilter.store.manifest import Owner
    from offkilter_spark.job import run_stage

    plan = make_plan(load_pipeline(file), request_for())
    output = run_stage(plan, "features", spark)
    owner = Owner(file=plan.pipeline.file, path=plan.pipeline.source.address)
    plan.store.commit(
        plan.store.latest().apply(output).model_copy(update={"owner": owner, "kind": plan.pipeline.kind}), "publish"
    )
    return output


def day_of_orders(day, customers, seed=0, per_hour=6):
    """Steady orders from 08:00 to 18:00 UTC. A day's rows depend on the day, the seed and the customers alone."""
    random = np.random.default_rng([seed, day.toordinal()])
    counts = random.poisson(per_hour, (len(customers), 10))
    who, hour = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 10)
    seconds = (8 + hour) * 3600 + random.integers(0, 3600, len(who))
    return pd.DataFrame(
        {
            "account": np.array(customers, object)[who],
            "at": pd.Timestamp(day, tz="UTC") + pd.to_timedelta(seconds, unit="s"),
            "amount": random.lognormal(3, 0.3, len(who)).round(2),
        }
    )


def write_rows(folder, name, rows):
    (folder / "data").mkdir(exist_ok=True)
    pd.DataFrame(rows).to_parquet(folder / "data" / f"{name}.parquet", index=False, coerce_timestamps="us")


def rows_of(file, table, **equal):
    """A published table as dicts, filtered on the given columns."""
    rows = offkilter.read(file, table).to_pylist()
    return [row for row in rows if all(row[column] == value for column, value in equal.items())]

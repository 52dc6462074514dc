"""What the benchmarks of supervised pipelines share: a session, a pipeline file, and timed stages."""

import time
import uuid
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyspark.sql import SparkSession

from examples.meters.make_data import PER_DAY, ZONE, readings
from offkilter.cli.in_process import carry_out
from offkilter.config import load_pipeline
from offkilter.run.plan import Plan, Request
from offkilter.run.planner import make_plan
from offkilter_spark.session import local_session

METERS = {"path": "readings", "customer": "meter", "time": "read_at", "timezone": ZONE}
THREE_FEATURES = {"series": {"flow": ["num_peaks", "off_hours_max", "max"]}}
_FILE_READINGS = 2_400_000


def session(folder: Path) -> SparkSession:
    return local_session("local[*]", {}, folder / "spark.log")


def plan_for(folder: Path, **keys: object) -> Plan:
    """Each call gets a store of its own, so that no run builds on another."""
    name = f"run-{uuid.uuid4().hex[:8]}"
    file = folder / f"{name}.yaml"
    file.write_text(yaml.safe_dump({"name": name, "kind": "supervised"} | keys, sort_keys=False))
    return make_plan(load_pipeline(file), Request(run=name, now=datetime.now(UTC)))


def timed_run(plan: Plan, spark: SparkSession) -> dict[str, float]:
    """The seconds of each stage."""
    marks: dict[str, float] = {}
    carry_out(plan, spark, lambda stage: marks.setdefault(stage, time.perf_counter()) and None)
    times = [*marks.values(), time.perf_counter()]
    return {stage: end - start for stage, (start, end) in zip(marks, pairwise(times), strict=True)}


def write_meters(folder: Path, meters: int, days: int) -> None:
    """readings/, in which a meter's readings lie together, and types.parquet."""
    (folder / "readings").mkdir(parents=True)
    step, types = _FILE_READINGS // (days * PER_DAY), []
    for first in range(0, meters, step):
        rows, labels = readings(first, min(step, meters - first), days)
        pq.write_table(rows, folder / "readings" / f"{first:07d}.parquet")
        types.append(labels)
    pq.write_table(pa.concat_tables(types), folder / "types.parquet")

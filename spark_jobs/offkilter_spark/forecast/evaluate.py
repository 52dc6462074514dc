"""evaluate: make a model version of the new models and those that stay, and sum their errors on held-out origins."""

import uuid
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.forecast import engine
from offkilter.forecast.accuracy import evaluation_table
from offkilter.run.attempt import Attempt, Workspace
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.store.parts import read_parts
from offkilter_spark.fanout import fan_out
from offkilter_spark.forecast.batches import OriginLoader
from offkilter_spark.forecast.train import NewForecasters
from offkilter_spark.series.batches import CustomerGroup, of_customers, version_named


def run(attempt: Attempt, spark: SparkSession) -> Output:
    loader, workspace, versions = OriginLoader.of(attempt), attempt.workspace, []
    figures: dict[str, float] = {}
    for trained in map(NewForecasters.model_validate, attempt.earlier["train"].facts["trained"]):
        merge = partial(_merged, loader, workspace, trained, version_named(attempt, trained.previous))
        results = fan_out(spark, merge, loader.groups(spark, [trained.as_of - timedelta(days=1)]))
        evaluation = evaluation_table([sums for _, sums in results])
        figures = {row["metric"]: row["value"] for row in evaluation.to_pylist()}
        models = tuple(part for parts, _ in results for part in parts)
        tables = {"models": models, "evaluation": workspace.write("evaluation", evaluation), "pools": trained.pools}
        name, fingerprint = uuid.uuid4().hex[:12], loader.pipeline.model_fingerprint()
        versions.append(ModelVersion(id=name, as_of=trained.as_of, fingerprint=fingerprint, tables=tables))
    sentence = "On held-out origins MASE is {mase:.2f}, where the seasonal naive forecast's is {naive_mase:.2f}."
    return Output(generations=tuple(versions), summary=(sentence.format_map(figures),) if "mase" in figures else ())


def _merged(
    loader: OriginLoader, workspace: Workspace, new: NewForecasters, previous: ModelVersion | None, group: CustomerGroup
) -> tuple[tuple[Part, ...], pa.Table]:
    schema, theirs = engine.models_schema(loader.pipeline.levels), of_customers(group)
    fresh = read_parts(loader.store, new.models, schema, where=theirs)
    stays = theirs & ~pc.field("customer").isin(fresh["customer"].combine_chunks())
    kept = read_parts(loader.store, previous.tables["models"] if previous else (), schema, where=stays)
    models = pa.concat_tables([fresh, kept]).sort_by("customer")
    return workspace.write("models", models), engine.held_out_sums(
        loader.pipeline, models, new.as_of - timedelta(days=1)
    )

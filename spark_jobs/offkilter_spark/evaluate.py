"""evaluate: measure the new models on held-out days, keep each customer's best, and calibrate the alerts."""

import uuid
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import Customer
from offkilter.run.attempt import Attempt, Workspace
from offkilter.store.manifest import Generation, Output, Part
from offkilter.store.parts import read_parts
from offkilter.tables import MODELS
from offkilter_spark.batches import Loader, generation_named, of_customers, read_fleet, write_fleet
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.train import Trained


def run(attempt: Attempt, spark: SparkSession) -> Output:
    trained = [Trained.model_validate(each) for each in attempt.earlier["train"].facts["trained"]]
    if not trained:
        return Output()
    loader = Loader.of(attempt)
    shares = loader.divide(task_slots(spark))
    generations = tuple(_generation(attempt, spark, loader, shares, each) for each in trained)
    return Output(generations=generations, summary=_against_baseline(loader, generations[-1]))


def _generation(
    attempt: Attempt, spark: SparkSession, loader: Loader, shares: list[tuple[Customer, ...]], trained: Trained
) -> Generation:
    workspace, previous = attempt.workspace, generation_named(attempt.view, trained.previous)
    results = fan_out(spark, partial(_evaluate, loader, workspace, trained, previous), shares)
    evidence = pa.concat_tables([evidence for _, evidence in results])
    fleet, evaluation = engine.calibrate(loader.pipeline, read_fleet(loader.store, trained.fleet), evidence)
    name = uuid.uuid4().hex[:12]
    tables = {
        "models": tuple(part for parts, _ in results for part in parts),
        "evaluation": workspace.write("evaluation", evaluation),
        "fleet": (write_fleet(workspace, name, fleet),),
    }
    return Generation(id=name, as_of=trained.as_of, fingerprint=loader.pipeline.model_fingerprint(), tables=tables)


def _evaluate(
    loader: Loader, workspace: Workspace, trained: Trained, previous: Generation | None, share: tuple[Customer, ...]
) -> tuple[tuple[Part, ...], pa.Table]:
    batch = loader.batch(share, trained.as_of - timedelta(days=1), previous)
    candidates = read_parts(loader.store, trained.models, MODELS, where=of_customers(share))
    models, evidence = engine.evaluate(batch, read_fleet(loader.store, trained.fleet), candidates)
    return workspace.write("models", models.sort_by("customer")), evidence


def _against_baseline(loader: Loader, generation: Generation) -> tuple[str, ...]:
    measured = pc.is_finite(pc.field("holdout_loss")) & (pc.field("baseline_loss") > 0)
    columns = ["holdout_loss", "baseline_loss"]
    models = read_parts(loader.store, generation.tables["models"], MODELS, where=measured, columns=columns)
    if not models.num_rows:
        return ()
    ratio = pc.mean(pc.divide(models["holdout_loss"], models["baseline_loss"])).as_py()
    return (f"On held-out days, the models' loss averages {ratio:.0%} of the seasonal baseline's.",)

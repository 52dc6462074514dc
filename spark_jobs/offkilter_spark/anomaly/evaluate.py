"""evaluate: measure the new models on held-out days, keep each customer's best, and calibrate the alerts."""

import uuid
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from offkilter.anomaly import engine
from offkilter.anomaly.batch import SCORING_DAYS, Customer
from offkilter.run.attempt import Attempt, Workspace
from offkilter.store.manifest import ModelVersion, Output, Part
from offkilter.store.parts import read_parts
from offkilter.store.tables import MODELS
from offkilter_spark.anomaly.batches import Loader, model_version_named, of_customers, read_fleet, write_fleet
from offkilter_spark.anomaly.train import Trained
from offkilter_spark.fanout import fan_out, task_slots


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
) -> ModelVersion:
    workspace, previous = attempt.workspace, model_version_named(attempt.view, trained.previous)
    results = fan_out(spark, partial(_evaluate, loader, workspace, trained, previous), shares)
    evidence = pa.concat_tables([evidence for _, evidence in results])
    fleet, evaluation = engine.calibrate(loader.pipeline, read_fleet(loader.store, trained.fleet), evidence)
    name = uuid.uuid4().hex[:12]
    tables = {
        "models": tuple(part for parts, _ in results for part in parts),
        "evaluation": workspace.write("evaluation", evaluation),
        "fleet": (write_fleet(workspace, name, fleet),),
    }
    return ModelVersion(id=name, as_of=trained.as_of, fingerprint=loader.pipeline.model_fingerprint(), tables=tables)


def _evaluate(
    loader: Loader, workspace: Workspace, trained: Trained, previous: ModelVersion | None, share: tuple[Customer, ...]
) -> tuple[tuple[Part, ...], pa.Table]:
    last_day, fleet = trained.as_of - timedelta(days=1), read_fleet(loader.store, trained.fleet)
    candidates = read_parts(loader.store, trained.models, MODELS, where=of_customers(share))
    retrained = set(candidates["customer"].to_pylist())
    # Customers who keep their models need far less of their data loaded.
    new = loader.batch([each for each in share if each.id in retrained], last_day, previous)
    rest = [each for each in share if each.id not in retrained]
    old = loader.batch(rest, last_day, previous, history_days=SCORING_DAYS, breakdown_days=0)
    models, evidence = zip(*(engine.evaluate(batch, fleet, candidates) for batch in (new, old)), strict=True)
    return workspace.write("models", pa.concat_tables(models).sort_by("customer")), pa.concat_tables(evidence)


def _against_baseline(loader: Loader, model_version: ModelVersion) -> tuple[str, ...]:
    figure = pc.field("metric") == "loss_over_baseline"
    ratios = read_parts(loader.store, model_version.tables["evaluation"], where=figure)["value"].to_pylist()
    return tuple(
        f"On held-out days, the models' loss averages {each:.0%} of the seasonal baseline's." for each in ratios
    )

"""train: settle the problem and the split, look for leaks, search the grid, and fit. `evaluate` judges the result."""

import json
from collections import Counter
from dataclasses import replace
from datetime import UTC, date, datetime

import pyarrow as pa
from pyspark.sql import SparkSession

from offkilter.buckets import local_day
from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt
from offkilter.store.manifest import Output, Part, forgotten_name
from offkilter.supervised.evaluation.drift import reference_distributions
from offkilter.supervised.evaluation.split import HOLD_OUT_ALL, SplitSide, plan_split
from offkilter.supervised.features.profiling import TrainingSample
from offkilter.supervised.features.table import BuiltFeatures, FeatureFiles
from offkilter.supervised.features.target import Target, choose_target
from offkilter.supervised.inputs import horizons, inputs_digest, pipeline_of, why_not_train
from offkilter.supervised.models.checks import (
    describe_blanks,
    describe_remarks,
    describe_split,
    describe_strays,
    refuse_leaks,
    require_labels,
    require_usable_split,
)
from offkilter.supervised.models.fitted import FittedModel, given_model
from offkilter.supervised.models.model_set import (
    ModelSet,
    ModelSpec,
    TrainFacts,
    model_row,
    model_table,
    write_model_files,
)
from offkilter.tuning import Trial
from offkilter_spark.fanout import fan_out, task_slots
from offkilter_spark.supervised.per_customer import train_own_models
from offkilter_spark.supervised.pooled import choose_method, fit_rounds


def run(attempt: Attempt, spark: SparkSession) -> Output:
    plan, base, pipeline = attempt.plan, attempt.view, pipeline_of(attempt.plan)
    if reason := why_not_train(plan, base):
        return Output(summary=(reason,))
    built = BuiltFeatures.model_validate(attempt.earlier["features"].facts["examples"])
    earlier = ModelSet.load(plan.store, base.current.tables).recipe.target if base.current else None
    if pipeline.model.coefficients:
        return _take_coefficients(attempt, built, earlier)

    require_labels(pipeline, built)
    target = choose_target(pipeline, Counter(dict(built.features.labels)), earlier)
    examples = FeatureFiles.of(plan.store, built)
    rows = replace(examples, validation=())
    surveys = fan_out(spark, lambda share: TrainingSample.of(share, built, target), rows.divided(task_slots(spark)))
    survey = TrainingSample.total([each for found in surveys for each in found])
    even = survey.keys["even"].to_numpy(zero_copy_only=False)
    quantities = survey.profile.quantities(pipeline.features.categorical, built.inferred_texts)
    encoding = survey.profile.encoding(built.layout, pipeline.features.exclude, quantities)
    blanks = describe_blanks(built.layout, encoding)
    recipe = ModelSpec(
        target=target,
        encoding=encoding.hashing(lambda category: forgotten_name(category) in plan.forgotten),
        split=plan_split(pipeline, survey.keys, even, stratify=target.task != "regression"),
        refit=bool(pipeline.validation.folds) or (pipeline.model.refit and not pipeline.validation.path),
        per_customer=pipeline.model.per_customer,
        kinds=built.kinds,
        stray_labels=len(built.stray_labels),
        inputs=inputs_digest(plan),
    )
    require_usable_split(pipeline, built, recipe, survey.keys)
    notices = [
        *refuse_leaks(pipeline, recipe, survey.rows),
        *blanks,
        *describe_remarks(quantities),
        *describe_strays(built, target),
    ]
    learnt = recipe.split.select(recipe.split.places(survey.plain), SplitSide("train", recipe.fitted_rounds[-1]))
    recipe = recipe.model_copy(update={"usual": reference_distributions(recipe.encoding, survey.plain.filter(learnt))})

    method = choose_method(spark, pipeline, recipe, survey.profile)
    fitted, trials = fit_rounds(spark, attempt.workspace, pipeline, recipe, rows, method)
    horizon, _ = horizons(plan)
    latest = plan.listed if horizon is None else datetime.fromtimestamp(horizon / 1e6 - 1, UTC)
    through = local_day(_last_seen(recipe, survey.keys) or latest, pipeline.source.timezone)
    tables = _write_pooled(attempt, recipe, fitted, through, method.reason)
    summary = [_describe_problem(built, target), describe_split(pipeline, recipe.split), method.reason]
    if len(trials) > 1:
        tables["trials"] = attempt.workspace.write("trials", _trials_table(trials, target))
        differing = [
            name
            for name, value in trials[0].candidate.items()
            if any(each.candidate.get(name) != value for each in trials)
        ]
        best = ", ".join(f"{name} {trials[0].candidate[name]}" for name in differing)
        summary.append(f"Of {len(trials)} candidates, the best had {best}.")
    if recipe.per_customer:
        own = train_own_models(spark, attempt.workspace, pipeline, recipe, examples, built.features.labelled, through)
        for name, parts in own.tables.items():
            tables[name] += parts
        summary, notices = [*summary, *own.summary], [*notices, *own.notices]
    independent = recipe.split.by != "customer" or len(survey.keys["customer"].unique()) == survey.keys.num_rows
    facts = TrainFacts(tables=tables, independent=independent).model_dump(mode="json")
    return Output(summary=tuple(summary), notices=tuple(notices), facts=facts)


def _take_coefficients(attempt: Attempt, built: BuiltFeatures, earlier: Target | None) -> Output:
    pipeline = pipeline_of(attempt.plan)
    fitted, encoding = given_model(pipeline.model, built.layout)
    counts = Counter(dict(built.features.labels))
    if len(counts) > 2:
        raise OffkilterError("model.coefficients: tell two classes apart, but the label has more than two values.")
    target = Target(name="label", task="binary", classes=(0, 1))
    if len(counts) == 2:
        target = choose_target(pipeline, counts, earlier)
    recipe = ModelSpec(
        target=target, encoding=encoding, split=HOLD_OUT_ALL, kinds=built.kinds, inputs=inputs_digest(attempt.plan)
    )
    reason = "Took the logistic coefficients from the pipeline file."
    tables = _write_pooled(attempt, recipe, [fitted], None, reason)
    return Output(summary=(reason,), facts=TrainFacts(tables=tables).model_dump(mode="json"))


def _write_pooled(
    attempt: Attempt, recipe: ModelSpec, fitted: list[FittedModel], through: date | None, reason: str
) -> dict[str, tuple[Part, ...]]:
    workspace, described = attempt.workspace, recipe.model_dump(mode="json")
    rows = [
        model_row(each, recipe.target.name, {"round": round, "recipe": described}, through, reason=reason)
        for round, each in enumerate(fitted)
    ]
    saved = {f"model/{name}": content for name, content in fitted[-1].files.items()}
    return {
        "models": workspace.write("models", model_table(rows[-1:])),
        "fold_models": workspace.write("fold_models", model_table(rows[:-1])),
        "model_files": write_model_files(workspace.store, workspace.folder, saved, recipe),
    }


def _describe_problem(built: BuiltFeatures, target: Target) -> str:
    labelled = f"{built.features.labelled:,} labelled {built.layout.unit}"
    if target.task == "regression":
        return f'"{target.name}" is an amount, known for {labelled}.'
    if target.task == "multiclass":
        return f'"{target.name}" has {len(target.classes)} classes, in {labelled}.'
    positives = dict(built.features.labels)[target.classes[1]]
    meaning = f'`probability` is the chance that "{target.name}" is "{target.classes[1]}"'
    return f"{meaning}, as it is for {positives:,} of {labelled}."


def _trials_table(trials: list[Trial], target: Target) -> pa.Table:
    columns = {"params": [json.dumps(each.candidate) for each in trials]}
    losses = pa.array([each.loss for each in trials], from_pandas=True)
    if target.task == "regression":
        return pa.table(columns | {"rmse": losses})
    return pa.table(columns | {"auc": pa.array([each.merit for each in trials], from_pandas=True), "log_loss": losses})


def _last_seen(recipe: ModelSpec, keys: pa.Table) -> datetime | None:
    """The time of the latest row that the model in use has learnt from."""
    if "time" not in keys.column_names or keys["time"].null_count:
        return None
    times = keys["time"].cast(pa.int64()).to_numpy()
    if recipe.split.by == "time" and recipe.split.cuts and not recipe.refit:
        times = times[times < recipe.split.cuts[0]]
    return datetime.fromtimestamp(int(times.max()) / 1e6, UTC)

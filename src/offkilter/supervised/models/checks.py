"""What stops a run between its features and its first model: labels, splits and features that can not be right."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.plurals import counted
from offkilter.supervised.config import DEFAULT_HOLDOUT, SupervisedPipeline, series_names
from offkilter.supervised.evaluation.leaks import find_leaks
from offkilter.supervised.evaluation.split import SplitSide, ValidationSplit
from offkilter.supervised.features.encoding import Encoding
from offkilter.supervised.features.labels import MIN_LABELLED
from offkilter.supervised.features.layout import LABEL, FeatureLayout
from offkilter.supervised.features.numeric_text import NumericText
from offkilter.supervised.features.table import BuiltFeatures
from offkilter.supervised.features.target import Target, first_few
from offkilter.supervised.models.model_set import ModelSpec


def require_labels(pipeline: SupervisedPipeline, built: BuiltFeatures) -> None:
    name, written, unit = pipeline.label_name, built.features, built.layout.unit
    if written.labelled == 0:
        cause = f'"{name}" is empty for all {written.rows:,} {unit}.'
        if written.unmatched:
            cause = f"none of the {written.unmatched:,} in label.path matches the source. Are the ids spelt alike?"
        raise OffkilterError(f"label: there are no labels to train on: {cause}")
    if written.labelled < MIN_LABELLED and len(written.labels) > 1:
        raise OffkilterError(f"label: only {written.labelled} {unit} have one, too few to train a model and judge it.")
    if pipeline.validation.address and not built.validation.labelled:
        raise OffkilterError(f'validation.path: has no labels: "{name}" is empty in all of its {unit}.')


def require_usable_split(pipeline: SupervisedPipeline, built: BuiltFeatures, spec: ModelSpec, sample: pa.Table) -> None:
    target, split = spec.target, spec.split
    labels, places = target.encode(sample[LABEL]), split.places(sample)
    sides = [("train on", labels[split.select(places, SplitSide("train", round))]) for round in range(split.rounds)]
    if pipeline.validation.address:
        given = [label for label, _ in built.validation.labels]
        held_out = target.encode(pa.chunked_array([given]))
        for label in (label for label, code in zip(given, held_out, strict=True) if np.isnan(code)):
            raise OffkilterError(f'validation.path: has the label "{label}", which the source does not have.')
    else:
        held_out = labels[places.round >= 0]
    for purpose, side in [*sides, ("judge by", held_out)]:
        found = np.unique(side)
        if len(found) < (1 if target.task == "regression" else 2):
            what = f'only the class "{target.classes[int(found[0])]}"' if len(found) else "nothing"
            advice = "Label more of them" if split.by != "time" else "Label rows over a longer time"
            raise OffkilterError(
                f"validation: the split leaves {what} to {purpose}. {describe_split(pipeline, split)} "
                f"{advice}, or change `validation`."
            )


def describe_split(pipeline: SupervisedPipeline, split: ValidationSplit) -> str:
    validation = pipeline.validation
    if validation.address:
        return f"Held out {validation.address.rpartition('/')[2]}."
    units = {"time": "time, each judged by a model of the time before it", "customer": "whole customers", "row": "rows"}
    if validation.folds:
        return f"Cross-validated on {validation.folds} folds of {units[split.by]}."
    share = f"{(validation.holdout or DEFAULT_HOLDOUT) * 100:g}%"
    if split.by == "time":
        start = datetime.fromtimestamp(split.cuts[0] / 1e6, ZoneInfo(pipeline.source.timezone))
        return f"Held out the latest {share} of the labelled rows, from {start:%Y-%m-%d %H:%M}."
    return f"Held out {share} of the labelled {split.by}s."


def describe_strays(built: BuiltFeatures, target: Target) -> list[str]:
    counts = dict(built.features.labels)
    least = min(MIN_LABELLED, built.features.labelled / 100)
    found = {
        "rare values, which count as no label": built.stray_labels,
        "classes with too few examples to learn": [(one, counts[one]) for one in target.classes if counts[one] < least],
    }
    return [
        f'"{target.name}" has {what}: '
        + ", ".join(f'"{label}" ({rows:,})' for label, rows in labels[:5])
        + ". Are they misspelt?"
        for what, labels in found.items()
        if labels
    ]


def describe_blanks(layout: FeatureLayout, encoding: Encoding) -> list[str]:
    """Raises if no feature is left."""
    used = {column.name for column in encoding.columns}
    blank = first_few([name for name in layout.features if name not in used])
    if blank and not used:
        raise OffkilterError(f"features: none has a value in the labelled {layout.unit}: {blank}.")
    return [f"The new model leaves out {blank}: blank in all labelled {layout.unit}."] if blank else []


def describe_numeric_texts(numeric_texts: dict[str, NumericText]) -> list[str]:
    return [
        f'"{name}" is taken for a number, and for missing in {counted(each.non_numbers.total(), "cell")} such as '
        + ", ".join(f'"{text[:60]}"' for text, _ in each.non_numbers.most_common(3))
        + ". If it is a category, add it to features.categorical."
        for name, each in numeric_texts.items()
        if each.non_numbers
    ]


def refuse_leaks(pipeline: SupervisedPipeline, spec: ModelSpec, sample: pa.Table) -> list[str]:
    """Raises for a leak. Returns sentences on features that are suspect, but allowed."""
    features, target = pipeline.features, spec.target
    leaks = find_leaks(spec.encoding.matrix(sample), target.encode(sample[LABEL]), target, spec.encoding)
    leaks = [leak for leak in leaks if leak.feature.casefold() not in map(str.casefold, features.allow_leak)]
    # A function of the readings has no way to see the label, so it is only suspect if it mirrors it value for value.
    measured = series_names(features.series)
    if refused := [leak for leak in leaks if leak.is_copy or leak.feature not in measured]:
        named = "; ".join(f'"{leak.feature}" gives the label away: {leak.how}' for leak in refused[:5])
        raise OffkilterError(
            f"features: {named}. If it is not known until the label is, add it to features.exclude. "
            "If it is honest, add it to features.allow_leak."
        )
    return [
        f'"{leak.feature}" predicts the label almost perfectly: {leak.how}. Check that the labels were not made from '
        "it. features.allow_leak silences this."
        for leak in leaks
    ]

"""A toy detector, which is all that a new one needs besides its line in the registry: a metric stays at one value."""

from functools import partial

import numpy as np
from pydantic import TypeAdapter

from offkilter.anomaly.detectors.interface import Description, Detection, Detector, Statistics
from offkilter.anomaly.explanation.figures import figures
from offkilter.anomaly.significance.tails import Tails, fit_tails


def _repeats(customer, metric):
    """Days by one test: the root of the number of buckets that repeat the one before."""
    series = customer.value_of(metric).series
    return np.sqrt(((np.diff(series.values) == 0) & (series.weights[:, 1:] > 0)).sum(axis=1, keepdims=True))


def fit(customer, tail_scales):
    state, statistics = {}, []
    for metric in customer.timeline.pipeline.metrics:
        key, deviations = f"stuck {metric}", _repeats(customer, metric)
        state[metric] = fit_tails(deviations[customer.history.reference], tail_scales.get(key))
        statistics.append(Statistics(key, state[metric], deviations))
    return state, statistics


def score(customer, state):
    def detection(metric, surprise, _test):
        return Detection(surprise=surprise, sign=0, subject=metric, metric=metric)

    return [
        Statistics(f"stuck {metric}", tails, _repeats(customer, metric)[-1:], detection=partial(detection, metric))
        for metric, tails in state.items()
    ]


def describe(customer, detection):
    value, buckets = customer.value_of(detection.metric), customer.timeline.buckets_today()
    text = f"{detection.metric} was stuck at {np.median(value.series.values[-1]):g}."
    return Description(detection.metric, "stuck", buckets, figures(customer.timeline, value, buckets), text)


DETECTOR = Detector(fit, score, describe, TypeAdapter(dict[str, Tails]), undirected_kinds={"stuck": "were stuck"})

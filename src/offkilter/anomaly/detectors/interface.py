"""What a detector supplies. The alert budget, ids, continuation, verdicts and fleet incidents are done for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import IntEnum
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from offkilter.anomaly.explanation.drivers import Driver
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.significance.tails import PowerTails, Tails

_TESTS_PER_CHANCE = 2.5  # tests overlap, so that this many give one independent chance of an alarm
LONG = timedelta(hours=6)  # a shorter event is not likely to be a change that lasts
TailScales = Mapping[str, list[float]]  # the fleet's priors for `fit_tails`, by `Statistics.key`
# What names a day's incident, the first preferred: more orders also move the spend, and often the mix.
Precedence = IntEnum("Precedence", ["SPECIFIC", "NUMBER", "MIX", "SIZE", "VALUE", "LOCAL"])


@dataclass(frozen=True, eq=False)
class Detector:
    # Gives the state to store, and the statistics of the last days: BREAKDOWN_DAYS of them calibrate the alerts.
    fit: Callable[[CustomerForecasts, TailScales], tuple[Any, list[Statistics]]]
    # Gives the same statistics for the last day alone, from that state. It is empty until the customer is retrained.
    score: Callable[[CustomerForecasts, Any], list[Statistics]]
    # Of one of its detections. Gives None if the change is too small to matter.
    describe: Callable[[CustomerForecasts, Any], Description | None]
    state: TypeAdapter | None = None  # of a dictionary, if it stores any
    # Its kinds of incident that are neither high nor low, each with the verb for a fleet incident.
    undirected_kinds: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Statistics:
    """Some tests on one subject, such as a channel or a dimension."""

    key: str  # the subject, unlike any other detector's
    tails: Tails | PowerTails
    deviations: np.ndarray  # days by tests: high is unusual, and ordinary days are roughly standard normal
    log_weights: np.ndarray | float = 0.0  # of each test in the alert budget: at -1, it gets 1/e of a full part
    detection: Callable[[float, int], Detection | None] | None = None  # from a surprise and a test's number
    gain: np.ndarray | float = 1.0  # multiplies the negative log p-values
    by_slot: Mapping[str, np.ndarray] = field(default_factory=dict)  # by metric, nats for the last day's `scores`

    def of_last_day(self) -> Statistics:
        return replace(self, deviations=self.deviations[-1:])

    @classmethod
    def untested(cls, tails: Tails, log_weights: np.ndarray) -> Statistics:
        """For a day with nothing to test. The tests keep their part of the budget, as they did in calibration."""
        return cls("", tails, np.zeros((1, len(log_weights))), log_weights, gain=0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Detection:
    """A test that stands out today. Extend it with what `describe` needs."""

    surprise: float
    sign: int  # 0 if its kind of incident is undirected
    subject: Hashable  # a detector's detections of one subject and sign have the same description
    metric: str | None = None  # if that metric's own values are off
    values: tuple[tuple[str, str | None], ...] = ()  # that are off, each with its dimension; the main one first
    duration: timedelta = timedelta(days=1)  # of the window tested
    drift_days: int = 0
    gradual: bool = False  # it could be the last day of a drift
    precedence: Precedence = Precedence.SPECIFIC

    def nominee(self, passed: list[Detection], sudden: bool) -> tuple[Precedence, float, Detection]:
        """Each detector's strongest says which of those `passed` should name the incident. The lowest rank wins.

        `sudden` says that an incident is open which did not begin as a drift.
        """
        return self.precedence, -self.surprise, self


@dataclass(frozen=True)
class Description:
    metric: str
    kind: str
    buckets: np.ndarray
    figures: Figures
    text: str
    drivers: list[Driver] = field(default_factory=list)


def bonferroni(statistics: list[Statistics]) -> float:
    """The nats that so many tests cost each."""
    tests = sum(np.exp(np.broadcast_to(each.log_weights, len(each.tails.scale))).sum() for each in statistics)
    return math.log(max(tests / _TESTS_PER_CHANCE, 1))


def corrected(statistics: list[Statistics], in_sample: bool = False) -> list[np.ndarray]:
    """Negative log p-values after a weighted Bonferroni correction: a customer with more tests must not alert more."""
    penalty = bonferroni(statistics)
    return [
        each.tails.neg_log_p(each.deviations, in_sample) * each.gain + each.log_weights - penalty for each in statistics
    ]

"""What a sample of customers teaches about all: the days of its own events, pooled models, and tails."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import date

import numpy as np

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.training.detection import fit_detectors, with_scan
from offkilter.anomaly.training.models import screen, with_baseline
from offkilter.series.batch import Customer
from offkilter.series.forecasting.effects import common_effects, remainder
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.model import Prior
from offkilter.series.forecasting.pool import Pool, each_that_works, learn_pool

_EVENT_SHARE, _EVENT_CUSTOMERS = 0.25, 4  # unusual on the same day, at least, for it to be an event of the fleet
_Screened = tuple[CustomerHistory, list[Channel]]


def learn_fleet(
    pipeline: AnomalyPipeline, customers: list[Customer], history_of: Callable[[Customer], CustomerHistory], last: date
) -> Fleet:
    screened = list(each_that_works(lambda customer: screen(history_of(customer), Fleet()), customers))
    outliers = Counter(day for history, _ in screened for day in history.outliers)
    events = sorted(day for day in outliers if outliers[day] >= max(_EVENT_SHARE * len(screened), _EVENT_CUSTOMERS))
    screened = [(replace(history, fleet_events=events), channels) for history, channels in screened]
    samples, scales = defaultdict[tuple[str, str], list[Inputs]](list), defaultdict[str, list[list[float]]](list)
    for inputs, tails in each_that_works(_contribution, screened):
        for channel, each in inputs:
            samples[channel.key, channel.aspect].append(each)
        for key, scale in tails.items():
            scales[key].append(scale)
    pools = {
        key: learn_pool(sample, pipeline.model).pool if aspect == "value" else _effects_alone(sample)
        for (key, aspect), sample in samples.items()
    }
    tail_scales = {key: np.median(seen, axis=0).tolist() for key, seen in scales.items()}
    return Fleet(trained_through=last, customers=len(customers), events=events, pools=pools, tail_scales=tail_scales)


def _contribution(screened: _Screened) -> tuple[list[tuple[Channel, Inputs]], dict[str, list[float]]]:
    history, channels = screened
    forecasts = [with_scan(history, Fleet(), with_baseline(history, each)) for each in channels]
    scales = {each.key: each.tails.scale for each in fit_detectors(CustomerForecasts(history, forecasts), Fleet())[1]}
    if not all(np.isfinite(scale).all() for scale in scales.values()):
        raise ValueError("its values are too large or too small to learn from")
    return [(each, each.training_inputs(history)) for each in channels if not each.demand_size], scales


def _effects_alone(sample: list[Inputs]) -> Pool:
    return Pool(latest=Prior(effects=common_effects(list(each_that_works(remainder, sample)))))

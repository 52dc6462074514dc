"""What a sample of a fleet's series teaches about all: common effects, a pooled LightGBM, and what to search."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from pydantic import Field

from offkilter import tuning
from offkilter.series.forecasting import boosting
from offkilter.series.forecasting.baseline import Baseline
from offkilter.series.forecasting.effects import common_effects, remainder
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix
from offkilter.series.forecasting.model import BaselineFit, Model, Prior, Trees, fit_without_trees
from offkilter.series.model_keys import ModelKeys
from offkilter.series.stored import StoredModel

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

_FEWEST = 3  # series, or the pooled model would be one customer's own
_BLEND_SAMPLE = 32  # series whose mean blend is the fleet's
_FULL_SEARCHES, _SHORTLIST = 4, 3  # series that try the whole default grid, and candidates that the rest try
_RANK_OFFSET = 1  # of reciprocal rank fusion: small, so that winning one search counts for much
_POOLED_ROWS, _ROWS_A_SERIES = 200_000, 2_500  # at most, which bounds the cost
_POOLED = {
    "num_leaves": 31,
    "learning_rate": 0.1,
    "min_child_samples": 100,
    "colsample_bytree": 0.6,
    "n_estimators": 80,
}
_LEAST_GAIN = 0.005  # of the squared error on later days, below which the pooled model is left out


class Pool(StoredModel):
    latest: Prior = Prior()
    earlier: Prior = Prior()  # from before the held-out rows
    shortlist: list[tuning.Params] = Field([])


def each_that_works(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """A customer that can not be learnt from is left out. Its own training will fail the same way, and say why."""
    for item in items:
        try:
            with np.errstate(over="raise"):
                result = work(item)
            yield result
        except Exception as error:
            log.warning("The fleet's training goes on without one of its parts. %r", error)


def all_candidates(keys: ModelKeys) -> list[tuning.Params]:
    return tuning.candidates(keys.grid or boosting.DEFAULT_GRID)


@dataclass(frozen=True)
class Learnt:
    pool: Pool
    latest: list[BaselineFit]
    earlier: list[tuple[BaselineFit, SeriesMatrix]]  # fits from before the held-out rows, and the series with them


def learn_pool(sample: list[Inputs], keys: ModelKeys) -> Learnt:
    held_out = max((each.held_out for each in sample), default=0)
    old = [each for each in sample if each.series.weights[: max(each.known - held_out, 0)].any()]
    before, by_place = _without_trees([each.before(held_out) for each in old])
    prior, refitted = _without_trees(sample)
    earlier, latest = list(by_place.values()), list(refitted.values())
    for old_trees, trees in each_that_works(lambda fits: _pooled_trees(*fits), [(earlier, latest)]):
        before, prior = before.changed(trees=old_trees), prior.changed(trees=trees)
    shortlist = [] if keys.grid else _shortlist(earlier, before, keys)
    pool = Pool(latest=prior, earlier=before, shortlist=shortlist)
    return Learnt(pool, latest, [(fit, old[place].series) for place, fit in by_place.items()])


def _without_trees(sample: list[Inputs]) -> tuple[Prior, dict[int, BaselineFit]]:
    """And the fits that worked, by their place in the sample."""
    prior = Prior(effects=common_effects(list(each_that_works(remainder, sample))))

    def fit(place: int) -> tuple[int, BaselineFit]:
        return place, _checked(fit_without_trees(sample[place], prior, models.get(place)))

    models: dict[int, Model] = {}  # whose effects need no second fit
    models |= {place: each.model for place, each in islice(each_that_works(fit, range(len(sample))), _BLEND_SAMPLE)}
    if len(some := [model.baseline for model in models.values()]) >= _FEWEST:
        leads = max(len(each.further) for each in some) + 1
        carry, *further = np.mean([each.carries(leads) for each in some], axis=0).tolist()
        blend = np.mean([each.blend for each in some], axis=0).tolist()
        prior = prior.changed(baseline=Baseline(blend=blend, carry=carry, further=further))
    return prior, dict(each_that_works(fit, range(len(sample))))


def _checked(fit: BaselineFit) -> BaselineFit:
    if not np.isfinite(fit.examples.target).all():
        raise ValueError("its values are too large or too small to learn from")
    return fit


def _pooled_examples(fits: list[BaselineFit]) -> boosting.Examples:
    return boosting.pool([fit.examples for fit in fits], min(_POOLED_ROWS, _ROWS_A_SERIES * len(fits)))


def _blend_weight(fits: list[BaselineFit]) -> float:
    """The share of the pooled model's correction that did best on the last third of the days, fitted to the rest."""
    if len(fits) < _FEWEST or not (examples := _pooled_examples(fits)).are_enough:
        return 0.0
    [(fitted, rows)] = examples.folds(1)
    judged = examples.rows(rows)
    change = boosting.predict(examples.fit(_POOLED, fitted), judged.features)
    weight = float(np.clip((judged.weight * change) @ judged.target / (judged.weight @ change**2 or 1), 0, 1))
    loss, unchanged = (judged.weight @ (judged.target - share * change) ** 2 for share in (weight, 0))
    return weight if loss < (1 - _LEAST_GAIN) * unchanged else 0.0


def _pooled_trees(earlier: list[BaselineFit], latest: list[BaselineFit]) -> list[Trees | None]:
    if not (weight := _blend_weight(earlier)):
        return [None, None]
    return [
        Trees(text=examples.fit(_POOLED).model_to_string(), features=examples.names, weight=weight)
        for examples in map(_pooled_examples, (earlier, latest))
    ]


def _shortlist(fits: list[BaselineFit], prior: Prior, keys: ModelKeys) -> list[tuning.Params]:
    """By reciprocal rank fusion of a few full searches."""
    candidates, learnable = all_candidates(keys), (fit for fit in fits if fit.examples.are_enough)
    searches = each_that_works(lambda fit: fit.left_by(prior.trees).search(candidates, keys.folds), learnable)
    points = np.zeros(len(candidates))
    for trials in islice(searches, _FULL_SEARCHES):
        for place, trial in enumerate(trials, 1):
            points[candidates.index(trial.candidate)] += 1 / (place + _RANK_OFFSET)
    return [candidates[index] for index in np.argsort(-points, kind="stable")[:_SHORTLIST]] if points.any() else []

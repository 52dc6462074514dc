"""Fits the models of one metric, and forecasts with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from offkilter.series.batch import Row
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.model_keys import ModelKeys
from offkilter.series.stored import StoredModel

POOL_SAMPLE = 400  # customers that the pool learns from, at most
YEARS_DAYS = 3 * 371  # of history that the models use


class Pool(StoredModel):
    """What a sample of the fleet teaches about one metric."""


@dataclass(frozen=True)
class Prediction:
    """Each matrix is the horizon's rows by slots."""

    expected: np.ndarray
    bounds: dict[float, tuple[np.ndarray, np.ndarray]]  # low and high, by level in percent
    naive: np.ndarray  # the seasonal naive forecast
    scale: float  # its mean absolute error before the origin; NaN if that is 0 or unknown
    contributions: dict[str, np.ndarray] = field(default_factory=dict)  # by cause: `expected` less that without it


@dataclass(frozen=True)
class Fitted:
    row: Row  # of `models`, but for the customer, the metric and `trained_through`
    held_out: list[tuple[Prediction, np.ndarray]]  # from origins that chose nothing, with the actuals; NaN is unknown


def learn_pool(sample: Sequence[Inputs], keys: ModelKeys) -> Pool:
    return Pool()


def fit_model(inputs: Inputs, pool: Pool, keys: ModelKeys, levels: Sequence[float], previous: Row | None) -> Fitted:
    series, ahead = inputs.series.rows(slice(-inputs.horizon)), inputs.horizon
    if len(series.values) <= ahead:
        return Fitted({"type": "seasonal", "state": "{}"}, [])
    past = replace(inputs, series=series.without(np.arange(len(series.values)) >= len(series.values) - ahead))
    actual = np.where(series.weights > 0, series.values, np.nan)[-ahead:]
    return Fitted({"type": "seasonal", "state": "{}"}, [(predict(past, None, pool, levels), actual)])


def predict(inputs: Inputs, model: Row | None, pool: Pool, levels: Sequence[float]) -> Prediction:
    """Without a `model` of its own, as for a new customer, the pool's serves."""
    past = inputs.series.values[: -inputs.horizon]
    naive = np.resize(past[-7:], (inputs.horizon, past.shape[1]))
    errors = np.abs(past[7:] - past[:-7]) if len(past) > 7 else np.abs(past)
    widths = {level: np.quantile(errors, level / 100) for level in levels}
    bounds = {level: (naive - width, naive + width) for level, width in widths.items()}
    return Prediction(naive, bounds, naive, float(errors.mean()) or np.nan)

"""Made-up series, as the forecasting core takes them."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from offkilter.forecast import models
from offkilter.series.forecasting.calendar_effects import calendar_days
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import SeriesMatrix
from offkilter.series.model_keys import ModelKeys

LEVELS, KEYS = (80, 95), ModelKeys()
WEEK = np.array([1.2, 1.0, 0.9, 1.0, 1.3, 0.8, 0.6])


def days(last, count):
    return pd.date_range(end=last, periods=count)


def sales(at, seed=0, noise=0.04):
    return 1000 * WEEK[at.weekday] * np.random.default_rng(seed).lognormal(0, noise, len(at))


def inputs(at, values, horizon, *, holidays=None, count_like=True, period="day", **covariates):
    """The last `horizon` of `values` are hidden."""
    values = np.asarray(values, float).reshape(len(at), -1)
    weights = ~np.isnan(values) & (np.arange(len(at)) < len(at) - horizon)[:, None]
    series = SeriesMatrix(np.where(weights, values, 0), weights.astype(float), count_like)
    given = {
        name: each if isinstance(each, Covariate) else Covariate(np.asarray(each, float).reshape(len(at), -1))
        for name, each in covariates.items()
    }
    return Inputs(series, calendar_days(at[0].date(), at[-1].date(), holidays, (), (), period), given, horizon)


def pool_of(sample):
    return models.MetricPool.model_validate_json(models.learn_pool(sample, KEYS).to_json())


def forecast(series, fleet=(), keys=KEYS):
    pool = pool_of([*fleet, series])
    return models.predict(series, models.fit_model(series, pool, keys, LEVELS, None).row, pool, LEVELS)


def error(prediction, actual):
    """The mean absolute error of the horizon, over its mean."""
    actual = np.asarray(actual).reshape(len(actual), -1)[-len(prediction.expected) :]
    return np.abs(prediction.expected - actual).mean() / np.abs(actual).mean()


def on(prediction, at, day):
    return prediction.expected[len(prediction.expected) - 1 - (at[-1].date() - day).days].sum()


def around(at, day: date, offset=0):
    return at.date == day + timedelta(days=offset)

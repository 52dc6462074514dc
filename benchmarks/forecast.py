"""Day-ahead forecast error and CPU time, beside Nixtla's mlforecast (one LightGBM for all) and statsforecast's MSTL.

Needs `mlforecast` and `statsforecast`, which offkilter does not depend on. No model sees the day that it forecasts.
offkilter and mlforecast train once, before the first day; MSTL has nothing to keep, and is fitted for each day.
"""

import argparse
import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean
from mlforecast.target_transforms import LocalStandardScaler
from statsforecast import StatsForecast
from statsforecast.models import MSTL

from benchmarks.orders import LAST_DAY, NOISE_MODELS, ZONE, generate
from benchmarks.replay import Replay, aggregate, pipeline_of

_DAYS = 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=200)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--sample", type=int, default=10, help="customers that MSTL is run on")
    given = parser.parse_args()
    orders, _ = generate(replace(NOISE_MODELS["wandering"], day=0.08), 7, given.customers, given.days, rate=0)
    batch = aggregate(pipeline_of({"orders": "count(*)"}, timezone=ZONE, calendar={"holidays": "US"}), orders)
    del orders
    # By the wall clock, so that a clock change does not put the rivals' lags an hour out.
    history = batch.history.to_pandas().assign(ds=lambda rows: rows["time"].dt.tz_convert(ZONE).dt.tz_localize(None))
    table = history.pivot_table("actual", "ds", "customer")
    table = table.reindex(
        pd.date_range(batch.first_day, LAST_DAY + timedelta(days=1), freq="h", inclusive="left")
    ).fillna(0)
    series = table.rename_axis(index="ds", columns="unique_id").unstack().rename("y").reset_index()
    seconds, keys = {}, ["unique_id", "ds"]

    started = time.process_time()
    scores = Replay(batch).run(LAST_DAY - timedelta(days=_DAYS - 1), LAST_DAY).table("scores")
    seconds["offkilter"] = time.process_time() - started
    found = scores.rename(columns={"customer": "unique_id", "expected": "offkilter"})
    found["ds"] = found["time"].dt.tz_convert(ZONE).dt.tz_localize(None)

    started = time.process_time()
    one_model = MLForecast(
        {"mlforecast": LGBMRegressor(n_estimators=300, num_leaves=63, learning_rate=0.05, n_jobs=1, verbosity=-1)},
        freq="h",
        lags=[24, 48, 168, 336],
        lag_transforms={
            24: [RollingMean(24), RollingMean(168), SeasonalRollingMean(24, 14)],
            168: [SeasonalRollingMean(168, 8, 1)],
        },
        date_features=["hour", "dayofweek"],  # the best of those tried: with the day of the month, it overfits
        target_transforms=[LocalStandardScaler()],
    )
    found = found.merge(one_model.cross_validation(series, n_windows=_DAYS, h=24, refit=False)[[*keys, "mlforecast"]])
    seconds["mlforecast"] = time.process_time() - started

    started, sample = time.process_time(), table.columns[: given.sample]
    mstl = StatsForecast([MSTL([24, 168])], freq="h").cross_validation(
        24, series[series["unique_id"].isin(sample)], n_windows=_DAYS, step_size=24
    )
    seconds["MSTL"] = (time.process_time() - started) * given.customers / len(sample)
    found = found.merge(mstl[[*keys, "MSTL"]], "left")

    print(f"{given.customers} customers x {given.days} days of hours; the last {_DAYS} days, each forecast a day ahead")
    print(
        f"CPU seconds (MSTL's scaled from {len(sample)} customers):",
        {name: round(value) for name, value in seconds.items()},
    )
    for label, rows in (("all customers", found.drop(columns="MSTL")), ("MSTL's sample", found.dropna(subset="MSTL"))):
        errors = rows.filter(list(seconds)).clip(lower=0).sub(rows["actual"], axis=0).groupby(rows["unique_id"])
        table = {
            "mean RMSE": errors.agg(lambda error: np.sqrt(np.mean(error**2))),
            "mean MAE": errors.agg(lambda error: error.abs().mean()),
        }
        print(f"\n{label}\n{pd.DataFrame({name: each.mean() for name, each in table.items()}).round(3).to_string()}")


if __name__ == "__main__":
    main()

"""Forecast accuracy on real data, through `offkilter backtest` with default settings, beside Nixtla's mlforecast.

Needs `mlforecast`, which offkilter does not depend on. Every figure is computed here, from the raw rows.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import ExponentiallyWeightedMean, RollingMean
from mlforecast.target_transforms import Differences, LocalStandardScaler

from benchmarks.commands import backtest_table, offkilter, pipeline_file
from benchmarks.m4 import m4_rows

KEYS, HORIZON = ["customer", "time"], 48
FLAGS = ["Open", "Promo", "SchoolHoliday", "StateHoliday"]


@dataclass(frozen=True)
class Protocol:
    rows: pd.DataFrame  # customer, time, y and covariates, for every bucket from a customer's first. NaN is unknown.
    unit: str  # of a bucket: d or h
    season: int
    origins: pd.DatetimeIndex  # days
    rival: Callable[[], MLForecast]

    @property
    def covariates(self) -> list[str]:
        return list(self.rows.columns.drop([*KEYS, "y"]))


def rossmann(file: Path) -> Protocol:
    """As in autogluon/fev. A day without a row is closed, but for the half year that 180 stores lack altogether."""
    given = pd.read_parquet(file).rename(columns={"Store": "customer", "Sales": "y"})
    given = given.assign(time=pd.to_datetime(given["Date"].astype(str)), Open=1).set_index(KEYS)[["y", *FLAGS]]
    rows = given.reindex(pd.MultiIndex.from_product(given.index.levels)).reset_index()
    rows = rows.fillna(dict.fromkeys(["y", *FLAGS[:-1]], 0) | {"StateHoliday": "0"})
    half_year = rows["time"].between("2014-07-01", "2014-12-31")
    rows.loc[half_year & ~(rows["Open"] * half_year).groupby(rows["customer"]).transform("any"), "y"] = np.nan
    origins = pd.date_range(end=rows["time"].max(), periods=11, freq=f"{HORIZON}D")[:-1]

    def rival() -> MLForecast:
        """The lags, calendar features and objective of fev's own entry."""
        lags = [*range(1, 9), 13, 14, 15, 20, 21, 22, 27, 28, 29, 30, 31, 56, 84, 363, 364, 365]
        model, dates = LGBMRegressor(objective="mae", verbosity=-1), ["dayofweek", "day", "dayofyear"]
        return MLForecast(
            {"mlforecast": model}, "D", lags, date_features=dates, target_transforms=[LocalStandardScaler()]
        )

    return Protocol(rows, "d", 7, origins, rival)


def m4_hourly(folder: Path) -> Protocol:
    last = pd.Timestamp("2021-06-20 23:00")

    def rival() -> MLForecast:
        """The settings that mlforecast's own tests have for this set."""
        sampling = {
            "subsample": 0.9,
            "subsample_freq": 1,
            "colsample_bytree": 0.8,
            "reg_alpha": 0.03,
            "reg_lambda": 0.5,
        }
        model = LGBMRegressor(n_estimators=200, learning_rate=0.05, num_leaves=2500, verbosity=-1, **sampling)
        means = {lag: [ExponentiallyWeightedMean(0.3), RollingMean(168), RollingMean(336)] for lag in (24, 48)}
        return MLForecast({"mlforecast": model}, "h", range(24, 337, 24), means, target_transforms=[Differences([24])])

    return Protocol(m4_rows(folder, last), "h", 24, pd.DatetimeIndex([last.floor("D") - pd.Timedelta(days=2)]), rival)


def written(protocol: Protocol, folder: Path) -> Path:
    known = protocol.rows.dropna(subset="y")
    known = known.assign(time=known["time"].dt.date if protocol.unit == "d" else known["time"].dt.as_unit("us"))
    known[[*KEYS, "y"]].to_parquet(folder / "rows.parquet", index=False)
    keys = {"source": {"path": "rows.parquet", "customer": "customer", "time": "time"}, "metrics": {"y": "sum(y)"}}
    if protocol.covariates:
        known[KEYS + protocol.covariates].to_parquet(folder / "flags.parquet", index=False)
        keys["covariates"] = [{"path": "flags.parquet", "customer": "customer", "time": "time"}]
    return pipeline_file(folder, kind="forecast", horizon=f"{HORIZON}{protocol.unit}", **keys)


def rivals(protocol: Protocol, origin: pd.Timestamp) -> pd.DataFrame:
    """The horizon's rows, with their MASE scale and the other methods' forecasts."""
    rows = protocol.rows.assign(**{name: pd.factorize(protocol.rows[name])[0] for name in protocol.covariates})
    is_past = rows["time"] < origin + pd.Timedelta(days=1)
    past, future = rows[is_past], rows[~is_past].groupby("customer").head(HORIZON)
    scale = past.groupby("customer")["y"].diff(protocol.season).abs().groupby(past["customer"]).mean()
    phase = past.groupby("customer").cumcount() % protocol.season
    filled = past.assign(y=past.groupby(["customer", phase])["y"].ffill())
    naive = filled.groupby("customer")["y"].apply(lambda y: np.resize(y.iloc[-protocol.season :], HORIZON))
    model = protocol.rival().fit(filled, "customer", "time", "y", static_features=[], dropna=protocol.unit == "h")
    found = model.predict(HORIZON, X_df=future.drop(columns="y") if protocol.covariates else None)
    future = future.assign(origin=origin.date(), scale=future["customer"].map(scale))
    return future.assign(naive=np.concatenate(naive[future["customer"].unique()].tolist())).merge(found, on=KEYS)


def report(found: pd.DataFrame) -> None:
    lacking = found["expected"].isna()
    print(
        f"{len(found):,} buckets. {lacking.sum():,} got no forecast, and count as the seasonal naive's and as outside."
    )
    found = found.assign(offkilter=found["expected"].fillna(found["naive"]))
    errors = found[["offkilter", "mlforecast", "naive"]].sub(found["y"], axis=0).abs().div(found["scale"], axis=0)
    mase = errors.groupby([found["origin"], found["customer"]]).mean().groupby("origin").mean()
    print(f"MASE\n{pd.concat([mase, mase.mean().to_frame('mean').T]).round(3).to_string()}")
    for level in (80, 95):
        inside = found["y"].between(found[f"low_{level}"], found[f"high_{level}"])
        print(
            f"{level}% intervals hold {inside.mean():.1%}; of the buckets above 0, {inside[found['y'] > 0].mean():.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Rossmann's sales.parquet, or the folder of M4's hourly files")
    parser.add_argument("--cost", action="store_true", help="only time `offkilter run` from the last origin")
    given = parser.parse_args()
    protocol = m4_hourly(given.data) if given.data.is_dir() else rossmann(given.data)
    first, last = (each.date() for each in protocol.origins[[0, -1]])
    with tempfile.TemporaryDirectory() as folder:
        file = written(protocol, Path(folder))
        if given.cost:
            print(offkilter("run", file, "--date", last))
            return
        cost = offkilter("backtest", file, "--from", first, "--to", last, "--step", f"{HORIZON}d")
        ours = backtest_table(file, "forecasts").drop(columns=["naive", "scale"])
    started = time.perf_counter()
    found = pd.concat(rivals(protocol, origin) for origin in protocol.origins).dropna(subset="y")
    print(f"\noffkilter: {cost}. mlforecast: {time.perf_counter() - started:.0f} s")
    report(found.astype({"customer": str}).merge(ours, "left", [*KEYS, "origin"]))


if __name__ == "__main__":
    main()

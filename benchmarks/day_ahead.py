"""Rossmann's shops as an anomaly pipeline over Christmas 2014, through `offkilter backtest`, beside one plain LightGBM.

Errors and ranges are those of the days on which a shop was open.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from lightgbm import LGBMRegressor

from benchmarks.commands import backtest_table, offkilter, pipeline_file

FIRST, LAST = pd.Timestamp("2014-11-17"), pd.Timestamp("2015-01-18")


def plain_lightgbm(rows: pd.DataFrame) -> pd.DataFrame:
    """One model for all shops, which knows the promotion and last year, and is trained anew each week."""
    sales = rows.pivot(index="time", columns="customer", values="Sales").asfreq("D")
    level = sales.shift(1).rolling(56, min_periods=1).mean().ffill()
    columns = {f"lag {lag}": sales.shift(lag) / level for lag in (1, 2, 7, 14, 28, 364)} | {"level": level}
    table = rows.join(pd.DataFrame({name: each.unstack() for name, each in columns.items()}), on=["customer", "time"])
    table = table.assign(weekday=table["time"].dt.weekday, day=table["time"].dt.day, month=table["time"].dt.month)
    table, names, weeks = table.dropna(subset="level"), [*columns, "Promo", "weekday", "day", "month"], []
    for start in pd.date_range(FIRST, LAST, freq="7D"):
        past, week = table[table["time"] < start], table[table["time"].between(start, start + pd.Timedelta(days=6))]
        model = LGBMRegressor(n_estimators=300, learning_rate=0.05, verbosity=-1)
        model.fit(past[names], past["Sales"] / past["level"])
        weeks.append(week[["customer", "time", "Sales"]].assign(lightgbm=model.predict(week[names]) * week["level"]))
    return pd.concat(weeks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="Rossmann's sales.parquet")
    parser.add_argument("--holidays", default="DE", help="the calendar; empty for none")
    parser.add_argument("--no-covariates", action="store_true")
    given = parser.parse_args()
    rows = pd.read_parquet(given.file, columns=["Store", "Date", "Sales", "Promo"]).query("Store % 28 == 1")
    rows = rows.assign(customer=rows["Store"].astype(str), time=pd.to_datetime(rows["Date"].astype(str)))
    source = {"path": "sales.parquet", "customer": "Store", "time": "Date"}
    keys = {"calendar": {"holidays": given.holidays or None}, "metrics": {"sales": "sum(Sales)"}}
    keys |= {} if given.no_covariates else {"covariates": [source | {"columns": ["Promo"]}]}
    with tempfile.TemporaryDirectory() as folder:
        rows.drop(columns=["customer", "time"]).to_parquet(Path(folder, "sales.parquet"), index=False)
        file = pipeline_file(Path(folder), kind="anomaly", source=source, **keys)
        offkilter("backtest", file, "--from", FIRST.date(), "--to", LAST.date())
        found = plain_lightgbm(rows).merge(backtest_table(file, "scores"), on=["customer", "time"])
    errors, width = (
        found[["expected", "lightgbm"]].sub(found["Sales"], axis=0).abs().mean(),
        found["high"] - found["low"],
    )
    print(f"{len(found):,} open days. MAE: offkilter {errors['expected']:.0f}, plain LightGBM {errors['lightgbm']:.0f}")
    print(f"Range over expected value: median {(width / found['expected']).median():.2f}, ", end="")
    print(f"of their sums {width.sum() / found['expected'].sum():.2f}")
    print(f"The range holds {found['Sales'].between(found['low'], found['high']).mean():.1%}")


if __name__ == "__main__":
    main()

"""Generated orders of business customers, with a few incidents planted on the last day."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from offkilter.buckets import day_start, days_between

ZONE = "America/Chicago"
_PRICES = {"fittings": 40.0, "pipes": 85.0, "pumps": 140.0, "seals": 25.0, "valves": 70.0}
_COUNTRIES = {"US": 0.8, "CA": 0.15, "MX": 0.05}
_PLACES = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Juniper", "Larch", "Maple", "Oak", "Rowan", "Spruce", "Willow")
_TRADES = ("Supply", "Plumbing", "Marine", "Works", "Trading")
# The kind of incident that each of the first customers has on the last day.
PLANTED = ("off_hours", "silence", "amount", "mix")

_PIPELINE = f"""\
name: payments
kind: anomaly
source:
  path: data/payments
  customer: account
  time: paid_at
  timezone: {ZONE}
metrics:
  orders: count(*)
  spend: sum(amount)
dimensions: [product, country]
"""


def account_name(index: int) -> str:
    lap, place = divmod(index, len(_PLACES))
    name = f"{_PLACES[place]} {_TRADES[(lap + place) % len(_TRADES)]}"
    return name if lap < len(_TRADES) else f"{name} {lap // len(_TRADES) + 1}"


def write_sample(
    folder: Path, *, customers: int = 12, days: int = 70, seed: int = 0, last_day: date = date(2025, 6, 17)
) -> Path:
    """Write a Parquet file a day under `folder`/data/payments, and the pipeline file, whose path is returned."""
    orders = sample_orders(customers=customers, days=days, seed=seed, last_day=last_day)
    data = folder / "data" / "payments"
    data.mkdir(parents=True, exist_ok=True)
    for day, rows in orders.groupby(orders["paid_at"].dt.tz_convert(ZONE).dt.normalize()):
        rows.to_parquet(data / f"{day:%Y-%m-%d}.parquet", index=False, coerce_timestamps="us")
    file = folder / "payments.yaml"
    file.write_text(_PIPELINE, encoding="utf-8")
    return file


def sample_orders(*, customers: int, days: int, seed: int, last_day: date) -> pd.DataFrame:
    """The columns are account, paid_at, amount, product and country."""
    dates = days_between(last_day - timedelta(days=days - 1), last_day)
    end = day_start(last_day + timedelta(days=1), ZONE)
    hours = pd.date_range(day_start(dates[0], ZONE), end, freq="h", inclusive="left").tz_convert(ZONE)
    accounts = [_orders_of(index, hours, np.random.default_rng([seed, index])) for index in range(customers)]
    return pd.concat(accounts).sort_values(["paid_at", "account"], kind="stable", ignore_index=True)


def _orders_of(index: int, hours: pd.DatetimeIndex, random: np.random.Generator) -> pd.DataFrame:
    planted = PLANTED[index] if index < len(PLANTED) else None
    clock, day = hours.hour.to_numpy(), pd.factorize(hours.date)[0]
    last = day == day[-1]
    shape = 0.02 + np.exp(-0.5 * ((clock - random.uniform(11.5, 14)) / random.uniform(2.8, 3.6)) ** 2)
    # Customers with an incident trade at weekends too, so that it shows whichever day is the last.
    volume, weekend = (220, 0.7) if planted else (random.lognormal(np.log(150), 0.5), random.uniform(0.1, 0.6))
    rate = volume * shape / (24 * shape.mean()) * np.where(hours.weekday >= 5, weekend, 1)
    rate *= random.lognormal(0, 0.07, day[-1] + 1)[day] * random.gamma(40, 1 / 40, len(hours))
    if planted == "silence":
        rate[last & (clock >= 9) & (clock < 16)] = 0
    extra = np.where(last & (clock >= 1) & (clock < 4) & (planted == "off_hours"), 45, 0)
    usual = np.repeat(np.arange(len(hours)), random.poisson(rate))
    hour = np.concatenate([usual, np.repeat(np.arange(len(hours)), random.poisson(extra))])

    product = random.choice(list(_PRICES), len(hour), p=random.dirichlet(np.full(len(_PRICES), 8)))
    product[len(usual) :] = "valves"
    country = random.choice(list(_COUNTRIES), len(hour), p=list(_COUNTRIES.values()))
    if planted == "mix":
        country[last[hour] & (random.random(len(hour)) < 0.35)] = "BR"
    amount = pd.Series(product).map(_PRICES).to_numpy(float) * random.lognormal(0, 0.5, len(hour))
    if planted == "amount":
        amount[last[hour] & (product == "pumps")] *= 12
    paid_at = hours[hour].tz_convert("UTC") + pd.to_timedelta(random.integers(0, 3600, len(hour)), unit="s")
    columns = {"paid_at": paid_at, "amount": amount.round(2), "product": product, "country": country}
    return pd.DataFrame({"account": account_name(index)} | columns)

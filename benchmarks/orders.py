"""Generated orders of business customers, under several noise models, with incidents planted all through history."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

from offkilter.buckets import day_start
from offkilter.config.ready import public_holidays

ZONE = "America/Chicago"
LAST_DAY = date(2025, 3, 23)  # the last four weeks hold a month's end and a clock change
KINDS = ("burst", "silence", "night", "amount", "mix", "new value", "lift", "dip", "drift")
_PRODUCTS = np.array(["valves", "pumps", "pipes", "seals", "fittings", "gauges", "filters", "hoses"])
_COUNTRIES = np.array(["US", "CA", "MX", "GB", "BR"])  # the last is never ordinary
_INCIDENT_RATE = 1 / 56  # a customer-day
_DRIFT_DAYS = 8


@dataclass(frozen=True)
class NoiseModel:
    hour: float = 0.2  # deviation of an hour's rate, as a share of it
    day: float = 0.08  # and of a day's
    heavy: bool = False  # Student's t with 4 degrees of freedom, rather than normal, under the exponential
    memory: float = 0.0  # correlation of one day's factor with the next
    cluster: float = 1.0  # mean orders placed together
    amounts: float = 0.7  # deviation of an amount's logarithm
    pareto: bool = False  # amounts have a power tail on top
    concentration: float = 300  # Dirichlet concentration of a day's product shares
    calendar: bool = False  # month ends, holidays and growth


NOISE_MODELS = {
    "plain": NoiseModel(),
    "heavy tails": NoiseModel(heavy=True, hour=0.22, day=0.09, amounts=0.8, pareto=True),
    "clustered": NoiseModel(cluster=2.5, hour=0.15, concentration=120),
    "wandering": NoiseModel(memory=0.8, day=0.13, amounts=1.0, calendar=True),
}


def generate(
    noise: NoiseModel, seed: int, customers: int, days: int, rate: float = _INCIDENT_RATE
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Orders, and the planted incidents with a row for each of their days."""
    first, end = (day_start(LAST_DAY + timedelta(days=offset), ZONE) for offset in (1 - days, 1))
    hours = pd.date_range(first, end, freq="h", inclusive="left").tz_convert(ZONE)
    made = [_Account(f"c{n:04}", noise, hours, np.random.default_rng([seed, n]), rate) for n in range(customers)]
    planted = pd.DataFrame(
        [row for each in made for row in each.planted], columns=["customer", "day", "first", "kind", "cause"]
    )
    return pd.concat([each.orders() for each in made], ignore_index=True), planted


class _Account:
    def __init__(
        self, name: str, noise: NoiseModel, hours: pd.DatetimeIndex, random: np.random.Generator, rate: float
    ) -> None:
        self.name, self.noise, self.hours, self.random = name, noise, hours, random
        self.clock, (self.day, self.dates) = hours.hour.to_numpy(), pd.factorize(hours.date)
        self.mean = self._mean()
        self.rate = self.mean * self._day_factors()[self.day] * self._factors(noise.hour, len(hours))
        self.shares = random.dirichlet(np.full(len(_PRODUCTS), 2.5))
        self.extra = np.zeros((len(hours), len(_PRODUCTS)))
        self.edits: list[tuple[str, np.ndarray, int, float]] = []
        self.planted: list[tuple] = []
        totals, free = np.bincount(self.day, self.mean), 10
        # Only days with trade can show a silence or a dip, so all incidents start on such days.
        busy = totals > 0.6 * np.quantile(totals, 0.75)
        for day in np.flatnonzero(busy & (random.random(len(totals)) < rate / busy.mean())):
            if day >= free:
                free = day + 3 + self._plant(str(random.choice(KINDS)), day, totals[day])

    def _mean(self) -> np.ndarray:
        random, hours = self.random, self.hours
        peaks = ((random.uniform(9, 11), 1), (random.uniform(14, 16), random.uniform(0.6, 1.2)))
        width = random.uniform(1.6, 2.8)
        shape = random.uniform(0.003, 0.06) + sum(
            top * np.exp(-0.5 * ((self.clock - at) / width) ** 2) for at, top in peaks
        )
        week = np.append(random.uniform(0.85, 1.15, 5), random.uniform(0.03, 0.5) * np.array([1, 0.6]))
        mean = np.clip(random.lognormal(np.log(200), 0.7), 40, 1500) * shape / (24 * shape.mean()) * week[hours.weekday]
        if self.noise.calendar:
            holiday = np.array([day in public_holidays("US", day.year) for day in self.dates])[self.day]
            month_end = np.where(hours.days_in_month - hours.day < 2, random.choice([1, 1.4, 1.9]), 1)
            mean = mean * np.where(holiday, 0.15, 1) * month_end * np.exp(random.normal(0, 0.0015) * self.day)
        return mean

    def _factors(self, deviation: float, count: int) -> np.ndarray:
        draws = self.random.standard_t(4, count) / np.sqrt(2) if self.noise.heavy else self.random.normal(size=count)
        return np.exp(deviation * draws - deviation**2 / 2)

    def _day_factors(self) -> np.ndarray:
        logs = np.log(self._factors(self.noise.day * self.random.uniform(0.6, 1.4), len(self.dates)))
        for day in range(1, len(logs)):
            logs[day] = self.noise.memory * logs[day - 1] + np.sqrt(1 - self.noise.memory**2) * logs[day]
        return np.exp(logs)

    def _plant(self, kind: str, day: int, total: float) -> int:
        """Gives the number of days that it lasts."""
        random, today, days = self.random, self.day == day, 1
        product = int(random.choice(np.argsort(-self.shares)[:5]))
        cause = f"product={_PRODUCTS[product]}" if kind in {"burst", "night", "amount", "mix"} else None

        def hours(first: int, length: int) -> np.ndarray:
            return today & (self.clock >= first) & (self.clock < first + length)

        if kind == "burst":
            during = hours(random.integers(8, 16), random.integers(1, 4))
            self.extra[during, product] = np.maximum(self.mean[during], total / 16) * random.uniform(3, 7)
        elif kind == "night":
            during = hours(random.integers(0, 3), random.integers(2, 4))
            self.extra[during, product] = total * random.uniform(0.2, 0.5) / during.sum()
        elif kind == "silence":
            self.rate[hours(random.integers(8, 12), random.integers(4, 9))] = 0
        elif kind in {"lift", "dip"}:
            self.rate[today] *= random.uniform(1.8, 2.6) ** (1 if kind == "lift" else -1.3)
        elif kind == "drift":
            days, age = _DRIFT_DAYS, self.day - day
            ramp = random.uniform(1.7, 2.2) ** (random.choice([-1, 1]) * np.clip((age + 1) / days, 0, 1))
            self.rate *= np.where(age < days, ramp, 1)
        elif kind == "amount":
            self.edits.append((kind, today, product, random.uniform(8, 20)))
        elif kind == "mix":
            self.edits.append((kind, today, product, random.uniform(0.35, 0.6)))
        else:
            self.edits.append((kind, today, product, random.uniform(0.12, 0.3)))
            cause = f"country={_COUNTRIES[-1]}"
        self.planted += [(self.name, each, self.dates[day], kind, cause) for each in self.dates[day : day + days]]
        return days

    def orders(self) -> pd.DataFrame:
        random, noise = self.random, self.noise
        shares = random.dirichlet(self.shares * noise.concentration, len(self.dates))[self.day]
        baskets = random.poisson((self.rate[:, None] * shares + self.extra) / noise.cluster)
        hour, product = np.divmod(np.repeat(np.arange(baskets.size), baskets.ravel()), len(_PRODUCTS))
        country = random.choice(len(_COUNTRIES) - 1, len(hour), p=random.dirichlet([12, 3, 1.5, 1]))
        markup = np.ones(len(hour))
        for kind, today, chosen, size in self.edits:
            if kind == "amount":
                markup[today[hour] & (product == chosen)] = size
            else:
                moved = today[hour] & (random.random(len(hour)) < size)
                (product if kind == "mix" else country)[moved] = chosen if kind == "mix" else len(_COUNTRIES) - 1
        line = np.repeat(np.arange(len(hour)), random.geometric(1 / noise.cluster, len(hour)))
        amount = (random.lognormal(4, 0.5, len(_PRODUCTS))[product] * markup)[line] * random.lognormal(
            0, noise.amounts, len(line)
        )
        if noise.pareto:
            amount *= 1 + random.pareto(2.2, len(line))
        seconds = pd.to_timedelta(random.integers(0, 3600, len(hour))[line], unit="s")
        return pd.DataFrame(
            {
                "customer": self.name,
                "time": self.hours[hour[line]] + seconds,
                "amount": amount.round(2),
                "product": pd.Categorical.from_codes(product[line], _PRODUCTS),
                "country": pd.Categorical.from_codes(country[line], _COUNTRIES),
            }
        )

"""Writes made-up daily sales and a plan of promotions into data/ beside this file. The last shop has just opened."""

from pathlib import Path

import holidays
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

LAST_DAY = np.datetime64("2025-11-16")  # Thanksgiving is 11 days later
PLANNED_DAYS = 42  # promotions are known this far ahead
NEW_SHOP_DAYS = 12
PROMOTION = 1.3
BY_WEEKDAY = np.array([0.85, 0.85, 0.9, 0.95, 1.15, 1.35, 0.95])
BY_HOLIDAY = {"Thanksgiving": 0.3, "Christmas Day": 0.1, "Independence Day": 0.6, "Labor Day": 1.25}


def demand(shops: int, days: int, seed: int = 0) -> pa.Table:
    """Each shop's units and promotions, through the last day that is planned."""
    random = np.random.default_rng(seed)
    dates = LAST_DAY + np.arange(1 - days, PLANNED_DAYS + 1)
    calendar, number = holidays.country_holidays("US", observed=False), dates.astype(int)
    names = [calendar.get(day, "") for day in dates.tolist()]
    holiday = [next((share for name, share in BY_HOLIDAY.items() if name in each), 1) for each in names]
    week, weekday = np.divmod(number - 4, 7)  # 5 January 1970 was a Monday
    usual = BY_WEEKDAY[weekday] * holiday * (1 + 0.15 * np.cos(2 * np.pi * (number + 20) / 365.25))
    promoted = (random.random((shops, np.ptp(week) + 1)) < 0.25)[:, week - week[0]] & (weekday < 5)
    growth = np.exp(random.normal(0.03, 0.05, (shops, 1)) * np.arange(len(dates)) / 365)
    mean = random.lognormal(5.5, 0.5, (shops, 1)) * usual * growth * np.where(promoted, PROMOTION, 1)
    shop, day = np.indices(mean.shape)
    is_open = (shop < shops - 1) | (day >= days - NEW_SHOP_DAYS)
    return pa.table(
        {
            "shop": [f"S{each + 1:02d}" for each in shop[is_open]],
            "date": dates[day[is_open]],
            "units": random.poisson(mean * random.lognormal(0, 0.06, mean.shape))[is_open],
            "promotion": promoted[is_open].astype(int),
        }
    )


def write(folder: Path, shops: int = 30, days: int = 800) -> None:
    rows = demand(shops, days)
    (folder / "sales").mkdir(parents=True, exist_ok=True)
    sales = rows.filter(pc.field("date") <= LAST_DAY.item()).drop_columns("promotion")
    pyarrow.csv.write_csv(sales, folder / "sales" / "sales.csv")
    pyarrow.csv.write_csv(rows.drop_columns("units"), folder / "promotions.csv")


if __name__ == "__main__":
    write(Path(__file__).parent / "data")

"""Writes made-up water readings, and the type of some of their meters, into data/ beside this file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

START = np.datetime64("2025-06-02T00:00", "us")  # a Monday, on the wall clock
ZONE, UTC_OFFSET = "Europe/Rome", np.timedelta64(2, "h")
PER_DAY = 96


def readings(first_meter: int, meters: int, days: int) -> tuple[pa.Table, pa.Table]:
    """Litres in each quarter of an hour, a meter after another, and each meter's type."""
    random = np.random.default_rng(first_meter)
    slots = np.arange(days * PER_DAY)
    hour, is_weekday = slots % PER_DAY / 4, slots // PER_DAY % 7 < 5
    at_home = 0.05 + 0.5 * np.exp(-((hour - 7) ** 2) / 2) + 0.45 * np.exp(-((hour - 20) ** 2) / 5)
    at_work = 0.03 + 0.6 * ((hour >= 8) & (hour < 18) & is_weekday)
    is_business = random.random(meters) < 0.2
    # People work from home, and some businesses open late, so the two types overlap.
    working = np.where(is_business, random.beta(4, 2, meters), random.beta(2, 5, meters))[:, None]
    in_use = random.random((meters, len(slots))) < working * at_work + (1 - working) * at_home
    size = random.lognormal(2 + 0.5 * is_business, 0.5)[:, None]
    flow = np.round(in_use * size * random.exponential(1, in_use.shape), 1)
    names = pa.array([f"M{number:07d}" for number in range(first_meter, first_meter + meters)])
    times = START - UTC_OFFSET + slots * np.timedelta64(15, "m")
    table = {
        "meter": names.take(np.repeat(np.arange(meters), len(slots))),
        "read_at": pa.array(np.tile(times, meters), pa.timestamp("us", "UTC")),
        "flow": flow.ravel(),
    }
    return pa.table(table), pa.table({"meter": names, "type": np.where(is_business, "business", "residential")})


def write(folder: Path, meters: int = 1000, days: int = 14) -> None:
    rows, types = readings(0, meters, days)
    (folder / "readings").mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, folder / "readings" / "june.parquet")
    pyarrow.csv.write_csv(types.slice(0, meters * 6 // 10), folder / "known_types.csv")


if __name__ == "__main__":
    write(Path(__file__).parent / "data")

"""Writes made-up advertising clicks, a few of them fraudulent, into data/ beside this file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DEVICES = np.array(["phone", "tablet", "desktop", "emulator"])


def clicks(rows: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(0, 7 * 86_400, rows))
    publisher, device = random.zipf(1.5, rows) % 40, random.choice(4, rows, p=[0.6, 0.15, 0.22, 0.03])
    on_page, recent = random.lognormal(2, 1, rows), random.geometric(0.3, rows)
    at_night = seconds % 86_400 < 5 * 3600
    odds = -4.5 + 2 * (publisher % 7 == 3) + 3 * (device == 3) + 2 * (on_page < 2) + 0.25 * recent * (1 + at_night)
    is_fraud = random.logistic(size=rows) < odds
    clicked_at = np.datetime64("2025-06-02T00:00", "us") + seconds * np.timedelta64(1, "s")
    return pa.table(
        {
            "click_id": np.arange(rows) + seed * rows,
            "clicked_at": pa.array(clicked_at, pa.timestamp("us", "UTC")),
            "publisher": publisher,
            "device": DEVICES[device],
            "seconds_on_page": pa.array(on_page.round(1), mask=random.random(rows) < 0.1),
            "recent_clicks": recent,
            "refunded_at": pa.array(clicked_at + np.timedelta64(3, "D"), pa.timestamp("us", "UTC"), mask=~is_fraud),
            "is_fraud": is_fraud,
        }
    )


def write(folder: Path, rows: int = 100_000) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(clicks(rows), folder / "clicks.parquet")


if __name__ == "__main__":
    write(Path(__file__).parent / "data")

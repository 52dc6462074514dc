"""Writes made-up invoices into data/ beside this file. Each account pays late for reasons of its own."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

DEPARTMENTS = np.array(["sales", "plant", "office"])


def invoices(accounts: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    account = np.repeat(np.arange(accounts), np.where(np.arange(accounts) % 5 == 4, 30, 600))
    rows = len(account)
    day, amount, department = random.integers(0, 365, rows), random.lognormal(6, 1, rows), random.integers(0, 3, rows)
    needs_approval = amount > random.lognormal(6.3, 0.8, accounts)[account]
    is_slow = department == random.integers(0, 3, accounts)[account]
    is_late = random.logistic(size=rows) < -3 + 3 * needs_approval + 2.5 * is_slow
    return pa.table(
        {
            "invoice": [f"INV-{number:06d}" for number in range(rows)],
            "account": [f"A{number:03d}" for number in account],
            "issued": np.datetime64("2024-07-01") + day,
            "amount": amount.round(2),
            "department": DEPARTMENTS[department],
            "paid_late": pa.array(is_late, mask=day >= 335),  # the last month's are still open
        }
    )


def write(folder: Path, accounts: int = 50) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(invoices(accounts), folder / "invoices.csv")


if __name__ == "__main__":
    write(Path(__file__).parent / "data")

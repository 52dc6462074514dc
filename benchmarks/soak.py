"""Daily runs with late files, expiry and kill -9, each a process of its own: python -m benchmarks.soak [--days 60]

Checks that every day ends up published exactly once and equal to what was delivered, and shows whether time and
the number of files stay flat.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import offkilter
from offkilter import files
from offkilter.config import load_pipeline
from offkilter.sample import ZONE, sample_orders, write_sample
from offkilter.store import Store

LAST_DAY = date(2025, 6, 17)


def run(file, kill_after=None):
    """Seconds taken, or None if it was killed. Without a date, it catches up as a scheduled run does."""
    command = [sys.executable, "-m", "offkilter", "run", str(file)]
    started = time.monotonic()
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        _, said = process.communicate(timeout=kill_after)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        return None
    if process.returncode:
        sys.exit(said)
    return time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--customers", type=int, default=20)
    parser.add_argument("--history", type=int, default=180)
    parser.add_argument("--expiry", type=int, default=30, help="days after which a source file is deleted")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, days = random.Random(options.seed), [LAST_DAY - timedelta(back) for back in reversed(range(options.days))]
    with tempfile.TemporaryDirectory() as folder:
        file = write_sample(Path(folder), customers=1, days=1)
        data, store = Path(load_pipeline(file).source.path), Store.of(load_pipeline(file))
        for sample in data.iterdir():
            sample.unlink()
        size = {"customers": options.customers, "days": options.history + options.days}
        orders = sample_orders(**size, seed=options.seed, last_day=LAST_DAY)
        local = orders["paid_at"].dt.tz_convert(ZONE).dt.date
        orders[local < days[0]].to_parquet(data / "history.parquet", coerce_timestamps="us")

        late, seconds, counts, kills, late_files = {}, [], [], 0, 0
        written = {}
        for day in days:
            rows = orders[local == day]
            if day < days[-4] and chance.random() < 0.25:
                held = rows.sample(frac=0.1, random_state=late_files)
                late[data / f"{day}-late.parquet"] = (day + timedelta(chance.randint(1, 3)), held)
                rows, late_files = rows.drop(held.index), late_files + 1
            rows.to_parquet(data / f"{day}.parquet", coerce_timestamps="us")
            for path, (arrives, held) in late.items():
                if arrives == day:
                    held.to_parquet(path, coerce_timestamps="us")
            for path in list(data.iterdir()):
                if (day - written.setdefault(path, day)).days >= options.expiry:
                    path.unlink()
            # Kills fall in the second half of a run, where it writes. The next day's run has to make up for them.
            doomed = seconds and day < days[-1] and chance.random() < 0.3
            taken = run(file, median(seconds) * chance.uniform(0.5, 1.0) if doomed else None)
            kills += taken is None
            seconds += [] if taken is None else [taken]
            counts.append(sum(1 for _ in files.walk(store.root)))
            print(day, "killed" if taken is None else f"{taken:.1f} s", f"{counts[-1]} files", file=sys.stderr)

        customers = offkilter.read(file, "customers").to_pandas()
        once = dict.fromkeys(days, options.customers)
        assert customers.groupby("day").size().to_dict() == once and not customers.duplicated(["customer", "day"]).any()
        for table, expected in (("history", local), ("scores", local[local >= days[0]])):
            counted = offkilter.read(file, table).to_pandas().query("metric == 'orders'")
            by_day = counted.groupby(counted["time"].dt.tz_convert(ZONE).dt.date)["actual"].sum()
            assert by_day.to_dict() == expected.value_counts().to_dict(), table
        third, tables = len(seconds) // 3, len(store.latest().paths())
        expired = sum(not path.exists() for path in written)
        mishaps = f"{kills} runs killed, {late_files} late files, {expired} expired"
        print(f"{len(days)} days, {mishaps}: every day is published exactly once.")
        early, recent = median(seconds[:third]), median(seconds[-third:])
        print(f"Median run: {early:.1f} s in the first third, {recent:.1f} s in the last.")
        print(f"Files in the store: {counts[len(days) // 2]} half way, {counts[-1]} at the end, {tables} of them live.")


if __name__ == "__main__":
    main()

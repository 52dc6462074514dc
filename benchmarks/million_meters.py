"""From readings to predictions for a tenth of the meters and for all, each in a fresh process and a fresh JVM.

python -m benchmarks.million_meters [--meters 1000000]
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.supervised_runs import METERS, THREE_FEATURES, plan_for, session, timed_run, write_meters
from offkilter.run.report import run_report


def run(folder: Path) -> None:
    spark = session(folder)
    plan = plan_for(folder, source=METERS, features=THREE_FEATURES, label={"column": "type", "path": "types.parquet"})
    stages = timed_run(plan, spark)
    print("  " + ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in stages.items()))
    print(*(f"  {each}" for each in run_report(plan).summary if each.startswith(("On ", "Scored", "Chose"))), sep="\n")
    spark.stop()


def memory_now(driver: psutil.Process) -> Counter[str]:
    """Proportional set sizes, so that the pages that Python's workers share count once."""
    used: Counter[str] = Counter()
    with suppress(psutil.Error):
        for process in (driver, *driver.children(recursive=True)):
            name = "driver's Python" if process == driver else "JVM" if process.name() == "java" else "tasks' Python"
            used[name] += process.memory_full_info().pss
    return used + Counter({"in all": used.total()})


def measure(meters: int) -> float:
    print(f"{meters:,} meters x 96 readings, all labelled", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_meters(Path(scratch), meters, days=1)
        process = multiprocessing.get_context("spawn").Process(target=run, args=(Path(scratch),))
        started, peak = time.perf_counter(), Counter[str]()
        process.start()
        while process.is_alive():
            peak |= memory_now(psutil.Process(process.pid))
            process.join(0.5)
        seconds = time.perf_counter() - started
    if process.exitcode:
        raise SystemExit("The run failed.")
    print(
        f"  {seconds:.1f} s with start-up. Peak memory: "
        + ", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in peak.items())
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=1_000_000)
    meters = parser.parse_args().meters
    tenth, whole = measure(meters // 10), measure(meters)
    print(f"Ten times the meters took {whole / tenth:.1f} times as long.")


if __name__ == "__main__":
    main()

"""Running offkilter's own commands, each in a new process, with its time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import yaml


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the peak of the resident memory of the command, its JVM and its workers, added up


def pipeline_file(folder: Path, **keys: object) -> Path:
    file = folder / "pipeline.yaml"
    file.write_text(yaml.safe_dump({"name": "benchmark"} | keys))
    return file


def offkilter(*arguments: object) -> Cost:
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "offkilter", *map(str, arguments)])
    while process.poll() is None:
        with suppress(psutil.Error):
            command = psutil.Process(process.pid)
            peak = max(peak, sum(each.memory_info().rss for each in (command, *command.children(recursive=True))))
        time.sleep(0.5)
    if process.returncode:
        raise SystemExit(process.returncode)
    return Cost(time.perf_counter() - started, peak / 1e9)


def backtest_table(file: Path, name: str) -> pd.DataFrame:
    """With `time` as a plain UTC time."""
    offkilter("export", file, name, "--backtest", "--out", out := file.with_name(f"{name}.parquet"))
    table = pd.read_parquet(out)
    return table.assign(time=table["time"].dt.tz_localize(None).dt.as_unit("ns")) if "time" in table else table

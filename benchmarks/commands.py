"""Running offkilter's own commands, each in a new process, with its time and memory."""

import subprocess
import sys
import tempfile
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
    driver_gigabytes: float  # without executors and Python's workers. In local mode, its JVM is the executor too.


def pipeline_file(folder: Path, **keys: object) -> Path:
    file = folder / "pipeline.yaml"
    file.write_text(yaml.safe_dump({"name": "benchmark"} | keys))
    return file


def offkilter(*arguments: object, quiet: bool = False, python: str | Path = sys.executable) -> Cost:
    """Another `python` may have another version. If `quiet`, the command's output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as said:
        started, peak, driver, sink = time.perf_counter(), 0, 0, said if quiet else None
        process = subprocess.Popen([python, "-P", "-m", "offkilter", *map(str, arguments)], stdout=sink, stderr=sink)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                command = psutil.Process(process.pid)
                memory = {each: each.memory_info().rss for each in (command, *command.children(recursive=True))}
                peak = max(peak, sum(memory.values()))
                alive = {each: size for each, size in memory.items() if size}  # a zombie has no command line
                driver = max(driver, sum(size for each, size in alive.items() if not _runs_tasks(each)))
                process.wait(0.5)
        if process.returncode:
            said.seek(0)
            raise SystemExit(said.read() or process.returncode)
    return Cost(time.perf_counter() - started, peak / 1e9, driver / 1e9)


def _runs_tasks(process: psutil.Process) -> bool:
    return any(word.endswith(("CoarseGrainedExecutorBackend", "pyspark.worker")) for word in process.cmdline())


def backtest_table(file: Path, name: str) -> pd.DataFrame:
    """With `time` as a plain UTC time."""
    offkilter("export", file, name, "--backtest", "--out", out := file.with_name(f"{name}.parquet"))
    table = pd.read_parquet(out)
    return table.assign(time=table["time"].dt.tz_localize(None).dt.as_unit("ns")) if "time" in table else table

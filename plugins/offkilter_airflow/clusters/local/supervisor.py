"""The job supervisor: runs one spark-submit in the background, and writes its heartbeat and its log to the store.

python -m offkilter_airflow.clusters.local.supervisor JOB_URI COMMAND...
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import IO

import psutil

from offkilter import files
from offkilter.store.manifest import Record

HEARTBEAT_SECONDS = 10
OWNER = "OFFKILTER_OWNER_PID"  # a command that started Airflow, and whose end is the job's end too
_LOG_BYTES = 2**20


class Heartbeat(Record):
    beat: float  # seconds since the epoch
    code: int | None  # spark-submit's, once it has ended


def _heartbeat(code: int | None) -> bytes:
    return Heartbeat(beat=time.time(), code=code).model_dump_json().encode()


def _publish(job: str, log: IO[bytes], code: int | None) -> None:
    size = os.fstat(log.fileno()).st_size
    files.write(f"{job}.log", os.pread(log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES)))
    files.write(f"{job}.json", _heartbeat(code))


def _should_stop(job: str) -> bool:
    return bool(files.stat(f"{job}.stop")) or not psutil.pid_exists(int(os.environ.get(OWNER, os.getpid())))


def supervise(job: str, command: list[str]) -> None:
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory(prefix="offkilter-") as folder:
        # Spark's scratch files go in the folder too, so that a killed job leaves none.
        scratch = {"SPARK_LOCAL_DIRS": folder, **os.environ}
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=scratch, start_new_session=True)
        beat = time.monotonic()
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            with suppress(Exception):  # the store may be out of reach for a moment
                if _should_stop(job):
                    break
                if time.monotonic() - beat > HEARTBEAT_SECONDS:
                    _publish(job, log, None)
                    beat = time.monotonic()
        # The driver's Python can outlive its JVM.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        _publish(job, log, process.wait())


def main(job: str, *command: str) -> None:
    if not files.create(f"{job}.json", _heartbeat(None)):
        return
    files.use_s3_client(None)  # a connection must not be shared across the fork
    if os.fork() == 0:
        supervise(job, list(command))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Spark sessions with the settings that the stages rely on."""

import os
import signal
import sys
from pathlib import Path

from pyspark.sql import SparkSession

from offkilter.config.cluster import client_settings
from offkilter.java import require_java
from offkilter_spark.failures import plain_errors

# The same on Spark 3.5 and 4: bad values are errors rather than nulls, and instants never pass through a local zone.
SQL_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # With any other limit, Spark 4 measures a batch after each row, which takes longer than writing the row.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
}


def configure(spark: SparkSession, timezone: str) -> None:
    """In the user's SQL, `hour(t)` and zone-less times mean the source's zone."""
    for key, value in SQL_SETTINGS.items():
        spark.conf.set(key, value)
    spark.conf.set("spark.sql.session.timeZone", timezone)


def local_session(master: str, settings: dict[str, str], log: Path) -> SparkSession:
    """Start Spark from this process. The JVM and its workers write to `log`."""
    require_java()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.Builder().master(master).appName("offkilter")
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = builder.config(map={**SQL_SETTINGS, **client_settings(master), **settings})
    log.parent.mkdir(parents=True, exist_ok=True)
    # The JVM inherits these descriptors when it starts, and keeps them after ours are restored.
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with log.open("ab") as sink:
            for descriptor in saved:
                os.dup2(sink.fileno(), descriptor)
        with plain_errors():
            return builder.getOrCreate()
    finally:
        # PySpark's own handler talks to the JVM in the middle of another call, so that Ctrl-C looks like a crash.
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)

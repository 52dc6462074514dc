"""The one spark-submit entry point: `job.py PLAN STAGE`."""

import logging
import re
import sys
from functools import partial
from importlib import import_module

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Attempt, finished_stages, record_failure, try_stage
from offkilter.run.plan import SPARK_STAGES, Plan, load_plan
from offkilter.store.manifest import Output
from offkilter_spark.session import configure

log = logging.getLogger("offkilter.job")

JVM_GONE = "The Spark driver's JVM is gone. It was killed, or it ran out of memory."
# How a task's OffkilterError, and a value that the user's SQL can not handle, read once Spark has wrapped them.
_USER_ERROR = re.compile(r"^offkilter\.errors\.\w+: (.+)$", re.MULTILINE)
_BAD_VALUE = re.compile(
    r"\[(?:CAST_\w+|DIVIDE_BY_ZERO|ARITHMETIC_OVERFLOW|CANNOT_PARSE_\w+|INVALID_ARRAY_INDEX\w*|USER_RAISED_\w+)\] (.+)"
)


def run_stage(plan: Plan, stage: str, spark: SparkSession) -> Output:
    """Run a stage, after any earlier one whose results are missing or belong to another plan."""
    configure(spark, plan.pipeline.source.timezone)
    for earlier in SPARK_STAGES[len(finished_stages(plan)) : SPARK_STAGES.index(stage)]:
        try_stage(plan, earlier, partial(_work, earlier, spark))
    return try_stage(plan, stage, partial(_work, stage, spark))


def _work(stage: str, spark: SparkSession, attempt: Attempt) -> Output:
    package = "offkilter_spark.supervised" if attempt.plan.pipeline.kind == "supervised" else "offkilter_spark"
    log.info("Starting %s.", stage)
    try:
        output = import_module(f"{package}.{stage}").run(attempt, spark)
    except (PySparkException, Py4JError, ConnectionError) as error:
        if cause := _plain_cause(error, spark):
            raise cause from error
        raise
    for sentence in (*output.summary, *output.notices):
        log.info(sentence)
    return output


def _plain_cause(error: Exception, spark: SparkSession) -> Exception | None:
    """What went wrong, where Spark's own error hides it."""
    # The driver's Python can outlive its JVM, and py4j then speaks only of a refused connection.
    if not _jvm_answers(spark):
        return ConnectionError(JVM_GONE)
    if found := _USER_ERROR.search(str(error)):
        return OffkilterError(found[1])
    if found := _BAD_VALUE.search(str(error)):
        cause = re.split(r" If necessary set| SQLSTATE", found[1])[0]
        return OffkilterError(f"The pipeline file's SQL failed on a value in the data: {cause}")
    return None


def _jvm_answers(spark: SparkSession) -> bool:
    try:
        return bool(spark.version)
    except (Py4JError, ConnectionError):
        return False


def main(argv: list[str]) -> None:
    uri, stage = argv
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("offkilter").setLevel(logging.INFO)
    plan = load_plan(uri)
    try:
        spark = SparkSession.Builder().appName(f"offkilter {plan.pipeline.name} {stage}").getOrCreate()
    except Exception as error:
        record_failure(plan, error)
        raise
    run_stage(plan, stage, spark)
    # Not in a `finally`: YARN takes a job that stopped its session for one that succeeded.
    spark.stop()


if __name__ == "__main__":
    main(sys.argv[1:])

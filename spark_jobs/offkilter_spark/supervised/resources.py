"""What one node of the cluster has to offer to a single training task."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pyspark.sql import SparkSession

from offkilter_spark.fanout import task_slots

_MIN_OVERHEAD = 384 << 20
_DEFAULT_OVERHEAD_FACTOR = 0.1


def runs_in_one_process(spark: SparkSession) -> bool:
    return re.fullmatch(r"local(\[.*\])?", spark.sparkContext.master or "") is not None


def barrier_slots(spark: SparkSession) -> int:
    """How many tasks can start at this instant. XGBoost would wait for ever for one worker more."""
    context = spark.sparkContext._jsc.sc()  # private: PySpark has no public count, and users may set defaultParallelism
    return max(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()), 1)


def node_cores(spark: SparkSession) -> int:
    """While one task trains, the other cores of its executor are idle. The node may have more, which are not ours."""
    if runs_in_one_process(spark):
        return task_slots(spark)
    return int(spark.sparkContext.getConf().get("spark.executor.cores") or 1)


def node_memory(spark: SparkSession) -> int:
    """The bytes that a Python task may use."""
    conf = spark.sparkContext.getConf()
    if limit := conf.get("spark.executor.pyspark.memory"):
        return _bytes(limit)
    if not str(spark.sparkContext.master).startswith(("yarn", "k8s")):
        # Nothing caps Python here. The other half is for the JVM and the rest of the machine.
        return spark.sparkContext.parallelize([0], 1).map(lambda _: _machine_memory()).collect()[0] // 2
    if overhead := conf.get("spark.executor.memoryOverhead"):
        return _bytes(overhead)
    factor = float(conf.get("spark.executor.memoryOverheadFactor") or _DEFAULT_OVERHEAD_FACTOR)
    return max(int(_bytes(conf.get("spark.executor.memory") or "1g") * factor), _MIN_OVERHEAD)


def _machine_memory() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no container, or one whose limit is "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def _bytes(setting: str) -> int:
    """Spark's memory settings are in MiB where they have no unit."""
    number, unit = re.findall(r"(\d+)([kmgt]?)", setting.lower())[0]
    return int(number) << 10 * (" kmgt".index(unit or "m"))

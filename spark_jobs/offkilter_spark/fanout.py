"""Running plain Python on the cluster. The tasks read and write the store themselves, so no row crosses the JVM."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa
from pyspark import RDD, StorageLevel, TaskContext
from pyspark.sql import SparkSession

from offkilter.errors import OffkilterError

Item = TypeVar("Item")
Result = TypeVar("Result")


def fan_out(spark: SparkSession, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """One task an item, results in order."""
    return collect_each(spark.sparkContext.parallelize(items, len(items)), function) if items else []


def collect_each(items: RDD, function: Callable[[Item], Result]) -> list[Result]:
    """An OffkilterError comes back as itself, and is not retried."""

    def task(item: Item) -> Result | OffkilterError:
        use_task_cores()
        try:
            return function(item)
        except OffkilterError as error:
            return error

    results = []
    for result in items.map(task).collect():
        if isinstance(result, OffkilterError):
            raise result
        results.append(result)
    return results


@contextmanager
def on_disk(items: RDD) -> Iterator[RDD]:
    """Computed now, and kept on the executors' disks meanwhile."""
    try:
        # Private, but any public action would start a second Python worker beside each one that computes.
        items.persist(StorageLevel.DISK_ONLY)._jrdd.count()
        yield items
    finally:
        items.unpersist()


def use_task_cores() -> None:
    """Arrow would start a thread for each of the node's cores, in every task. Spark sees to OpenMP itself."""
    context = TaskContext.get()
    pa.set_cpu_count(context.cpus() if context else 1)


def task_slots(spark: SparkSession) -> int:
    """How many tasks can run at once. Executors may still be starting, so those asked for count too."""
    instances, cores = (spark.conf.get(f"spark.executor.{key}", None) for key in ("instances", "cores"))
    asked = int(instances or 0) * int(cores or 1)
    return max(spark.sparkContext.defaultParallelism, asked, 1)


@contextmanager
def setting(spark: SparkSession, key: str, value: int | bool) -> Iterator[None]:
    """For one block only, since later stages and runs share the session."""
    before = spark.conf.get(key, None)
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.unset(key) if before is None else spark.conf.set(key, before)

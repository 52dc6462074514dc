"""Arrow tables and the store's files as DataFrames, in a way that Spark 3.5 and 4 both have."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from offkilter.grouping import batches_of
from offkilter.store import Store
from offkilter.store.manifest import Part, on_days
from offkilter.store.parts import scan_parts
from offkilter_spark.fanout import task_slots, use_task_cores

FILE_ROWS = 1_500_000  # that a task holds in memory, and writes to one file


def as_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    return spark.range(1, numPartitions=1).mapInArrow(lambda _: table.to_batches(), from_arrow_schema(table.schema))


def stored_frame(
    spark: SparkSession, store: Store, parts: Sequence[Part], schema: pa.Schema, days: Collection[date] | None = None
) -> DataFrame:
    """The tasks read the files themselves."""
    wanted = tuple(parts) if days is None else on_days(tuple(parts), set(days))

    def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        use_task_cores()
        own = [wanted[number] for batch in numbers for number in batch["id"].to_pylist()]
        return (batch for rows in scan_parts(store, own, schema) for batch in rows.to_batches())

    tasks = max(1, min(len(wanted), task_slots(spark), sum(part.size for part in wanted) >> 20))
    return spark.range(len(wanted), numPartitions=tasks).mapInArrow(read, from_arrow_schema(schema))


def chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    return map(pa.Table.from_batches, batches_of(batches, len, FILE_ROWS))

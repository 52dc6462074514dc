"""`source.cumulative` on Spark: each task gets whole meters."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from offkilter.sources.meters.use import MeterRule, use_from_readings
from offkilter_spark.sources.sql import column

_BATCH_ROWS = 250_000
_TASK_BYTES = 32 << 20


def with_use(rows: DataFrame, columns: list[str], rule: MeterRule, size: int) -> DataFrame:
    """`size` is that of the files. Adaptive execution would merge small tasks, though their work is in Python."""
    spelt = {name.lower(): name for name in rows.columns}
    names = [spelt[name.lower()] for name in columns]
    tasks = max(rows.sparkSession.sparkContext.defaultParallelism, size // _TASK_BYTES)
    rows = rows.withColumns({name: column(name).cast("double") for name in names})
    by_meter = rows.repartition(tasks, F.col("_customer")).sortWithinPartitions("_customer")
    return by_meter.mapInArrow(partial(_convert, names, rule), rows.schema)


def _convert(names: list[str], rule: MeterRule, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += batch.num_rows
        customers = batch["_customer"]
        if count < _BATCH_ROWS or not batch.num_rows:
            continue
        # The last meter may go on in the next batch.
        start = pc.index(customers, customers[-1]).as_py() if customers[-1].is_valid else batch.num_rows
        if start > 0:
            yield from use_from_readings(pa.Table.from_batches([*held[:-1], batch[:start]]), names, rule).to_batches()
            held, count = [batch[start:]], batch.num_rows - start
    if count:
        yield from use_from_readings(pa.Table.from_batches(held), names, rule).to_batches()

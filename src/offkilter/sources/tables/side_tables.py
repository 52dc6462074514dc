"""A table that is read whole, such as `customers` or the labels."""

import pyarrow as pa
import pyarrow.parquet as pq

from offkilter.config.source import Source
from offkilter.sources.files.side_tables import MAX_BYTES, read_small_table, too_large
from offkilter.sources.tables.extraction import Wanted
from offkilter.sources.tables.finding import is_table, open_table
from offkilter.sources.tables.versions import fixed_tables


def as_parquet(source: Source) -> bytes:
    with fixed_tables():  # of its own, so that the plan keeps no second copy
        opened, pieces, size = open_table(source, Wanted()), [], 0
        for batch in (batch for uri in sorted(opened.files) for batch in opened.rendering(uri).batches()):
            pieces.append(pa.table(batch))
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise too_large(source.address)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.concat_tables(pieces or [opened.table.schema.empty_table()], promote_options="permissive"), sink)
    return sink.getvalue().to_pybytes()


def read_side_table(source: Source) -> pa.Table:
    """As `read_small_table`, of a file or a table."""
    return read_small_table(source.address, content=as_parquet(source) if is_table(source) else None)

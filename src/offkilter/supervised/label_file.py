"""`label.path`: labels for customers or rows, in files of their own."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.sources.files.side_tables import read_small_table, small_column
from offkilter.supervised.config import SupervisedPipeline
from offkilter.supervised.labels import typed
from offkilter.supervised.layout import LABEL


def label_key(pipeline: SupervisedPipeline, uri: str, keys: Sequence[str]) -> str:
    """Whether the labels are those of each `id` or of each `customer`. `keys` are those that the features have."""
    usable = [key for key in ("id", "customer") if key in keys]
    if not usable:
        raise OffkilterError(
            "label.path: the features have no customer or id to match it with. Keep one in features.sql."
        )
    if len(usable) == 2:
        with suppress(OffkilterError):
            small_column(read_small_table(uri), pipeline.source.id or "", "")
            return "id"
    return usable[-1]


def read_labels(pipeline: SupervisedPipeline, uris: Sequence[str], key: str) -> pa.Table:
    """The columns `key` and `_label`."""
    assert pipeline.label
    tables = []
    for uri in uris:
        name, where = pipeline.label.key or getattr(pipeline.source, key), f"label: {uri.rpartition('/')[2]}"
        table = read_small_table(uri, [name, pipeline.label.column])
        if name not in table.column_names and key in table.column_names and not pipeline.label.key:
            name = key
        columns = {key: small_column(table, name, where), LABEL: small_column(table, pipeline.label.column, where)}
        tables.append(pa.table(columns))
    labels = pa.concat_tables(tables).drop_null()
    return pa.table({key: labels[key], LABEL: typed(labels[LABEL])})

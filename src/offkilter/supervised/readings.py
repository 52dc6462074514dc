"""Reads a source's series inside Python tasks and packs them, so that no reading passes through the JVM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offkilter.pipeline.source import FILE
from offkilter.pipeline.supervised import SupervisedPipeline
from offkilter.source import layout
from offkilter.source.cells import cleaned
from offkilter.source.content import reading
from offkilter.source.dates import DAY
from offkilter.source.formats import parquet
from offkilter.source.pieces import Piece, split
from offkilter.source.rows import FIRST_DAY, LAST_DAY, Recipe, read_rows, typed
from offkilter.source.zones import to_utc
from offkilter.store.manifest import SourceFile
from offkilter.supervised.layout import LABEL
from offkilter.supervised.packing import pack
from offkilter.threads import side_by_side

PACK_ROWS = 2_000_000
_TEXT_BYTES_PER_ROW, _PACKED_BYTES_PER_ROW = 30, 4  # only to size the work; a wide table is nearer the second
_STORED_TIMES = {"timestamp", "timestamp_ntz", "nanos", "nanos_ntz"}
_STORED_FLOATS = {"float", "double"}
_STORED_NUMBERS = {*_STORED_FLOATS, "tinyint", "smallint", "int", "bigint"}
Named = Iterator[tuple[str, pa.Table]]


def needs_no_sql(pipeline: SupervisedPipeline) -> bool:
    source = pipeline.source
    return not (source.columns or source.where or source.cumulative or source.customer == FILE)


def packed(readings: pa.Table) -> Named:
    """`readings` has the customer, the time, the value columns, and last perhaps `_label`."""
    if not readings.num_rows:
        return
    customers, times, *values = (column.combine_chunks() for column in readings.columns)
    customers = pc.dictionary_encode(customers)
    if LABEL in readings.column_names:
        labels = pc.dictionary_encode(values.pop())
        pairs = pa.table([customers.indices, labels.indices], ["customer", LABEL])
        pairs = pairs.group_by(pairs.column_names, use_threads=False).aggregate([]).drop_null()
        yield (
            "labels",
            pa.table([customers.dictionary.take(pairs[0]), labels.dictionary.take(pairs[1])], pairs.column_names),
        )
    columns = [each.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for each in values]
    yield "series", pack(customers, times.cast(pa.int64()).to_numpy(), columns)


@dataclass(frozen=True)
class Share:
    file: int
    piece: Piece
    rows: float  # an estimate


def plan_shares(files: Sequence[SourceFile], slots: int) -> list[Share]:
    tables = [
        (index, file, table) for index, file in enumerate(files) for table in layout.Layout.of(file.layout).tables
    ]
    counts = side_by_side(lambda each: _row_estimate(Piece(each[1].uri, each[1].size, each[2])), tables)
    most_rows = min(PACK_ROWS, max(sum(counts) / slots, PACK_ROWS / 20))
    shares = []
    for (index, file, table), rows in zip(tables, counts, strict=True):
        pieces = split(file.uri, file.size, table, math.ceil(file.size * most_rows / max(rows, 1)))
        shares += [Share(index, piece, rows / len(pieces)) for piece in pieces]
    return shares


def _row_estimate(piece: Piece) -> float:
    table = piece.table
    if table.format == "parquet" and not (table.packing or table.wide):
        with reading(piece.uri):
            return parquet.opened(piece.content()).metadata.num_rows
    return piece.size / (
        _TEXT_BYTES_PER_ROW
        if table.format in {"csv", "jsonl"} and not (table.packing or table.wide)
        else _PACKED_BYTES_PER_ROW
    )


@dataclass(frozen=True)
class SeriesReader:
    recipe: Recipe
    values: tuple[str, ...]
    label: str | None

    def read(self, shares: Sequence[Share]) -> Named:
        """`series` and `labels`, and last `counts`, which accounts for every row."""
        held: list[pa.Table] = []
        counts = []
        for share in shares:
            count = {"customer": "", "file": share.file, "rows": 0, "rejected": 0, "no_customer": 0, "example": ""}
            clean = self._clean_parquet(share.piece)
            for rows in self._any_rows(share.piece, count) if clean is None else [clean]:
                count["rows"] += rows.num_rows  # type: ignore[operator]
                held.append(rows)
                if sum(map(len, held)) >= PACK_ROWS / 2:
                    yield from packed(pa.concat_tables(held))
                    held = []
            counts.append(count)
        if held:
            yield from packed(pa.concat_tables(held))
        yield "counts", pa.Table.from_pylist(counts)

    def _table(self, columns: dict[str, pa.Array]) -> pa.Table:
        assert self.recipe.customer
        found = {
            "customer": pc.dictionary_encode(columns[self.recipe.customer]),
            "time": columns[self.recipe.time[0]].cast(pa.int64()),
        }
        found |= {str(place): columns[name].cast(pa.float64(), safe=False) for place, name in enumerate(self.values)}
        return pa.table(found | ({LABEL: pc.dictionary_encode(columns[self.label])} if self.label else {}))

    def _any_rows(self, piece: Piece, count: dict) -> Iterator[pa.Table]:
        for batch in read_rows(piece, self.recipe):
            reasons = batch["_rejected"].drop_null()
            readable = batch.filter(batch["_rejected"].is_null()) if len(reasons) else batch
            customers = readable[self.recipe.customer]
            usable = readable.filter(customers.is_valid()) if customers.null_count else readable
            count["rows"] += batch.num_rows - usable.num_rows
            count["rejected"] += len(reasons)
            count["no_customer"] += customers.null_count
            count["example"] = count["example"] or (reasons[0].as_py() if len(reasons) else "")
            yield self._table(dict(zip(usable.schema.names, usable.columns, strict=True)))

    def _clean_parquet(self, piece: Piece) -> pa.Table | None:
        """Like `_any_rows`, but each id is decoded once and not once a row. None if a row needs a closer look."""
        recipe, fields = self.recipe, piece.table.fields
        coded = [name for name in (recipe.customer, self.label) if name]
        if not self._is_plain(piece.table, coded):
            return None
        stored = {name: str(fields[name].at) for name in (*coded, recipe.time[0], *self.values)}
        texts = [stored[name] for name in coded if fields[name].stored == "string"]
        with reading(piece.uri):
            file = pq.ParquetFile(
                piece.content().stored.open(), read_dictionary=texts, coerce_int96_timestamp_unit="us"
            )
            first, end = (
                file.num_row_groups * at // piece.size
                for at in (piece.start, piece.size if piece.end is None else piece.end)
            )
            unread = {
                field.at for name, field in fields.items() if field.stored in _STORED_FLOATS and name not in stored
            }
            if end == first or not _all_finite(file, range(first, end), unread):
                return None
            rows = file.read_row_groups(range(first, end), list(set(stored.values())), use_threads=False)
        columns = {name: rows[at].combine_chunks() for name, at in stored.items()}
        for name in coded:
            encoded = pc.dictionary_encode(columns[name])
            distinct, spoilt = typed(_trimmed(encoded.dictionary), name, fields[name], recipe)
            if distinct.null_count or (spoilt is not None and spoilt.any()) or len(distinct.unique()) < len(distinct):
                return None
            columns[name] = pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), distinct, safe=False)
        times = columns[recipe.time[0]]
        if not len(times) or times.null_count or columns[coded[0]].null_count:
            return None
        micros = times.cast(pa.timestamp("us", times.type.tz), safe=False).view(pa.int64()).to_numpy()
        is_infinite = any(pc.any(pc.is_inf(columns[name])).as_py() for name in self.values)
        if is_infinite or micros.min() < FIRST_DAY * DAY or micros.max() >= LAST_DAY * DAY:
            return None
        is_wall_clock = str(fields[recipe.time[0]].stored).endswith("_ntz")
        return self._table(
            columns | {recipe.time[0]: pa.array(to_utc(micros, recipe.zone) if is_wall_clock else micros)}
        )

    def _is_plain(self, table: layout.Table, coded: list[str]) -> bool:
        """Whether the file's own types leave no value that could be unreadable, other than a null or an infinity."""
        recipe, fields = self.recipe, table.fields
        if table.format != "parquet" or table.packing or table.wide or len(recipe.time) != 1:
            return False
        allowed = dict.fromkeys(coded, frozenset({"string", "boolean", *_STORED_NUMBERS}))
        allowed |= dict.fromkeys(self.values, frozenset(_STORED_NUMBERS)) | {recipe.time[0]: frozenset(_STORED_TIMES)}
        return all(
            name in fields and fields[name].stored in kinds and "." not in str(fields[name].at)
            for name, kinds in allowed.items()
        ) and all(
            field.stored != "string" or recipe.kinds[name] in {layout.TEXT, layout.CODE} or name in coded
            for name, field in fields.items()
        )


def _trimmed(values: pa.Array) -> pa.Array:
    return (
        cleaned(values.cast(pa.string()))
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        else values
    )


def _all_finite(file: pq.ParquetFile, groups: range, names: set[layout.Key]) -> bool:
    """By the file's statistics, so that columns that no feature needs are not read."""
    chunks = (
        file.metadata.row_group(group).column(place) for group in groups for place in range(file.metadata.num_columns)
    )
    ranges = (chunk.statistics for chunk in chunks if chunk.path_in_schema in names)
    return not names or all(
        each is not None and (not each.has_min_max or np.isfinite([each.min, each.max]).all()) for each in ranges
    )

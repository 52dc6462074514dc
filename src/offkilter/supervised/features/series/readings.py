"""Reads a source's series inside Python tasks and packs them, so that no reading passes through the JVM."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config.source import FILE
from offkilter.sources import layout
from offkilter.sources.files.content import reading
from offkilter.sources.files.formats import parquet
from offkilter.sources.files.pieces import Piece, split
from offkilter.sources.files.rows import read_rows
from offkilter.sources.needs import RowParser
from offkilter.store.manifest import SourceFile
from offkilter.supervised.config import SupervisedPipeline
from offkilter.supervised.features.schema import LABEL
from offkilter.supervised.features.series.clean_parquet import read_clean
from offkilter.supervised.features.series.packing import pack
from offkilter.threads import side_by_side

PACK_ROWS = 2_000_000
_TEXT_BYTES_PER_ROW, _PACKED_BYTES_PER_ROW = 30, 4  # only to size the work; a wide table is nearer the second
Named = Iterator[tuple[str, pa.Table]]


def needs_no_sql(pipeline: SupervisedPipeline) -> bool:
    source = pipeline.source
    return not (source.columns or source.where or source.cumulative or source.id or source.customer == FILE)


def packed(readings: pa.Table, file: int = 0) -> Named:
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
            pa.table({"customer": customers.dictionary.take(pairs[0]), LABEL: labels.dictionary.take(pairs[1])}),
        )
    columns = [each.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for each in values]
    yield "series", pack(customers, times.cast(pa.int64()).to_numpy(), columns, file)


@dataclass(frozen=True)
class SizedPiece:
    file: int
    piece: Piece
    rows: float  # an estimate


def plan_pieces(files: Sequence[SourceFile], slots: int) -> list[SizedPiece]:
    tables = [
        (index, file, table) for index, file in enumerate(files) for table in layout.Layout.of(file.layout).tables
    ]
    counts = side_by_side(lambda each: _row_estimate(Piece(each[1].uri, each[1].size, each[2])), tables)
    most_rows = min(PACK_ROWS, max(sum(counts) / slots, PACK_ROWS / 20))
    shares = []
    for (index, file, table), rows in zip(tables, counts, strict=True):
        pieces = split(file.uri, file.size, table, math.ceil(file.size * most_rows / max(rows, 1)))
        shares += [SizedPiece(index, piece, rows / len(pieces)) for piece in pieces]
    return shares


def _row_estimate(piece: Piece) -> float:
    table = piece.table
    is_plain = not (table.packing or table.wide)
    if table.format == "parquet" and is_plain:
        with reading(piece.uri):
            return parquet.opened(piece.content()).metadata.num_rows
    return piece.size / (_TEXT_BYTES_PER_ROW if is_plain and table.format != "xlsx" else _PACKED_BYTES_PER_ROW)


@dataclass
class RowCount:
    file: int
    rows: int = 0
    rejected: int = 0
    no_customer: int = 0
    example: str | None = None  # of why a row was rejected


@dataclass(frozen=True)
class SeriesReader:
    recipe: RowParser
    values: tuple[str, ...]
    label: str | None
    horizon: int | None  # readings from then on are left out

    def read(self, shares: Sequence[SizedPiece]) -> Named:
        """`series` and `labels`, and last `counts`, which accounts for every row."""
        counts = [RowCount(share.file) for share in shares]
        held: dict[str, list[pa.Table]] = defaultdict(list)
        held_rows = 0
        for file, readings in self._batches(shares, counts):
            for name, table in packed(readings, file):
                held[name].append(table)
            # The stretches of small files travel together.
            if (held_rows := held_rows + readings.num_rows) >= PACK_ROWS / 2:
                yield from ((name, pa.concat_tables(held.pop(name))) for name in list(held))
                held_rows = 0
        yield from ((name, pa.concat_tables(tables)) for name, tables in held.items())
        # They ride in the shuffle, under a customer that can not exist. Accumulators would count a retried task twice.
        rows = [asdict(count) | {"customer": "", "example": count.example or ""} for count in counts]
        yield "counts", pa.Table.from_pylist(rows)

    def _batches(self, shares: Sequence[SizedPiece], counts: list[RowCount]) -> Iterator[tuple[int, pa.Table]]:
        """Readings to pack together, each time from one file."""
        for file, of_file in groupby(zip(shares, counts, strict=True), key=lambda each: each[0].file):
            held: list[pa.Table] = []
            for columns in (each for share, count in of_file for each in self._usable(share.piece, count)):
                held.append(self._table(columns))
                if sum(map(len, held)) >= PACK_ROWS / 2:
                    yield file, pa.concat_tables(held)
                    held = []
            if held:
                yield file, pa.concat_tables(held)

    @property
    def _coded(self) -> list[str]:
        return [name for name in (self.recipe.customer, self.label) if name]

    def _usable(self, piece: Piece, count: RowCount) -> Iterator[dict[str, pa.Array]]:
        customer = self._coded[0]
        if clean := read_clean(piece, self.recipe, self._coded, self.values):
            if self.horizon is not None:
                early = self._is_early(clean[self.recipe.time[0]])
                clean = {name: values.filter(early) for name, values in clean.items()}
            count.rows += len(clean[customer])
            yield clean
            return
        for rows in read_rows(piece, self.recipe):
            if self.horizon is not None:
                rows = rows.filter(self._is_early(rows[self.recipe.time[0]]))
            count.rows += rows.num_rows
            if len(reasons := rows["_rejected"].drop_null()):
                count.rejected += len(reasons)
                count.example = count.example or reasons[0].as_py()
                rows = rows.filter(rows["_rejected"].is_null())
            if nameless := rows[customer].null_count:
                count.no_customer += nameless
                rows = rows.filter(rows[customer].is_valid())
            yield dict(zip(rows.schema.names, rows.columns, strict=True))

    def _is_early(self, times: pa.Array) -> pa.Array:
        """A row without a time stays, to be counted as unreadable."""
        return pc.less(times.cast(pa.int64()), self.horizon).fill_null(True)

    def _table(self, columns: dict[str, pa.Array]) -> pa.Table:
        customers, *labels = (pc.dictionary_encode(columns[name]) for name in self._coded)
        found = {"customer": customers, "time": columns[self.recipe.time[0]].cast(pa.int64())}
        found |= {str(place): columns[name].cast(pa.float64(), safe=False) for place, name in enumerate(self.values)}
        return pa.table(found | ({LABEL: labels[0]} if labels else {}))

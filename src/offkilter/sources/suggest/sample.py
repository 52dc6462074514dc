"""A look at a source about which nothing is known yet: its columns, and some of their values."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config.source import Wide
from offkilter.errors import OffkilterError
from offkilter.sources import layout
from offkilter.sources.files import wide
from offkilter.sources.files.cells import as_typed
from offkilter.sources.files.config import FileSource
from offkilter.sources.files.content import StoredFile, reading
from offkilter.sources.files.schema.discovery import find_tables
from offkilter.sources.files.schema.inference import infer_schema
from offkilter.sources.files.schema.sampling import column_of
from offkilter.sources.layout import OPEN, WIDE_TIME
from offkilter.sources.names import fold, position, suggestion
from offkilter.sources.needs import Need, Needs
from offkilter.sources.parsing.numbers import parse_numbers
from offkilter.store.manifest import SourceFile

_SPREAD_FILES, _LAST_FILES = 16, 64  # the last ones are in a row, so that daily files show which weekdays are closed
_WIDE_FROM = 7  # columns that are named by times


@dataclass(frozen=True)
class ColumnSample:
    name: str
    kind: str | None  # what most files' values look like
    everywhere: bool
    convention: str | None
    texts: pa.Array  # a value, or null, for each row of the sample

    @cached_property
    def distinct(self) -> int:
        return pc.count_distinct(self.texts).as_py()

    @cached_property
    def numbers(self) -> np.ndarray:
        return parse_numbers(self.texts, self.convention or ".")[0].to_numpy(zero_copy_only=False)

    @cached_property
    def codes(self) -> np.ndarray:
        """A number for each distinct value, and -1 for a blank."""
        return self.texts.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)

    @property
    def filled(self) -> float:
        return 1 - self.texts.null_count / len(self.texts)

    @property
    def is_numeric(self) -> bool:
        return self.kind in {layout.NUMBER, layout.WHOLE}


@dataclass(frozen=True)
class SourceSample:
    source: FileSource  # with `wide` and its time filled in, if the table is wide
    columns: list[ColumnSample]
    files: np.ndarray  # which file, or member of an archive, each row is from
    wide: str | None
    cut: list[int]  # the `files` of which it has only the first rows

    def spans_customers(self, days: np.ndarray, valid: np.ndarray) -> bool:
        """False if it is only the start of a file that is not in order of time, and so may be a few customers'."""
        steps = (np.diff(days[valid & (self.files == each)]) for each in self.cut)
        return all((each >= 0).all() or (each <= 0).all() for each in steps)

    def named(self, name: str, flag: str) -> ColumnSample:
        names = [column.name for column in self.columns]
        index = position(name, names, flag)
        if index is None:
            raise OffkilterError(f'{flag}: no column "{name}" in {self.source.path}.{suggestion(name, names)}')
        return self.columns[index]


def sample_source(source: FileSource, files: list[SourceFile]) -> SourceSample:
    spread = np.linspace(0, len(files) - 1, _SPREAD_FILES).astype(int)
    chosen = np.union1d(spread, np.arange(len(files))[-_LAST_FILES:])
    source, given = _with_shape(source, files[0])
    needs = Needs(tuple(Need(name, {"any"}) for name in given), everything=True)
    stored = (StoredFile(files[index].uri, files[index].size) for index in chosen)
    schemas = [schema for each in stored for schema in infer_schema(each, source, needs, sample_all=True)]
    parts = [
        {fold(name): as_typed(column_of(schema.sample, field.at)) for name, field in schema.table.fields.items()}
        for schema in schemas
    ]
    lengths = [len(next(iter(part.values()), ())) for part in parts]
    if not sum(lengths):
        raise OffkilterError(f"{source.path}: has no rows.")
    fields = defaultdict(list)
    for schema in schemas:
        for name, field in schema.table.fields.items():
            fields[fold(name)].append((name, field))
    columns = []
    for key, found in fields.items():
        kinds = Counter(field.seen for _, field in found if field.seen)
        shown = Counter(field.shows for _, field in found if field.shows not in {None, OPEN})
        texts = [part.get(key, pa.nulls(count, pa.string())) for part, count in zip(parts, lengths, strict=True)]
        kind, convention = (max(counts, key=counts.__getitem__, default=None) for counts in (kinds, shown))
        name, first = found[0]
        kind = layout.TIME if first.at == WIDE_TIME else kind
        columns.append(ColumnSample(name, kind, len(found) >= len(schemas), convention, pa.concat_arrays(texts)))
    cut = [index for index, schema in enumerate(schemas) if len(schema.sample) > 1 and not schema.sample[-1].last]
    return SourceSample(source, columns, np.repeat(np.arange(len(parts)), lengths), schemas[0].table.wide, cut)


def _with_shape(source: FileSource, file: SourceFile) -> tuple[FileSource, list[str]]:
    """Also gives the names of columns that are to be read although they may have no heading."""
    given = [name for name in (source.customer, *source.time_columns) if name]
    with reading(file.uri):
        tables = find_tables(StoredFile(file.uri, file.size), source, given)
    if tables and tables[0].table.format == "libsvm":
        raise OffkilterError(f"{file.uri}: libsvm has no times, so it needs a pipeline of kind supervised.")
    found = wide.intervals(list(tables[0].header.values()), readings=False) if tables else None
    if found is None or len(found[1]) < _WIDE_FROM:
        return source, given
    return source.model_copy(update={"wide": Wide(), "time": source.time or "time"}), [*given, "column1"]

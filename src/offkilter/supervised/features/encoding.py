"""From feature columns to the matrix that a model takes. It is saved with the model, and never refitted to score."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from offkilter.sources.parsing.numbers import parse_numbers
from offkilter.store.manifest import Record, forgotten_name
from offkilter.supervised.features.spellings import places_in, plain_flags

_LARGEST = float(np.finfo(np.float32).max) / 2
HASHED = "sha256:"  # starts a category that named a forgotten customer
Matrix = Any  # a dense array, or a CSR matrix


class ColumnEncoding(Record):
    name: str
    categories: tuple[str, ...] | None = None  # a category's code is its place here
    mean: float | None = None  # None: a missing value is not filled in
    lowest: float = 0
    has_gaps: bool = False
    decimal: str = "."  # for numbers that come as text

    @property
    def codes(self) -> int:
        """The last code is for every value that is not listed, which is not the same as no value."""
        return len(self.categories or ()) + 1

    def numbers(self, rows: pa.Table) -> np.ndarray:
        if self.categories is None:
            return as_numbers(rows[self.name], self.decimal)
        texts = as_text(rows[self.name])
        codes = places_in(texts, self.categories)
        if any(each.startswith(HASHED) for each in self.categories):
            others = pc.unique(texts.filter(pc.is_null(codes))).drop_null()
            hashes = pa.array(map(_hashed, others.to_pylist()), pa.string())
            codes = pc.coalesce(codes, places_in(hashes, self.categories).take(pc.index_in(texts, others)))
        return pc.if_else(pc.is_valid(texts), codes.fill_null(self.codes - 1), None).cast(pa.float64()).to_numpy()

    def hashing(self, is_secret: Callable[[str], bool]) -> Self:
        """Without the text of these categories. They keep their codes, so no row's prediction changes."""
        if self.categories is None:
            return self
        hashed = (each if each.startswith(HASHED) or not is_secret(each) else _hashed(each) for each in self.categories)
        return self.model_copy(update={"categories": tuple(hashed)})


def _hashed(category: str) -> str:
    return HASHED + forgotten_name(category)


class Encoding(Record):
    columns: tuple[ColumnEncoding, ...] = ()
    sparse_width: int = 0  # for sparse rows, whose indices are the matrix's columns
    dropped: tuple[int, ...] = ()
    missing: str = "nan"  # "0" for sparse rows. XGBoost gives wrong answers, silently, if it is told otherwise.

    @property
    def width(self) -> int:
        return self.sparse_width or len(self.columns)

    @property
    def categorical(self) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.categories is not None]

    def name(self, place: int) -> str:
        return str(place) if self.sparse_width else self.columns[place].name

    def hashing(self, is_secret: Callable[[str], bool]) -> Self:
        return self.model_copy(update={"columns": tuple(column.hashing(is_secret) for column in self.columns)})

    def matrix(self, rows: pa.Table, dtype: type = np.float32) -> Matrix:
        """Categories are codes, and a missing value is NaN."""
        if self.sparse_width:
            return self._sparse(rows).astype(dtype)
        matrix: np.ndarray = np.empty((rows.num_rows, len(self.columns)), dtype)
        for place, column in enumerate(self.columns):
            matrix[:, place] = column.numbers(rows)
        return matrix

    def _sparse(self, rows: pa.Table) -> Matrix:
        indices, values = rows["indices"].combine_chunks(), as_numbers(pc.list_flatten(rows["values"]))
        owners, places = pc.list_parent_indices(indices).to_numpy(), pc.list_flatten(indices).to_numpy()
        kept = (places < self.sparse_width) & (np.abs(values) > 0) & ~np.isin(places, self.dropped)
        return sparse.csr_matrix((values[kept], (owners[kept], places[kept])), (rows.num_rows, self.sparse_width))

    def filled(self, rows: pa.Table) -> Matrix:
        """For Spark's trees, which refuse NaN: a missing value is one more category, or lower than any seen."""
        matrix = self.matrix(rows, np.float64)
        for place, column in enumerate(self.columns):
            fill = column.lowest - 1 - abs(column.lowest) if column.categories is None else column.codes
            np.nan_to_num(matrix[:, place], copy=False, nan=fill)
        return matrix

    def one_hot(self, rows: pa.Table) -> Matrix:
        """For linear models: a column for each category, and the mean and a flag for a missing number."""
        matrix = self.matrix(rows, np.float64)
        if self.sparse_width:
            return matrix
        blocks = []
        for numbers, column in zip(matrix.T, self.columns, strict=True):
            gaps = np.isnan(numbers)
            if column.categories is not None:
                ones = np.ones((~gaps).sum()), (np.flatnonzero(~gaps), numbers[~gaps].astype(int))
                blocks.append(sparse.csr_matrix(ones, (len(numbers), column.codes)))
            else:
                known = numbers if column.mean is None else np.where(gaps, column.mean, numbers)
                blocks.append(np.column_stack([known, gaps] if column.has_gaps else [known]))
        return sparse.hstack(list(map(sparse.csr_matrix, blocks)), "csr") if self.categorical else np.hstack(blocks)

    def one_hot_owners(self) -> np.ndarray:
        """The feature that each column of `one_hot` comes from."""
        widths = [1 + each.has_gaps if each.categories is None else each.codes for each in self.columns]
        return np.repeat(np.arange(self.width), widths or 1)


def as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """12 and 12.0 are the same category, whichever way a file happens to type them."""
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    # Not `float_texts`, which stops at 1e18: stored models have categories in digits for all that 64 bits hold.
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    digits = pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(digits, pc.if_else(pc.is_nan(values), None, values).cast(pa.string()))


def as_numbers(values: pa.ChunkedArray, decimal: str = ".") -> np.ndarray:
    """Times are seconds since the epoch. An infinite value is a missing one, and so is text that is no number."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy() / 1e6
    if pa.types.is_string(values.type):
        texts = plain_flags(values.combine_chunks())
        # Files may differ in their mark, so a number that can only be read with the other one counts too.
        values = pa.chunked_array([pc.coalesce(parse_numbers(texts, decimal)[0], parse_numbers(texts, None)[0])])
    numbers = values.cast(pa.float64(), safe=False).to_numpy()
    return np.where(np.isinf(numbers), np.nan, numbers.clip(-_LARGEST, _LARGEST))

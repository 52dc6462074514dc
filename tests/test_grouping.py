import pyarrow as pa

from offkilter.grouping import batches_of, distinct_rows, even_runs, row_numbers_by


def test_rows_are_distinct_whatever_their_columns_are_called():
    rows = pa.table({".a": [1, 1, None, None], "b.c": ["x", "x", "y", "y"]})
    assert distinct_rows(rows).to_pydict() == {".a": [1, None], "b.c": ["x", "y"]}


def test_each_value_gets_its_rows_in_order():
    found = row_numbers_by(pa.chunked_array([["b", "a"], ["b"]]))
    assert {value: rows.tolist() for value, rows in found.items()} == {"b": [0, 2], "a": [1]}


def test_runs_and_batches_keep_neighbours_together():
    assert even_runs("abcd", [3, 1, 1, 1], 2) == [("a",), ("b", "c", "d")]
    assert list(batches_of([1, 2, 5, 1], float, 3)) == [[1, 2], [5], [1]]
    assert list(batches_of([3, 0], float, 3)) == [[3]]

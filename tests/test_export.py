import csv
import io
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from offkilter import OffkilterError
from offkilter.export import write_csv, write_file


def cells(table):
    sink = io.BytesIO()
    write_csv(table, sink)
    return list(csv.reader(io.StringIO(sink.getvalue().decode())))


def test_formulas_are_disarmed_and_other_text_is_untouched():
    plain = ["000123", "-5", "a/b", "O'Neil", "<b>x</b>", "NA", "東京", 'a,"b"\nc']
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\tx"]
    table = pa.table({"=name": plain + formulas})
    assert [row[0] for row in cells(table)] == ["'=name", *plain, *(f"'{each}" for each in formulas)]


def test_times_are_iso_and_numbers_keep_their_sign():
    times = [datetime(2025, 1, 2, 3, 0, tzinfo=UTC), datetime(2025, 1, 2, 3, 0, 0, 500000, tzinfo=UTC), None]
    table = pa.table({"time": pa.array(times).cast(pa.timestamp("us", "Asia/Tokyo")), "value": [-1.5, 2, None]})
    assert cells(table)[1:] == [["2025-01-02T03:00:00Z", "-1.5"], ["2025-01-02T03:00:00.500000Z", "2"], ["", ""]]


def test_an_unknown_ending_leaves_the_file_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OffkilterError, match=r"must end in \.csv or \.parquet"):
        write_file(pa.table({"a": [1]}), tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"

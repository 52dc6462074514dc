from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from offkilter.errors import OffkilterError
from offkilter.sources.files.side_tables import parse_dates, parse_times, read_small_table, small_column
from tests.sources.reading import parquet, workbook

FORMS = {
    "csv": "Our customers\n\nid;Name;End Date\n007;Café;31.03.2025\nNA;Total\n\n17850\n".encode("cp1252"),
    "xlsx": workbook(s=[["id", "Name", "End Date"], ["007", "Café", date(2025, 3, 31)], ["NA", "Total"], [17850]]),
    "parquet": parquet(
        {"id": ["007", "NA", "17850"], "Name": ["Café", "Total", None], "End Date": [date(2025, 3, 31), None, None]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_side_table_is_text(tmp_path, form):
    (tmp_path / "table").write_bytes(FORMS[form])
    table = read_small_table(str(tmp_path / "table"))
    assert table["id"].to_pylist() == ["007", "NA", "17850"]
    assert small_column(table, "name", "customers").to_pylist() == ["Café", "Total", None]
    assert parse_dates(table, "end_date", "customers").to_pylist() == [date(2025, 3, 31), None, None]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,y\na,1\nb,0\nc,1\nTotal,2\n", 3),
        ('id,y\na,900\nb,700.5\n\nGrand total,"1,600.50"\n', 2),
        ("name;id;y\nA;a;1,5\nB;b;2,25\nSumme;;3,75\n", 2),
        ("id,y\na,shop\nb,home\nTotal,2\n", 2),
        ("id,y\na,1\nb,1\nTotal,1\n", 3),
        ("id,y\na,shop\nb,home\nTotal,shop\n", 3),
    ],
    ids=["sum", "as money", "decimal comma", "count", "a customer with a number", "a customer with a class"],
)
def test_a_total_under_the_table_is_left_out(tmp_path, text, rows):
    (tmp_path / "a.csv").write_text(text)
    assert read_small_table(str(tmp_path / "a.csv")).num_rows == rows


def test_one_column_settles_the_order_of_another():
    table = pa.table({"start": ["03/04/2025 09:00"], "end": ["13/04/2025 09:00"]})
    assert parse_times(table, "start", "", "Asia/Tokyo").to_pylist() == [datetime(2025, 4, 3, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("value", "message"), [("03/04/2025", "more than one order"), ("soon", '"soon" in column "day"')]
)
def test_dates_that_can_not_be_read(value, message):
    with pytest.raises(OffkilterError, match=message):
        parse_dates(pa.table({"day": [value]}), "day", "labels")


def test_what_is_missing_or_broken(tmp_path):
    with pytest.raises(OffkilterError, match="no such file"):
        read_small_table(str(tmp_path / "a.csv"))
    (tmp_path / "a.csv").write_text("id,name\na,x\nb,Smith, Jones\nc,x\nd,x\ne,x\n")
    with pytest.raises(OffkilterError, match=r"3 cells.*Smith"):
        read_small_table(str(tmp_path / "a.csv"))
    with pytest.raises(OffkilterError, match=r'labels: no column "nme"\. Did you mean "name"'):
        small_column(pa.table({"name": ["x"]}), "nme", "labels")

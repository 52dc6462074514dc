from datetime import date

import pytest

from offkilter.errors import OffkilterError
from tests.sources.reading import parquet, read, workbook

SOURCE = {"wide": "amount"}


def cells(rows):
    return sorted((row["account"], row["at"][5:], row["amount"]) for row in rows)


@pytest.mark.parametrize("headings", ["00:00;12:00", "00:00-12:00;12:00-00:00", "12:00;24:00", "kWh 0:00;kWh 12:00"])
def test_a_column_for_each_time_of_day(tmp_path, headings):
    content = (
        f"Meters\naccount;at;{headings};Total\na;14/03/2025;1,5;2;3,5\nb;15/03/2025;;4;4;\nTotal;;1,5;6;7,5\nThe end\n"
    )
    assert cells(read(tmp_path, content, SOURCE)) == [
        ("a", "03-14 00:00", 1.5),
        ("a", "03-14 12:00", 2),
        ("b", "03-15 12:00", 4),
    ]


def test_numbered_intervals(tmp_path):
    content = f"account,at,{','.join(f'HH{n}' for n in range(1, 49))}\na,2025-03-14,{','.join(map(str, range(48)))}\n"
    assert cells(read(tmp_path, content, SOURCE))[-1] == ("a", "03-14 23:30", 47)


def test_a_column_for_each_instant(tmp_path):
    content = ",13-Mar-2019 15:00:00,13-Mar-2019 16:00:00\n007,NaN,5\n008,1,2\n"
    rows = read(tmp_path, content, SOURCE | {"customer": "column1"})
    assert [(row["column1"], row["at"][-5:], row["amount"]) for row in rows] == [
        ("008", "15:00", 1),
        ("007", "16:00", 5),
        ("008", "16:00", 2),
    ]


def test_bad_cells_and_rows_are_rejected(tmp_path):
    rows = read(tmp_path, "account,at,00:00,12:00\na,2025-03-14,1,x\nb,2025-03-14,1,2,3\nc,2025-03-14,1,2\n", SOURCE)
    assert [row["_rejected"][:14] for row in rows if "_rejected" in row] == ["the row has 5 ", 'amount: "x" is']
    assert len(rows) == 5


def test_a_table_that_is_not_wide(tmp_path):
    with pytest.raises(OffkilterError, match=r"source\.wide: .* has no columns that are named by a clock"):
        read(tmp_path, "account,at,amount\na,2025-03-14,1\n", SOURCE)


@pytest.mark.parametrize(
    ("headings", "times"),
    [("16:00,08:00,00:00", ["14 16", "14 08", "14 00"]), ("06:00,18:00,00:00", ["14 06", "14 18", "15 00"])],
)
def test_clocks_in_another_order(tmp_path, headings, times):
    assert [row["at"][8:13] for row in read(tmp_path, f"account,at,{headings}\na,2025-03-14,1,2,3\n", SOURCE)] == times


BY_CUSTOMER = {"wide": {"headings": "customers", "value": "amount"}}


@pytest.mark.parametrize("saved", ["csv", "parquet", "workbook"])
def test_a_column_for_each_customer(tmp_path, saved):
    header = ["year", "at", 'St. "Mary"', 101, "Total Fitness", "unborn", "remark", "Total"]
    rows = [
        [2025, date(2025, 3, 14), 0, 2.5, 1, None, "wet", 3.5],
        [2025, date(2025, 3, 15), None, 4.0, 7, None, None, 11.0],
    ]
    content = {
        "csv": 'year,at,"St. ""Mary""",101,Total Fitness,unborn,remark,Total\n'
        "2025,2025-03-14,0,2.5,1,,wet,3.5\n2025,2025-03-15,,4,7,,,11\n",
        "parquet": parquet(dict(zip(map(str, header), map(list, zip(*rows, strict=True)), strict=True))),
        "workbook": workbook(counts=[["Counts"], header, *rows]),
    }[saved]
    assert cells(read(tmp_path, content, BY_CUSTOMER)) == [
        ("101", "03-14 00:00", 2.5),
        ("101", "03-15 00:00", 4),
        ('St. "Mary"', "03-14 00:00", 0),
        ("Total Fitness", "03-14 00:00", 1),
        ("Total Fitness", "03-15 00:00", 7),
    ]


def test_later_files_add_drop_and_reorder_customers(tmp_path):
    files = {
        "a.csv": "at,a,b,rain\n2025-03-14,1,2,9\n",
        "b.csv": "c,weekday,a,at\n3,6,4,2025-03-15\n",
        "c.csv": "at,a,b\n2025-03-16,,\n",
    }
    rows = read(tmp_path, files, {"wide": BY_CUSTOMER["wide"] | {"ignore": "Rain"}})
    assert [(name, amount) for name, _, amount in cells(rows)] == [("a", 1), ("a", 4), ("b", 2), ("c", 3)]


def test_units_totals_and_remarks_around_customers(tmp_path):
    content = "at;a;b\n;kWh;kWh\n14.03.2025;1,5;2\nat;a;b\n15.03.2025;3;offline\nTotal;4,5;2\nExported by;Ann\n"
    rows = read(tmp_path, content, BY_CUSTOMER)
    assert [row["amount"] for row in rows] == [1.5, 3, 2, None]
    assert rows[-1]["_rejected"] == 'amount: "offline" is not a number'


def test_a_column_that_the_pipeline_uses_is_no_customer(tmp_path):
    rows = read(tmp_path, "at,quality,a\n2025-03-14,1,5\n", BY_CUSTOMER | {"where": "quality = 1"})
    assert [(row["account"], row["quality"]) for row in rows] == [("a", 1)]


@pytest.mark.parametrize(
    ("content", "source", "message"),
    [
        ("at,a,a\n2025-03-14,1,2\n", {}, '2 columns are called "a"'),
        ("at,account,amount\n2025-03-14,a,2\n", {}, 'has a column "account" already'),
        ("at,year\n2025-03-14,2025\n", {}, "no column that could be a customer"),
        ("at,a,b\n2025-03-14,low,high\n", {}, "must hold numbers"),
        ("at,a\n2025-03-14,1\n", {"customer": "_file"}, "must give them a name"),
        ("at,a\n2025-03-14,1\n", {"wide": {"ignore": "a"}}, "ignore needs"),
        ("at,a\n2025-03-14,1\n", {"date_changes_at": "06:00"}, "date column, clock column"),
        ("at,a\n2025-03-14,1\n", {"date_changes_at": 360}, "a clock in quotes"),
    ],
)
def test_customers_that_can_not_be_read(tmp_path, content, source, message):
    with pytest.raises(OffkilterError, match=message):
        read(tmp_path, content, BY_CUSTOMER | source)


def test_a_date_that_changes_in_the_morning(tmp_path):
    content = "at,hour,a\n" + "".join(f"2025-12-31,{hour}:00-{hour}:59,1\n" for hour in (6, 23, 0, 5))
    rows = read(tmp_path, content, BY_CUSTOMER | {"time": ["at", "hour"], "date_changes_at": "6:00"})
    assert [row["at"][5:13] for row in rows] == ["12-31 06", "12-31 23", "01-01 00", "01-01 05"]

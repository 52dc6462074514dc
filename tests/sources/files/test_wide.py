import pytest

from offkilter.errors import OffkilterError
from tests.sources.reading import read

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

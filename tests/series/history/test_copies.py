"""A row counts once."""

import pandas as pd
import pytest

from offkilter import OffkilterError
from tests.series.history.source import between, day, events, truth
from tests.series.history.test_lost_files import JOB


def test_a_file_that_comes_twice_counts_once_and_so_do_downloads_that_overlap(source):
    rows, meter = events(3), events(3, "m", seed=1)
    source.write_days(rows, range(3))
    source.write(f"{day(2)} (1).csv", between(rows, 2, 3))
    source.write("meter-all.csv", between(meter, 0, 2.5))
    source.write("meter-latest.parquet", between(meter, 2, 3))
    assert source.read() == truth(rows, meter)
    assert source.noticed(f"{day(2)} (1).csv repeats {len(between(rows, 2, 3))} rows") and source.noticed("meter-")

    source.remove(f"{day(2)}.csv", "meter-all.csv")
    source.write("again.csv", between(rows, 1, 3))
    assert source.read() == truth(rows, meter)


@pytest.mark.parametrize("explain_by", [[], ["code"]])
def test_the_same_rows_as_csv_and_as_parquet_count_once(source, explain_by):
    source.configure(explain_by=explain_by)
    rows = events(2)
    due = pd.Timestamp("2025-01-05")
    rows = rows.assign(code=13853.0, paid=True, due=due, seen=due.tz_localize("UTC") + pd.Timedelta("9h 0.25s"))
    source.write("export.csv", rows.assign(price="2.50"))
    source.write("resent.parquet", rows.assign(price=2.5))
    assert source.read() == truth(rows)


def test_an_id_is_the_same_with_and_without_zeros_after_a_point(source):
    source.configure(source={"id": "line"})
    rows = events(2)
    source.write("export.csv", rows.assign(line=rows.index.astype(float)))
    source.write("resent.parquet", rows.assign(line=rows.index))
    assert source.read() == truth(rows)


def test_repeats_within_a_file_and_across_the_parts_of_one_job_count(source):
    rows = events(2)
    first, second = between(rows, 0, 1), between(rows, 1, 2)
    source.write("twice.csv", pd.concat([first, first]))
    for part in range(2):
        source.write(f"part-0000{part}-{JOB}.c000.parquet", second)
    assert source.read() == truth(rows, rows)


def test_rows_that_differ_only_in_a_column_that_is_not_used_are_no_copies(source):
    rows = events(2)
    source.write("till-1.csv", rows.assign(till="north"))
    source.write("till-2.csv", rows.assign(till="south"))
    assert source.read() == truth(rows, rows)


def test_files_that_partly_agree_both_count_with_a_notice(source):
    rows = events(2)
    other = rows.assign(amount=rows["amount"].mask(rows.index % 5 == 0, 1.0))
    source.write("export.csv", rows)
    source.write("export-corrected.csv", other)
    assert source.read() == truth(rows, other)
    assert source.noticed("export-corrected.csv", "source.id")


def test_with_an_id_the_newest_file_wins_even_on_another_day(source):
    rows = events(3).assign(line=lambda rows: rows.index.map("{:04}".format))
    rows.loc[:3, "line"] = ""
    source.configure({"id": "line"})
    source.write_days(rows, range(3))
    source.read()
    fixed = between(rows, 0, 1).iloc[10:20].assign(amount=5.0)
    fixed.loc[fixed.index[0], "at"] += pd.Timedelta(days=2)
    blank = rows.iloc[:1].assign(amount=9.0)
    source.write("fixes.csv", pd.concat([fixed, blank]))
    assert source.read() == truth(rows.drop(fixed.index), fixed, blank)
    assert source.notices == []

    source.write("clash.csv", rows.iloc[50:52].assign(account="a", line="77"))
    with pytest.raises(OffkilterError, match=r'clash\.csv has different rows with the id "77" for "a"'):
        source.read()


def test_an_id_with_zeros_after_a_point_is_the_same_customer_and_keeps_its_published_spelling(source):
    rows = events(3, ["6100", "5150.0", "007", "7"])
    spellings = [{}, {"6100": "6100.0", "5150.0": "5150"}, {"5150.0": "5150.0000000000"}]
    for number, spelling in enumerate(spellings):
        source.write_days(rows.replace({"account": spelling}), [number])
        found = source.read()
    assert found == truth(rows)

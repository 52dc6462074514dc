"""Files that expire, roll on, are emptied or are replaced."""

import shutil

import pandas as pd
import pytest

from tests.series.history.source import METRICS, between, day, events, instant, truth

JOB, LATER_JOB = "0b6c1b1e-5d0a-4c57-9a44-6f2b7c1d9e01", "7f3e2a90-1c4b-4d8e-b6a2-0d9c8e7f6a52"


def test_files_that_expire_change_nothing_and_are_no_news(source):
    rows = events(6)
    source.configure(metrics=METRICS | {"middle": "median(amount)"}, dimensions="account")
    source.write_days(rows, range(4))
    before, breakdown = source.read(), source.table("breakdown")
    for number in (4, 5):
        source.remove(f"{day(number - 4)}.csv")
        source.write_days(rows, [number])
        found = source.read()
        assert source.notices == []
    assert before.items() < found.items() and truth(rows).items() < found.items()
    assert all(row in source.table("breakdown") for row in breakdown[:5])


@pytest.mark.parametrize(("every", "cut", "name"), [("1h", 0.26, "latest.csv"), ("1d", 0.26, "last-3-days-{}.csv")])
def test_a_rolling_export_keeps_every_day_whole(source, every, cut, name):
    rows = events(7)
    source.configure(every=every)
    for number in (3, 4, 5):
        shutil.rmtree(source.path(""), ignore_errors=True)
        source.write(name.format(day(number)), between(rows, number - 3 + cut, number + cut))
        assert source.read() == truth(between(rows, cut, number + cut), every=every[1].replace("d", "D"))
        assert source.notices == []


def test_a_rolling_export_brings_corrections_of_the_days_that_it_still_holds(source):
    rows = events(5)
    source.write("latest.csv", between(rows, 0, 4))
    source.read()
    rows.loc[between(rows, 2, 3).index[:5], "amount"] = 1
    rows = rows.drop(between(rows, 3, 4).index[:3])
    source.write("latest.csv", between(rows, 1, 5))
    assert source.read() == truth(rows)


def test_a_feed_that_is_away_and_a_file_that_is_empty_keep_their_history(source):
    east, west = events(4, "ab"), events(4, "xy", seed=1)
    source.write_days(east, range(3), "east/")
    source.write_days(west, range(3), "west/")
    before = source.read()

    shutil.move(source.path("west"), source.folder / "unmounted")
    source.write(f"east/{day(1)}.csv", b"")
    assert source.read() == before
    assert source.noticed(f"east/{day(1)}.csv", "stays") and source.noticed("west/", "stays")

    shutil.move(source.folder / "unmounted", source.path("west"))
    source.write_days(east, [1, 3], "east/")
    source.write_days(west, [3], "west/")
    assert source.read() == truth(east, west)
    assert source.notices == []


def test_a_source_with_no_file_left_keeps_its_history(source):
    source.write_days(events(3), range(3))
    before = source.read()
    source.remove(*(f"{day(number)}.csv" for number in range(3)))
    assert source.read() == before
    assert source.noticed("no longer has", "withdraw")


def test_a_partition_that_a_job_writes_again_replaces_its_day(source):
    def overwrite(number, rows, job, parts):
        shutil.rmtree(source.path(f"date={day(number)}"), ignore_errors=True)
        for part in range(parts):
            source.write(f"date={day(number)}/part-{part:05}-{job}.c000.parquet", rows.iloc[part::parts])

    rows = events(3)
    for number in range(3):
        overwrite(number, between(rows, number, number + 1), JOB, 3)
    source.read()
    rows.loc[between(rows, 1, 2).index, "amount"] *= 2
    rows = rows.drop(between(rows, 1, 2).index[::9])
    overwrite(1, between(rows, 1, 2), LATER_JOB, 2)
    assert source.read() == truth(rows)
    assert source.notices == []


def test_late_rows_add_to_a_day_whose_file_has_expired(source):
    rows = events(3)
    late = between(rows, 0.9, 1)
    source.write_days(rows.drop(late.index), range(3))
    source.read()
    source.remove(f"{day(0)}.csv")
    source.write("late.csv", late)
    assert source.read() == truth(rows)


def test_rows_that_may_add_to_lost_ones_or_replace_them_leave_the_day_as_it_is(source):
    rows = events(3)
    source.write_days(rows, range(3))
    before = source.read()
    source.remove(f"{day(1)}.csv")
    source.write("some.csv", between(events(3, seed=5, per_day=12), 1, 2))
    assert source.read() == before
    assert source.noticed("some.csv", f"withdraw FILE --from {day(1)} --to {day(1)}")


def test_a_correction_for_one_customer_leaves_the_others(source):
    rows = events(3)
    source.write_days(rows, range(3))
    source.read()
    theirs = between(rows, 1, 2).query("account == 'b'").index
    rows.loc[theirs, "amount"] /= 2
    source.remove(f"{day(1)}.csv")
    source.write("fixed-b.csv", rows.loc[theirs])
    assert source.read() == truth(rows)


def test_files_that_are_merged_or_moved_count_once(source):
    rows = events(4)
    source.write_days(rows, range(3))
    source.read()
    source.remove(f"{day(0)}.csv", f"{day(1)}.csv")
    source.write("archive/january.parquet", between(rows, 0, 2))
    source.write_days(rows, [3])
    assert source.read() == truth(rows)
    assert source.notices == []


@pytest.mark.parametrize("kept", [1, 3])
def test_a_meter_keeps_its_use_when_its_earlier_readings_expire(source, kept):
    times = pd.date_range(instant(0), instant(6), freq="h", inclusive="left")
    readings = pd.DataFrame({"account": "m", "at": times, "amount": 1000.0 + 2 * pd.RangeIndex(len(times))})
    source.configure({"cumulative": "amount"}, metrics={"use": "sum(amount)"})
    source.write_days(readings, range(4))
    before = source.read()
    for number in (4, 5):
        source.remove(*(path.name for path in sorted(source.path("").iterdir())[:-kept]))
        source.write_days(readings, [number])
        found = source.read()
    assert before.items() < found.items()
    assert list(found.values()) == [2] * (len(times) - 1)

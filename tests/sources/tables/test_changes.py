"""History follows a table through its updates, deletes and compactions, and outlives its retention."""

import pandas as pd
import pytest

from offkilter import OffkilterError
from offkilter.series.withdraw import withdraw_range
from offkilter.store import Store
from tests.pipelines import features
from tests.series.history.source import between, day, events, instant, truth
from tests.sources.tables.writers import Delta


def at(days):
    return f"'{instant(days).round('s').isoformat()}'"


def test_history_is_what_the_table_holds(source, table):
    rows = events(6)
    source.configure(table.keys)
    for number in range(5):
        table.append(between(rows, number, number + 1))
    assert source.read() == truth(between(rows, 0, 5))

    table.append(between(rows, 5, 6))
    assert "Read 1" in features(source.file, source.spark).summary[0]  # a day has about 120 rows

    # A whole file goes, most of a day goes, and equal rows come. In files, none of that could be taken at its word.
    table.delete(f"account = 'a' AND at >= {at(2)} AND at < {at(3)}")
    table.delete(f"at >= {at(4.1)} AND at < {at(5)}")
    table.append(twice := between(rows, 3, 4))
    gone = pd.concat([between(rows, 2, 3).query("account == 'a'"), between(rows, 4.1, 5)])
    now = pd.concat([rows.drop(gone.index), twice])
    assert (source.read(), source.noticed("history")) == (truth(now), [])

    days = Store.of(source.pipeline).latest().sources.days
    table.compact()
    assert source.read() == truth(now)
    assert Store.of(source.pipeline).latest().sources.days == days

    table.delete("account = 'b'")
    assert source.read() == truth(now.query("account != 'b'"))


def test_retention_loses_nothing_wherever_it_cuts(source, table):
    rows = events(7)
    source.configure(table.keys)
    table.append(between(rows, 0, 6))
    source.read()
    for cut in (0.4, 2):
        table.delete(f"at < {at(cut)}")
        assert (source.read(), source.notices) == (truth(between(rows, 0, 6)), [])
    table.delete(f"at < {at(3.6)}")
    table.append(between(rows, 6, 7))
    table.compact()
    assert (source.read(), source.notices) == (truth(rows), [])
    assert withdraw_range(source.pipeline, day(2), day(4)).unsupplied == [day(2), day(3)]
    assert source.read() == truth(rows)


def test_late_rows_that_retention_leaves_behind_do_not_replace_their_days(source, tmp_path):
    rows, table = events(6), Delta(tmp_path / "lake", ["loaded"])
    rows["loaded"] = [(time - instant(0)).days + 3 * (place % 20 == 0) for place, time in enumerate(rows["at"])]
    source.configure(table.keys)
    table.append(rows)
    source.read()
    table.delete("loaded < 3")
    assert (source.read(), source.notices) == (truth(rows), [])


def test_a_row_with_a_mistyped_date_does_not_hide_the_retention(source, tmp_path):
    rows, table = events(5), Delta(tmp_path / "lake")
    source.configure(table.keys)
    table.append(rows)
    source.read()
    stray = rows[:1].assign(at=instant(-400))
    for cut in (1.5, 2.6):
        table.delete(f"at < {at(cut)}")
        table.append(stray)
        assert (source.read(), source.noticed("has lost")) == (truth(rows, stray), [])


def test_a_later_day_that_is_deleted_stays_until_it_is_withdrawn(source, table):
    rows = events(4)
    source.configure(table.keys)
    table.append(rows)
    source.read()
    table.delete(f"at >= {at(2)} AND at < {at(3)}")
    assert source.read() == truth(rows)
    assert source.noticed(f"has lost its rows of {day(2)}", "offkilter withdraw")
    withdraw_range(source.pipeline, day(2), day(2), yes=True)
    assert (source.read(), source.notices) == (truth(between(rows, 0, 2), between(rows, 3, 4)), [])


def test_two_rows_with_one_id_must_be_equal_whichever_files_they_are_in(source, tmp_path):
    rows, table = events(2).reset_index(names="line"), Delta(tmp_path / "lake")
    source.configure(table.keys | {"id": "line"})
    table.append(rows)
    table.append(rows[:50])
    assert source.read() == truth(rows)
    table.append(rows[60:61].assign(amount=1.0))
    with pytest.raises(OffkilterError, match='lake has different rows with the id "60"'):
        source.read()


def test_a_pipeline_moves_from_files_to_a_table_with_its_history(source, table):
    rows = events(5)
    source.configure()
    source.write_days(rows, range(4))
    source.read()
    table.append(between(rows, 1, 5))
    source.configure(table.keys)
    assert (source.read(), source.notices) == (truth(rows), [])

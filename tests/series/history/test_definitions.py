"""Changes to the pipeline file, when old days can not be read again."""

import shutil

import pytest

from offkilter import OffkilterError
from offkilter.series.withdraw import unsupplied_days
from offkilter.store import Store
from tests.pipelines import features, write_pipeline
from tests.series.history.source import METRICS, between, day, events, truth


@pytest.fixture
def rows(source):
    """Four days in history, of which the source still has the last two."""
    rows = events(5)
    source.write_days(rows, range(4))
    source.read()
    source.remove(f"{day(0)}.csv", f"{day(1)}.csv")
    return rows


def test_history_that_no_longer_applies_is_set_aside_until_the_change_is_undone(source, rows):
    source.configure({"where": "amount > 500"})
    assert source.read() == truth(between(rows, 2, 4).query("amount > 500"))
    assert source.noticed(f"2 days ({day(0)} to {day(1)})", "set aside")
    source.configure()
    source.write_days(rows, [4])
    assert source.read() == truth(rows)
    assert source.notices == []


def test_a_fragment_of_a_lost_day_does_not_pass_for_the_day(source):
    rows = events(4)
    source.write_days(rows, [0, 1, 3])
    source.write(f"{day(2)}.csv", between(rows, 1.3, 3))
    source.read()
    source.remove(f"{day(1)}.csv")
    source.configure({"where": "amount > 500"})
    assert source.read() == truth(*(between(rows, *days).query("amount > 500") for days in [(0, 1), (2, 4)]))
    assert source.noticed(f"1 day ({day(1)})", "set aside")
    source.configure()
    assert source.read() == truth(rows)

    cut = source.path(f"{day(3)}.csv")
    source.write(cut.name, cut.read_bytes()[:-1500])
    for is_news in (True, False):
        lacking = unsupplied_days(source.pipeline, Store.of(source.pipeline).latest(), list(map(day, range(4))))
        assert lacking == [day(1), day(3)]
        assert source.read() == truth(rows)
        assert bool(source.noticed("is cut short", "stays")) == is_news


def test_a_new_metric_leaves_the_others_their_history(source, rows):
    source.configure(metrics={"largest": "max(amount)", "sales": "sum(amount)", "orders": "count(*)"})
    found = source.read()
    kept = {(*key[:2], key[2].replace("spend", "sales")): value for key, value in truth(between(rows, 0, 4)).items()}
    assert kept.items() < found.items()
    known = {time.date() for (_, time, metric), value in found.items() if metric == "largest" and value is not None}
    assert known == {day(2), day(3)}


def test_a_copy_of_the_file_that_reads_other_data_is_refused(source, rows):
    before = source.history()
    other = source.folder / "other"
    other.mkdir()
    events(5, seed=9).to_csv(other / "all.csv", index=False)
    copy = source.folder / "copy.yaml"
    copy.write_text(source.file.read_text().replace("path: data", "path: other"))
    with pytest.raises(OffkilterError, match=r"copy\.yaml reads .*other, but .* belongs to .*orders\.yaml"):
        features(copy, source.spark)
    assert source.history() == before


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_new_path_is_accepted_if_the_old_one_is_gone_or_its_rows_agree(source, rows, move):
    source.write_days(rows, [4])
    move(source.path(""), source.folder / "moved")
    write_pipeline(source.folder, {"path": "moved"}, metrics=METRICS)
    assert source.read() == truth(rows)
    assert source.notices == []

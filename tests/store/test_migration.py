"""A store of format 1 becomes one of format 2 with its next run, whatever has happened to its source since."""

import json
import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from offkilter import files
from offkilter.config import load_pipeline
from offkilter.store import Store
from offkilter.store.manifest import FORMAT
from tests.pipelines import day_of_orders, rows_of, run_day, write_rows

NEXT = date(2025, 3, 12)


class Killed(BaseException):
    pass


@pytest.fixture
def file(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "formats" / "1", tmp_path / "copy") / "orders.yaml"


def orders_by_day(file):
    history = pd.DataFrame(rows_of(file, "history", metric="orders"))
    return history.groupby(["customer", history["time"].dt.date])["actual"].sum().to_dict()


def counted(rows):
    return rows.groupby(["account", rows["at"].dt.date]).size().to_dict()


def stored_format(file):
    store = Store.of(load_pipeline(file))
    return json.loads(files.read(store.manifest_uri(store.latest().number)))["format"]


def test_days_whose_rows_are_gone_stay_and_a_corrected_day_is_replaced(file, spark):
    old = pd.read_parquet(file.parent / "data" / "orders.parquet")
    incidents = rows_of(file, "incidents")
    corrected = old[old["at"].dt.date == date(2025, 3, 11)].iloc[::-1].drop(old.index[-20:-17])
    new = day_of_orders(NEXT, sorted(set(old["account"])))
    (file.parent / "data" / "orders.parquet").unlink()
    write_rows(file.parent, "2025-03-11", corrected)
    write_rows(file.parent, "2025-03-12", new)
    run_day(file, spark, NEXT)
    assert orders_by_day(file) == counted(old) | counted(corrected) | counted(new) != counted(old) | counted(new)
    assert rows_of(file, "incidents", day=date(2025, 3, 10)) == incidents
    assert stored_format(file) == FORMAT


def test_a_kill_before_or_after_the_new_manifest_leaves_a_whole_store(file, spark, monkeypatch):
    history, incidents = orders_by_day(file), rows_of(file, "incidents")
    for step, folder, format_after in (("create", "manifests", 1), ("write", "manifest-copies", FORMAT)):

        def die(uri, content, real=getattr(files, step), folder=folder):  # noqa: B008
            if f"/{folder}/" in uri:
                raise Killed
            return real(uri, content)

        with monkeypatch.context() as patch:
            patch.setattr(files, step, die)
            with pytest.raises(Killed):
                run_day(file, spark, date(2025, 3, 11), score_only=True)
        assert stored_format(file) == format_after
        assert orders_by_day(file) == history
        assert rows_of(file, "incidents", day=date(2025, 3, 10)) == incidents
    run_day(file, spark, date(2025, 3, 11), score_only=True)
    assert orders_by_day(file) == history

"""Fixtures for tests that need a store with a scored day."""

import shutil

import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app
from offkilter.cli.commands import maintenance
from tests.pipelines import run_day
from tests.shop import Shop


@pytest.fixture(scope="session")
def _scored_shop(tmp_path_factory, spark):
    shop = Shop(tmp_path_factory.mktemp("shop"), spark)
    shop.deliver_history()
    shop.run(0)
    saved = tmp_path_factory.mktemp("saved") / "shop"
    shutil.copytree(shop.folder, saved)
    return shop, saved


@pytest.fixture
def shop(_scored_shop):
    """Six weeks of orders, with day 0 scored. Whatever a test changes is put back."""
    shop, saved = _scored_shop
    history = shop.folder / "data" / "history.parquet"
    for path in [*shop.folder.iterdir(), *history.parent.iterdir()]:
        if path not in (history, history.parent):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    # The history file stays in place, since a copy would count as changed.
    shutil.copytree(saved, shop.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(history.name))
    return shop


@pytest.fixture
def command(spark, monkeypatch):
    """Calls `offkilter`, whose runs use the tests' Spark session."""
    monkeypatch.setattr(maintenance, "run_pipeline", lambda file, day: run_day(file, spark, day))
    return lambda *words: CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)

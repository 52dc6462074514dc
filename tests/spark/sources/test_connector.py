"""A new type of source takes one module and one line in the registry."""

from dataclasses import replace
from datetime import date

import pytest

from offkilter import OffkilterError
from offkilter.config import load_pipeline
from offkilter.config.source import SOURCES
from offkilter.run.plan import load_plan
from offkilter.run.planner import make_plan
from offkilter.sources.connector import connector_of
from offkilter.sources.files.connector import FileConnector
from offkilter_spark.job import run_stage
from tests.pipelines import features, request_for, rows_of, write_pipeline
from tests.spark.sources.generated import GeneratedConnector

GENERATED = {"path": None, "first_day": date(2025, 3, 3), "days": 2}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(SOURCES, "addresses", {"generated": "tests.spark.sources.generated:SOURCE"} | SOURCES.addresses)


def test_the_keys_tell_the_type_and_outlive_the_plan(tmp_path):
    assert type(connector_of(load_pipeline(write_pipeline(tmp_path)))) is FileConnector
    pipeline = load_pipeline(write_pipeline(tmp_path, GENERATED))
    assert type(connector_of(pipeline)) is GeneratedConnector
    assert load_plan(make_plan(pipeline, request_for()).uri).pipeline.source == pipeline.source
    with pytest.raises(OffkilterError, match='source: unknown key "delimiter"'):
        load_pipeline(write_pipeline(tmp_path, GENERATED | {"delimiter": ";"}))
    with pytest.raises(OffkilterError, match=r'source: unknown key "dyas"\. Did you mean "days"'):
        load_pipeline(write_pipeline(tmp_path, GENERATED | {"days": None, "dyas": 2}))


def test_a_type_with_the_keys_of_another_is_asked_first(tmp_path, monkeypatch):
    as_files = replace(SOURCES["generated"], keys=SOURCES["files"].keys)
    monkeypatch.setattr("tests.spark.sources.generated.SOURCE", as_files)
    monkeypatch.setattr(GeneratedConnector, "recognises", lambda self: self.pipeline.source.path.endswith("lake"))
    for path, expected in {"lake": GeneratedConnector, "data": FileConnector}.items():
        assert type(connector_of(load_pipeline(write_pipeline(tmp_path, {"path": path})))) is expected


def test_anomaly_features_read_only_what_is_new(tmp_path, spark):
    for days, summary in {2: "Read 48 rows from 2 files.", 3: "Read 24 rows from 1 file."}.items():
        file = write_pipeline(tmp_path, GENERATED | {"days": days}, metrics={"spend": "sum(amount)"}, every="1d")
        assert summary in features(file, spark).summary
    history = rows_of(file, "history")
    assert sorted((row["customer"], row["actual"]) for row in history) == [("0", 132)] * 3 + [("1", 144)] * 3


@pytest.mark.parametrize("keys", [{}, {"features": {"series": {"amount": "max"}}}], ids=["rows", "series"])
def test_supervised_features(tmp_path, spark, keys):
    model = {"coefficients": {"amount_max" if keys else "amount": 1}}
    file = write_pipeline(tmp_path, GENERATED, kind="supervised", model=model, **keys)
    output = run_stage(make_plan(load_pipeline(file), request_for()), "features", spark)
    assert "Read 48 rows from 2 files." in output.summary

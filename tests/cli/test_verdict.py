import pytest
from typer.testing import CliRunner

from offkilter.anomaly.incidents.verdicts import current_verdicts
from offkilter.cli import build_app
from offkilter.store import Store
from tests.review.stores import LAST_DAY, incident, orders_pipeline, publish


@pytest.fixture
def pipeline(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, incidents=[incident("a", "acme")])
    return pipeline


def verdict(pipeline, *arguments):
    result = CliRunner().invoke(build_app(), ["verdict", pipeline.file, *arguments])
    rows = current_verdicts(Store.of(pipeline)).to_pylist()
    return result, [(row["verdict"], row["until"], row["user"]) for row in rows]


def test_verdicts_are_recorded_and_undone(pipeline, monkeypatch):
    monkeypatch.setenv("LOGNAME", "analyst")
    assert verdict(pipeline, "a", "False-Alarm")[1] == [("false_alarm", None, "analyst")]
    assert verdict(pipeline, "a", "mute", "--until", "2025-03-31", "--user", "ops")[1] == [("mute", LAST_DAY, "ops")]
    assert verdict(pipeline, "a", "undo")[1] == [("false_alarm", None, "analyst")]


def test_a_mute_without_a_date_names_the_option(pipeline):
    result, current = verdict(pipeline, "a", "mute")
    assert "--until" in str(result.exception) and current == []

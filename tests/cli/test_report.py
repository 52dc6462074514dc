from typer.testing import CliRunner

from offkilter.cli import build_app
from tests.review.stores import incident, orders_pipeline, publish


def report(*arguments):
    return CliRunner().invoke(build_app(), ["report", *arguments])


def test_the_report_is_written_and_its_path_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline, path = orders_pipeline(tmp_path), tmp_path / "orders-report.html"
    assert report(pipeline.file).stdout == f"{path}\n"
    assert "No results yet" in path.read_text(encoding="utf-8")
    publish(pipeline, incidents=[incident("a", "acme")])
    report(pipeline.file)
    assert "412 orders" in path.read_text(encoding="utf-8")


def test_a_slip_of_the_hand_overwrites_no_other_kind_of_file(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    assert "must end in .html" in str(report(pipeline.file, "--out", pipeline.file).exception)
    assert "metrics" in (tmp_path / "orders.yaml").read_text()

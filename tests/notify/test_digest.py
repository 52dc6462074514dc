from offkilter.cli.running import print_summary
from offkilter.config import load_pipeline
from tests.notify.runs import finished_run, notify
from tests.pipelines import write_pipeline
from tests.review.toys import toy_pipeline


def test_a_supervised_run_sends_its_summary_once(tmp_path):
    pipeline = load_pipeline(write_pipeline(tmp_path, kind="supervised", label="y", notify=[{"connection": "mail"}]))
    plan = finished_run(pipeline, summary=["AUC 0.96."])
    assert notify(plan)["mail"].closing == ["AUC 0.96."]
    assert notify(plan) == {}


def test_a_kind_without_a_digest_says_that_a_run_finished(tmp_path, monkeypatch, capsys):
    pipeline = toy_pipeline("plain", tmp_path, monkeypatch, notify=[{"connection": "mail"}])
    message = notify(finished_run(pipeline, summary=["Did <all> of it."]))["mail"]
    assert (message.subject, message.json("/")["url"]) == ("orders: a run finished", "/health")
    assert "Did &lt;all&gt; of it." in message.email("/") and len(message.slack_blocks("/")) == 2
    plan = finished_run(pipeline, summary=["Did\x1bmost."], notices=["A file is missing."])
    assert notify(plan)["mail"].subject == "orders: 1 notice"
    assert notify(plan) == notify(finished_run(pipeline)) == {}
    print_summary(plan)
    assert capsys.readouterr().err == "Did most.\nA file is missing.\n"

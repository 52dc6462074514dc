"""check_source in whole DAG runs, whose steps are scripted."""

from datetime import UTC, date, datetime

import pytest

from offkilter import files
from tests.airflow.runs import pipeline_dag, run
from tests.rehearsal.account import DAY, emr_pipeline, published_days

pytestmark = pytest.mark.usefixtures("fast_polling")

CHICAGO = {"timezone": "America/Chicago"}


def test_a_manual_run_without_a_date_is_for_the_last_complete_day(emr, aws, tmp_path):
    file = emr_pipeline(tmp_path, aws, source=CHICAGO)
    assert run(pipeline_dag(file), datetime(2025, 3, 3, 3, tzinfo=UTC)).state == "success"
    assert [(plan.day, plan.catch_up) for plan in emr.runner.plans] == [(None, True)]


def test_an_hourly_run_scores_the_buckets_that_have_closed(emr, aws, tmp_path):
    file = emr_pipeline(tmp_path, aws, source=CHICAGO, keys={"schedule": "10 * * * *"})
    assert run(pipeline_dag(file), datetime(2025, 3, 3, 16, 10, tzinfo=UTC)).state == "success"
    assert [(plan.day, plan.until) for plan in emr.runner.plans] == [(DAY, datetime(2025, 3, 3, 16, tzinfo=UTC))]


def test_late_data_is_waited_for_and_then_is_one_message_with_no_cluster(emr, aws, tmp_path):
    file = emr_pipeline(tmp_path, aws, source={"ready": {"marker": f"{aws}/ready/{{day}}", "timeout": "2s"}})
    dag, checks = pipeline_dag(file), []
    dag.get_task("check_source").on_execute_callback.append(checks.append)
    outcome = run(dag, date=str(DAY))
    [(task, message)] = outcome.errors
    assert (outcome.state, task, len(checks)) == ("failed", "check_source", 2)
    assert f"there is no {aws}/ready/{DAY} yet" in message
    assert not emr.calls


def test_data_that_arrives_during_the_wait_is_scored(emr, aws, tmp_path):
    file = emr_pipeline(tmp_path, aws, source={"ready": {"marker": f"{aws}/ready"}})
    dag, arrivals = pipeline_dag(file), iter(["something else", "ready"])
    dag.get_task("check_source").on_execute_callback.append(lambda _: files.write(f"{aws}/{next(arrivals)}", b""))
    assert run(dag, date=str(DAY)).state == "success"
    assert published_days(file) == [DAY]


def test_a_closed_day_passes_quietly(emr, aws, tmp_path, monkeypatch):
    from offkilter.errors import NothingToDo

    def closed(pipeline, request):
        raise NothingToDo(f"{date(2025, 3, 8)} is a closed day.")

    monkeypatch.setattr("offkilter.run.planner.make_plan", closed)
    outcome = run(pipeline_dag(emr_pipeline(tmp_path, aws)))
    assert (outcome.state, set(outcome.states.values()), outcome.errors) == ("success", {"skipped"}, [])
    assert not emr.calls


@pytest.mark.parametrize(
    ("form", "message"),
    [({"force": True, "score_only": True}, "Choose one"), ({"date": "2999-01-01"}, "is not complete")],
)
def test_a_form_that_makes_no_sense_is_refused(emr, aws, tmp_path, form, message):
    outcome = run(pipeline_dag(emr_pipeline(tmp_path, aws)), **form)
    assert [(task, message in said) for task, said in outcome.errors] == [("check_source", True)]

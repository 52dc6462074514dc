from offkilter.presentation.results import Results
from offkilter.review.run_times import RunState, run_times
from offkilter.run.folder import leave_remark
from offkilter.store import Store
from offkilter.store.timings import record_timing
from tests.review.reading import html_of, text_of
from tests.review.stores import LAST_DAY, orders_pipeline


def test_run_times_add_up_the_tries_and_show_a_run_that_published_nothing(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    for run, stage, status, seconds in [
        ("first", "train", "failed", 10),
        ("first", "train", "success", 50),
        ("first", "cluster", "success", 300),
        ("second", "features", "failed", 5),
    ]:
        record_timing(Store.of(pipeline), run, LAST_DAY, stage, status, seconds)
    second, first = run_times(Results.latest(pipeline))["runs"]
    assert (first.seconds["train"], first.cluster_minutes, first.state) == (60, 5, "unfinished")
    assert second.failed_stage == "features"
    leave_remark(Store.of(pipeline), "second", "No <b>column</b>.")
    page = html_of(pipeline, "health")
    assert "The last run failed in features" in text_of(page) and "No &lt;b&gt;column" in page


def test_health_goes_by_the_scheduler_for_runs_that_wait_or_have_not_ended(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    record_timing(Store.of(pipeline), "retried", LAST_DAY, "train", "failed", 10)
    leave_remark(Store.of(pipeline), "late", "No data has arrived.")
    states = [RunState("retried", "running", None), RunState("late", "waiting", None)]
    page = text_of(html_of(pipeline, "health", run_states=lambda: states))
    assert "Running" in page and "Waiting No data has arrived." in page and "failed" not in page

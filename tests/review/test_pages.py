import csv
import html
import io
import re
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest

from offkilter import files
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.buckets import day_start
from offkilter.config import load_pipeline
from offkilter.review.health import anomaly_health
from offkilter.review.incident_views import find_incident, incident_view
from offkilter.review.incidents import Filter
from offkilter.review.links import Links
from offkilter.review.pages import NotFound, Pages
from offkilter.review.results import Results
from offkilter.review.run_times import RunState, run_times
from offkilter.run.remarks import leave_remark
from offkilter.store import Store
from offkilter.store.manifest import Output, Scored
from offkilter.store.timings import record_timing
from tests.pipelines import write_pipeline
from tests.review.stores import LAST_DAY, ODD_IDS, ZONE, incident, orders_pipeline, publish, publish_fleet


def pages_of(pipeline):
    return Pages(Results.latest(pipeline), Links("/review/"), can_judge=True)


def text_of(page):
    body = re.sub(r"<(style|script)>.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    pipeline = orders_pipeline(tmp_path_factory.mktemp("odd"))
    incidents = [incident(f"i{number}", id, description=f"{id} did it.") for number, id in enumerate(ODD_IDS)]
    publish_fleet(pipeline, ODD_IDS, 9, incidents)
    return pages_of(pipeline)


@pytest.mark.parametrize("id", ODD_IDS)
def test_a_customers_text_stays_text_on_every_page(odd, id):
    own = odd.incident(f"i{ODD_IDS.index(id)}")
    for page in (odd.incidents(Filter(customer=id)), own, odd.customers(id), odd.customer(id)):
        assert id in text_of(page)
        assert "<b>x</b>" not in page


def test_the_csv_has_the_filtered_incidents_and_no_formula(odd):
    [row] = csv.DictReader(io.StringIO(odd.incidents_csv(Filter(customer="=")).decode()))
    assert (row["customer"], row["description"]) == ("'=1+1", "'=1+1 did it.")


@pytest.mark.parametrize(
    ("first", "second", "actual"),
    [
        ({"metric": "price"}, {"metric": "price", "actual": 400.0}, "406"),
        ({"metric": "price", "kind": "mix"}, {"metric": "price", "kind": "mix"}, "824"),
        ({}, {"metric": "price"}, ""),
        ({}, {"kind": "drift"}, ""),
    ],
)
def test_the_csv_combines_the_figures_of_days_only_where_they_measure_one_thing(tmp_path, first, second, actual):
    pipeline = orders_pipeline(tmp_path, metrics={"orders": "count(*)", "price": "avg(amount)"})
    days = [incident("a", "acme", LAST_DAY - timedelta(days=1), **first), incident("a", "acme", **second)]
    publish(pipeline, incidents=days)
    [row] = csv.DictReader(io.StringIO(pages_of(pipeline).incidents_csv(Filter()).decode()))
    assert row["actual"] == actual


def test_a_fleet_incident_shows_the_members_of_the_day_asked_for_first(tmp_path):
    pipeline, yesterday = orders_pipeline(tmp_path), LAST_DAY - timedelta(days=1)
    rows = [incident("fleet", None, day) for day in (yesterday, LAST_DAY)]
    rows += [incident("m1", "c1", yesterday, parent="fleet", surprise=9.0), incident("m2", "c2", parent="fleet")]
    publish(pipeline, incidents=rows)
    results = Results.latest(pipeline)
    view = incident_view(results, find_incident(results, "fleet", LAST_DAY))
    assert (view["subject"].id, [each.id for each in view["members"]]) == ("m2", ["m2", "m1"])


def test_what_is_not_published_is_not_found(odd):
    for page in (odd.incident, odd.customer):
        with pytest.raises(NotFound):
            page("nope")


def test_pages_say_why_they_are_empty(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    pages = pages_of(pipeline)
    assert all("No results yet" in page for page in (pages.incidents(Filter()), pages.customers(), pages.health()))
    publish_fleet(pipeline, ["acme"], 1)
    pages = pages_of(pipeline)
    assert "Nothing unusual" in pages.incidents(Filter())
    assert "No incident matches" in pages.incidents(Filter(kind="mix"))
    assert "Not scored" in pages.incidents(Filter(day=LAST_DAY - timedelta(days=1)))


def test_a_day_on_which_everyone_is_still_learning_is_no_all_clear(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, scored=[LAST_DAY], customers=[{"customer": "acme", "day": LAST_DAY, "status": "learning"}])
    text = text_of(pages_of(pipeline).incidents(Filter()))
    assert "Nothing unusual" not in text and "1 learning" in text


def test_every_incident_is_on_exactly_one_page(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, incidents=[incident(f"i{number}", f"c{number}") for number in range(45)])
    pages = pages_of(pipeline)
    listed = [re.findall(r'/incidents/(i\d+)" data-key', pages.incidents(Filter(), page)) for page in (1, 2, 3)]
    assert [len(ids) for ids in listed] == [20, 20, 5]
    assert len({id for ids in listed for id in ids}) == 45


def test_an_incidents_page_shades_its_hours_and_compares_its_mix(tmp_path):
    pipeline, row = orders_pipeline(tmp_path), incident("a", "acme")
    earlier = LAST_DAY - timedelta(days=2)
    breakdown = [
        {"customer": "acme", "dimension": "product", "day": day, "time": time, "value": value, "events": events}
        for day, time, value, events in [
            (earlier, day_start(earlier, ZONE), "valves", 1),
            (earlier, day_start(earlier, ZONE), "pipes", 9),
            (LAST_DAY, row["start"], "valves", 3),
            (LAST_DAY, row["start"], "pipes", 1),
            (LAST_DAY, row["end"], "pipes", 100),
        ]
    ]
    publish_fleet(pipeline, ["acme"], 9, [row], breakdown=breakdown)
    results = Results.latest(pipeline)
    view = incident_view(results, find_incident(results, "a"))
    assert view["mix"]["shares"] == [("valves", 0.75, 0.1), ("pipes", 0.25, 0.9)]
    assert [line[0] for line in view["buckets"]] == [f"Mon 31 Mar {hour}:00" for hour in ("09", "10", "11")]
    [(left, width)] = view["charts"][0][1].stripes["incident"]
    assert (left, width) == pytest.approx((100 * (7 * 24 + 9) / (8 * 24), 100 * 3 / (8 * 24)), abs=0.02)


def test_health_counts_an_incident_once_against_the_budget_of_scored_customers(tmp_path):
    pipeline = orders_pipeline(tmp_path, alerts={"per_customer_month": 0.3})
    days = [LAST_DAY - timedelta(days=1), LAST_DAY]
    statuses = ["scored"] * 5 + ["learning"] * 2 + ["failed"]
    customers = [
        {"customer": f"c{number}", "day": day, "status": status, "reason": f"Because of {status}."}
        for day in days
        for number, status in enumerate(statuses)
    ]
    members = [incident(f"m{number}", f"c{number}", parent="fleet") for number in range(3)]
    incidents = [incident("long", "c4", day) for day in days] + [incident("fleet", None), *members]
    models = [
        {"customer": f"c{number}", "metric": "orders", "type": "lightgbm", "holdout_loss": loss, "baseline_loss": base}
        for number, (loss, base) in enumerate([(1.0, 2.0), (3.0, 4.0), (2.0, 2.0), (0.0, 0.0), (None, None)])
    ]
    publish(pipeline, customers=customers, incidents=incidents, model_version={"models": models})
    record_verdict(Store.of(pipeline), "fleet", "false_alarm", "user")
    health = anomaly_health(Results.latest(pipeline))
    assert health["statuses"] == {"scored": 5, "learning": 2, "inactive": 0, "unknown": 0, "failed": 1}
    alerts = health["alerts"]
    assert (alerts["new"], alerts["rate"], alerts["budget"]) == pytest.approx((2, 6, 0.1))
    assert alerts["verdicts"] == {None: 1, "false_alarm": 1}
    assert (health["models"]["median"], health["models"]["lines"][0]["better"]) == pytest.approx((0.75, 2 / 3))
    assert "c7 Because of failed." in text_of(pages_of(pipeline).health())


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
    assert (first.seconds["train"], first.cluster_minutes, first.status.state) == (60, 5, "unfinished")
    assert second.status.failed_stage == "features"
    leave_remark(Store.of(pipeline), "second", "No <b>column</b>.")
    page = pages_of(pipeline).health()
    assert "The last run failed in features" in text_of(page) and "No &lt;b&gt;column" in page


def test_days_without_data_are_not_the_last_day_scored(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish_fleet(pipeline, ["acme"], 9, [incident("a", "acme")])
    store, missing = Store.of(pipeline), {LAST_DAY + timedelta(days=1): Scored(digest="", missing=True)}
    store.commit(store.latest().apply(Output(scored=missing)), "publish")
    page = text_of(pages_of(pipeline).incidents(Filter()))
    assert "1 incident" in page and "There was no data to score for Tue 1 Apr 2025" in page
    assert "Scored through Mon 31 Mar 2025" in text_of(pages_of(pipeline).health())


def test_health_goes_by_the_scheduler_for_runs_that_wait_or_have_not_ended(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    record_timing(Store.of(pipeline), "retried", LAST_DAY, "train", "failed", 10)
    leave_remark(Store.of(pipeline), "late", "No data has arrived.")
    states = [RunState("retried", "running", None), RunState("late", "waiting", None)]
    page = text_of(replace(pages_of(pipeline), run_states=lambda: states).health())
    assert "Running" in page and "Waiting No data has arrived." in page and "failed" not in page


def test_a_supervised_pipeline_shows_its_curves_matrix_and_features(tmp_path):
    pipeline = load_pipeline(write_pipeline(tmp_path, kind="supervised", label="fraud"))
    assert "No results yet" in pages_of(pipeline).incidents(Filter())
    figures = {"auc": 0.9512, "tp": 30.0, "fn": 10.0, "fp": 6.0, "tn": 54.0}
    cells = [("no", "no", 54), ("no", "yes", 6), ("yes", "no", 10), ("yes", "yes", 30)]
    model_version = {
        "evaluation": pa.table({"metric": list(figures), "value": list(figures.values())}),
        "models": [
            {"customer": None, "type": "lightgbm", "params": "{}", "reason": "It fits in memory."},
            {"customer": "acme", "type": "pooled"},
        ],
        "curves": [{"curve": curve, "x": x, "y": x**0.2} for curve in ("roc", "pr") for x in (0.0, 0.5, 1.0)],
        "confusion": [dict(zip(("actual", "predicted", "count"), cell, strict=True)) for cell in cells],
        "importance": [{"feature": "Net (£)", "importance": 1.0}, {"feature": "<b>x</b>", "importance": 3.0}],
    }
    publish(pipeline, model_version=model_version)
    text = text_of(pages_of(pipeline).health())
    for part in ("AUC 0.951", "ROC curve", "Precision-recall curve", "no 54 90% 6 10% yes 10 25% 30 75%"):
        assert part in text
    assert "It fits in memory. Customers by model: 1 pooled." in text
    assert "<b>x</b> 75% Net (£) 25%" in text


def test_pages_read_s3_through_the_connection_of_their_own_request(tmp_path, aws):
    import boto3

    pipeline, client = orders_pipeline(tmp_path, store=aws), boto3.client("s3")
    publish_fleet(pipeline, ["acme"], 2, [incident("a", "acme")])
    record_verdict(Store.of(pipeline), "a", "real", "someone")
    files.use_s3_client(lambda: pytest.fail("The process's default client was used."))
    with files.through_s3_client(client):
        assert "Real by someone" in text_of(pages_of(pipeline).incident("a"))

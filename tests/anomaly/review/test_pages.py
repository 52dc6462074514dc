import csv
import io
import re
from datetime import timedelta

import pytest

from offkilter import files
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.filters import IncidentFilter
from offkilter.anomaly.review.health import anomaly_health
from offkilter.anomaly.review.incident_views import find_incident, incident_view
from offkilter.anomaly.tables import TOO_WIDE
from offkilter.buckets import day_start
from offkilter.review.pages import NotFound
from offkilter.store import Store
from offkilter.store.manifest import Output, Scored
from tests.review.reading import html_of, open_pages, text_of
from tests.review.stores import LAST_DAY, ODD_IDS, ZONE, incident, orders_pipeline, publish, publish_fleet


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    pipeline = orders_pipeline(tmp_path_factory.mktemp("odd"))
    incidents = [incident(f"i{number}", id, description=f"{id} did it.") for number, id in enumerate(ODD_IDS)]
    publish_fleet(pipeline, ODD_IDS, 9, incidents)
    return pipeline


@pytest.mark.parametrize("id", ODD_IDS)
def test_a_customers_text_stays_text_on_every_page(odd, id):
    asked = {
        "incidents": IncidentFilter(customer=id),
        "incident": f"i{ODD_IDS.index(id)}",
        "customers": id,
        "customer": id,
    }
    for page in (html_of(odd, name, argument) for name, argument in asked.items()):
        assert id in text_of(page)
        assert "<b>x</b>" not in page


def test_the_csv_has_the_filtered_incidents_and_no_formula(odd):
    [row] = csv.DictReader(io.StringIO(open_pages(odd).incidents_csv(IncidentFilter(customer="=")).body.decode()))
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
    [row] = csv.DictReader(io.StringIO(open_pages(pipeline).incidents_csv(IncidentFilter()).body.decode()))
    assert row["actual"] == actual


def test_a_fleet_incident_shows_the_members_of_the_day_asked_for_first(tmp_path):
    pipeline, yesterday = orders_pipeline(tmp_path), LAST_DAY - timedelta(days=1)
    rows = [incident("fleet", None, day) for day in (yesterday, LAST_DAY)]
    rows += [incident("m1", "c1", yesterday, parent="fleet", surprise=9.0), incident("m2", "c2", parent="fleet")]
    publish(pipeline, incidents=rows)
    results = AnomalyResults.latest(pipeline)
    view = incident_view(results, find_incident(results, "fleet", LAST_DAY)).values
    assert (view["subject"].id, [each.id for each in view["members"]]) == ("m2", ["m2", "m1"])


def test_a_kind_of_incident_that_the_pages_do_not_know_goes_by_its_own_name(tmp_path):
    pipeline, fields = orders_pipeline(tmp_path), {"kind": "price_drop", "actual": None, "drivers": None}
    days = [incident("a", "acme", day, **fields) for day in (LAST_DAY - timedelta(days=1), LAST_DAY)]
    publish_fleet(pipeline, ["acme", "bolt"], 2, [*days, incident("b", "bolt")])
    listed = html_of(pipeline, "incidents", IncidentFilter(kind="price_drop"))
    assert '<option value="price_drop" selected>price_drop</option>' in listed and "bolt" not in listed
    for page in (listed, html_of(pipeline, "incident", "a"), html_of(pipeline, "customer", "acme")):
        assert '<span class="tag kind">price_drop</span>' in page
    [row] = csv.DictReader(
        io.StringIO(open_pages(pipeline).incidents_csv(IncidentFilter(customer="acme")).body.decode())
    )
    assert (row["kind"], row["actual"]) == ("price_drop", "")


def test_what_is_not_published_is_not_found(odd):
    for name in ("incident", "customer"):
        with pytest.raises(NotFound):
            html_of(odd, name, "nope")


def test_pages_say_why_they_are_empty(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    assert all(
        "No results yet" in page
        for page in (
            html_of(pipeline, "incidents", IncidentFilter()),
            html_of(pipeline, "customers"),
            html_of(pipeline, "health"),
        )
    )
    publish_fleet(pipeline, ["acme"], 1)
    assert "Nothing unusual" in html_of(pipeline, "incidents", IncidentFilter())
    assert "No incident matches" in html_of(pipeline, "incidents", IncidentFilter(kind="mix"))
    assert "Not scored" in html_of(pipeline, "incidents", IncidentFilter(day=LAST_DAY - timedelta(days=1)))


def test_a_day_on_which_everyone_is_still_learning_is_no_all_clear(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, scored=[LAST_DAY], customers=[{"customer": "acme", "day": LAST_DAY, "status": "learning"}])
    text = text_of(html_of(pipeline, "incidents", IncidentFilter()))
    assert "Nothing unusual" not in text and "1 learning" in text


def test_every_incident_is_on_exactly_one_page(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish(pipeline, incidents=[incident(f"i{number}", f"c{number}") for number in range(45)])
    listed = [
        re.findall(r'/incidents/(i\d+)" data-key', html_of(pipeline, "incidents", IncidentFilter(), page))
        for page in (1, 2, 3)
    ]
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
    results = AnomalyResults.latest(pipeline)
    view = incident_view(results, find_incident(results, "a")).values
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
    health = anomaly_health(AnomalyResults.latest(pipeline))
    assert health["statuses"] == {"scored": 5, "learning": 2, "inactive": 0, "unknown": 0, "failed": 1}
    alerts = health["alerts"]
    assert (alerts["new"], alerts["rate"], alerts["budget"]) == pytest.approx((2, 6, 0.1))
    assert alerts["verdicts"] == {None: 1, "false_alarm": 1}
    assert (health["models"]["median"], health["models"]["lines"][0]["better"]) == pytest.approx((0.75, 2 / 3))
    assert "c7 Because of failed." in text_of(html_of(pipeline, "health"))


def test_health_lists_the_customers_whose_range_is_too_wide(tmp_path):
    pipeline, reasons = orders_pipeline(tmp_path), {"<wild>": TOO_WIDE, "calm": "Checked against its model."}
    publish(
        pipeline,
        scored=[LAST_DAY],
        customers=[
            {"customer": who, "day": LAST_DAY, "status": "scored", "reason": why} for who, why in reasons.items()
        ],
    )
    page = text_of(html_of(pipeline, "health"))
    assert "1 customer with too wide a range" in page and "<wild>" in page and "calm" not in page


def test_days_without_data_are_not_the_last_day_scored(tmp_path):
    pipeline = orders_pipeline(tmp_path)
    publish_fleet(pipeline, ["acme"], 9, [incident("a", "acme")])
    store, missing = Store.of(pipeline), {LAST_DAY + timedelta(days=1): Scored(digest="", missing=True)}
    store.commit(store.latest().apply(Output(scored=missing)), "publish")
    page = text_of(html_of(pipeline, "incidents", IncidentFilter()))
    assert "1 incident" in page and "There was no data to score for Tue 1 Apr 2025" in page
    assert "Scored through Mon 31 Mar 2025" in text_of(html_of(pipeline, "health"))


def test_pages_read_s3_through_the_connection_of_their_own_request(tmp_path, aws):
    import boto3

    pipeline, client = orders_pipeline(tmp_path, store=aws), boto3.client("s3")
    publish_fleet(pipeline, ["acme"], 2, [incident("a", "acme")])
    record_verdict(Store.of(pipeline), "a", "real", "someone")
    files.use_s3_client(lambda: pytest.fail("The process's default client was used."))
    with files.through_s3_client(client):
        assert "Real by someone" in text_of(html_of(pipeline, "incident", "a"))


def test_an_incident_and_its_customer_show_what_each_cause_contributed(tmp_path):
    pipeline, keys = orders_pipeline(tmp_path), {"metric": "orders", "day": LAST_DAY, "expected": 132.0, "amount": 32.0}
    causes = [keys | {"customer": "acme", "cause": "<b>promo"}, keys | {"customer": "other", "cause": "rain"}]
    publish_fleet(pipeline, ["acme", "other"], 9, [incident("i", "acme")], contributions=causes)
    for page in (html_of(pipeline, "incident", "i"), html_of(pipeline, "customer", "acme")):
        assert "<b>promo, +32%" in text_of(page)
        assert "rain," not in text_of(page)

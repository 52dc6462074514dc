from datetime import timedelta

import pytest

from offkilter.anomaly.incidents.published import describe
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.filters import IncidentFilter, select
from offkilter.store import Store
from tests.review.stores import LAST_DAY, incident, orders_pipeline, publish

YESTERDAY = LAST_DAY - timedelta(days=1)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pipeline = orders_pipeline(tmp_path_factory.mktemp("incidents"))
    incidents = [
        incident("long", "c1", YESTERDAY, surprise=20.0, description="First day."),
        incident("long", "c1", surprise=5.0, description="Second day."),
        incident("old", "c2", YESTERDAY, surprise=4.0),
        incident("quiet", "c2", kind="silence", surprise=7.0),
        incident("fleet", None, surprise=9.0),
        incident("m1", "c3", parent="fleet"),
        incident("m2", "50%_off", parent="fleet"),
    ]
    publish(pipeline, incidents=incidents, profiles=[{"customer": "c2", "name": "Harbor Supply", "owner": "east"}])
    record_verdict(Store.of(pipeline), "quiet", "real", "user")
    return AnomalyResults.latest(pipeline)


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        (IncidentFilter(), ["fleet", "quiet", "long"]),
        (IncidentFilter(day=YESTERDAY), ["long", "old"]),
        (IncidentFilter(days=7), ["long", "fleet", "quiet", "old"]),
        (IncidentFilter(kind="silence"), ["quiet"]),
        (IncidentFilter(kind="spike"), ["fleet", "m1", "m2", "long"]),
        (IncidentFilter(verdict="real"), ["quiet"]),
        (IncidentFilter(verdict="open"), ["fleet", "long"]),
        (IncidentFilter(customer="harbor", days=7), ["quiet", "old"]),
        (IncidentFilter(customer="EAST"), ["quiet"]),
        (IncidentFilter(customer="c3"), ["m1"]),
        (IncidentFilter(customer="%_"), ["m2"]),
        (IncidentFilter(customer="c.*"), []),
    ],
)
def test_incidents_are_filtered_and_ranked(results, wanted, ids):
    assert select(results, wanted)["id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("name", "typed"),
    [("Müller", "muller"), ("Muller", "MÜLLER"), ("Mu\u0308ller", "müller"), ("Łódź", "lodz"), ("Straße", "STRASSE")],
)
def test_a_search_ignores_case_and_accents(tmp_path, name, typed):
    pipeline = orders_pipeline(tmp_path)
    rows = [incident("by id", name), incident("by name", "c1"), incident("other", "Miller")]
    publish(pipeline, incidents=rows, profiles=[{"customer": "c1", "name": name}])
    assert select(AnomalyResults.latest(pipeline), IncidentFilter(customer=typed))["id"].to_pylist() == [
        "by id",
        "by name",
    ]


def test_an_incident_has_the_sentence_of_the_day_asked_for_and_the_span_of_all_its_days(results):
    fleet, quiet, long = describe(results, select(results, IncidentFilter()))
    assert (fleet.title, quiet.title, long.title) == ("2 customers at once", "Harbor Supply", "c1")
    assert (long.description, long.days) == ("Second day.", (YESTERDAY, LAST_DAY))
    assert long.end - long.start == timedelta(hours=27)

"""Which days are scored, on manifests that are made up, without Spark."""

from datetime import timedelta

import pytest

from offkilter.config import load_pipeline
from offkilter.errors import NotReady
from offkilter.run.plan import Plan
from offkilter.series.completeness import Completeness
from offkilter.series.readiness import require_data
from offkilter.series.scoring_plan import plan_scoring
from offkilter.store import Store
from offkilter.store.manifest import DayTotals, Manifest, Scored, Sources
from tests.pipelines import request_for, write_pipeline
from tests.shop import at, day

WEST = "America/Los_Angeles"


@pytest.fixture
def pipeline(tmp_path):
    return load_pipeline(write_pipeline(tmp_path, every="1h"))


def completeness(pipeline, numbers, scored=None):
    full = {"digest": "d", "rows": 2400, "events": 2400, "customers": 50, "by_hour": (100,) * 24}
    days = {day(number): DayTotals(last=at(number, 23, 59), **full) for number in numbers}
    sources = Sources(
        fingerprint=pipeline.data_fingerprint(), zones="", every=pipeline.bucket, listed=at(0, 0), files=(), days=days
    )
    return Completeness(pipeline, Store.of(pipeline), Manifest(sources=sources, scored=scored or {}))


def scoring_plan(found, number, zones=()):
    now = at(number + 1, 6)
    plan = Plan(
        id="",
        root=found.store.root,
        request=request_for(scheduled=True, now=now),
        pipeline=found.pipeline,
        day=day(number),
        until=now - timedelta(hours=1),
        catch_up=True,
        base=0,
        listed=now,
        files=(),
    )
    return plan_scoring(plan, found, zones)


def test_a_long_outage_stays_unknown_to_its_end(pipeline):
    gaps = completeness(pipeline, [*range(-60, 0), *range(40, 50)]).gaps(map(day, range(-30, 55)))
    assert set(gaps) == {*map(day, range(40)), *map(day, range(50, 55))}


def test_empty_days_that_are_usual_are_true_zeros(pipeline):
    weekdays = [number for number in range(-60, 7) if number % 7 < 5]
    assert completeness(pipeline, weekdays).gaps(map(day, range(7))) == {}
    assert completeness(pipeline, range(-200, 7, 10)).gaps(map(day, range(7))) == {}


def test_the_evening_of_a_customer_to_the_west_waits_for_the_next_file(pipeline):
    assert scoring_plan(completeness(pipeline, range(-60, 1)), 0, [WEST]).gaps == {day(0): at(1, 0)}
    scored = {day(0): Scored(digest="d", until=at(1, 0))}
    request = request_for(scheduled=True, now=at(2, 6))
    with pytest.raises(NotReady):
        require_data(completeness(pipeline, range(-60, 1), scored), [], request, day(1), at(2, 5))
    after = scoring_plan(completeness(pipeline, range(-60, 2), scored), 1, [WEST])
    assert (after.days, after.gaps) == ([day(0), day(1)], {day(1): at(2, 0)})


def test_a_day_that_was_held_back_is_scored_once_it_counts_as_complete(pipeline):
    scored = {day(0): Scored(digest="d", missing=True)}
    assert scoring_plan(completeness(pipeline, range(-60, 2), scored), 1).days == [day(0), day(1)]

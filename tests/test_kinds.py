"""A kind of pipeline is one module and one line in the registry."""

from pathlib import Path
from pkgutil import resolve_name

import pytest

import offkilter
from offkilter.config import Pipeline, load_pipeline
from offkilter.errors import OffkilterError
from offkilter.kinds import KINDS, Kind
from offkilter.maintenance.forget import forget_customer
from offkilter.maintenance.repair import repair_store
from offkilter.run.plan import SPARK_STAGES, load_plan
from offkilter.run.report import run_report
from offkilter.store.manifest import Output
from offkilter.store.query import query_tables
from offkilter_spark.sources.scan import read_source, usable
from tests.pipelines import rows_of, run_day, write_pipeline, write_rows


class BusiestPipeline(Pipeline):
    top: int = 10


def score(attempt, spark):
    pipeline = attempt.plan.pipeline
    rows = usable(read_source(spark, pipeline, attempt.plan.files), attempt.plan.forgotten)
    counts = rows.groupBy(rows["_customer"].alias("customer")).count().orderBy("count", ascending=False)
    parts = attempt.workspace.write("busiest", counts.limit(pipeline.top).toArrow())
    return Output(tables={"busiest": parts}, summary=(f"Listed the top {pipeline.top}.",))


KIND = Kind(keys=f"{__name__}:BusiestPipeline", stages={"score": f"{__name__}:score"})


@pytest.fixture
def busiest(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS.addresses, "busiest", f"{__name__}:KIND")
    write_rows(tmp_path, "orders", {"account": list("aaabbc")})
    return write_pipeline(tmp_path, {"time": None}, kind="busiest", top=2)


def test_a_new_kind_runs_and_publishes(busiest, spark):
    plan = run_day(busiest, spark)
    assert load_plan(plan.uri).pipeline.top == 2
    assert rows_of(busiest, "busiest") == [{"customer": "a", "count": 3}, {"customer": "b", "count": 2}]
    assert query_tables(plan.store, "SELECT sum(count) AS n FROM busiest").to_pylist() == [{"n": 5}]
    assert run_report(plan).summary == ["Listed the top 2."]
    with pytest.raises(OffkilterError, match="Tables: runs, busiest"):
        offkilter.read(busiest, "incidents")


def test_a_new_kind_keeps_a_forgotten_customer_out(busiest, spark):
    run_day(busiest, spark)
    forget_customer(load_pipeline(busiest), "a")
    assert [row["customer"] for row in rows_of(busiest, "busiest")] == ["b"]
    run_day(busiest, spark)
    assert [row["customer"] for row in rows_of(busiest, "busiest")] == ["b", "c"]


def test_a_new_kinds_damage_is_found(busiest, spark):
    store = run_day(busiest, spark).store
    Path(store.uri(store.latest().parts("busiest")[0].path)).write_bytes(b"?")
    assert [remedy.effect for remedy in repair_store(load_pipeline(busiest)).remedies] == ["lose the rows of busiest"]


def test_an_unknown_kind_is_an_error_that_names_the_known_ones(tmp_path):
    with pytest.raises(OffkilterError, match=r'kind: must be .*anomaly.* or .*\. Did you mean "anomaly"'):
        load_pipeline(write_pipeline(tmp_path, kind="anomalies"))


@pytest.mark.parametrize("name", KINDS.addresses)
def test_every_part_of_a_kind_is_where_it_says(name):
    parts = dict(vars(KINDS[name]))
    stages = parts.pop("stages")
    assert stages.keys() <= set(SPARK_STAGES)
    assert all(resolve_name(address) for address in [*stages.values(), *filter(None, parts.values())])

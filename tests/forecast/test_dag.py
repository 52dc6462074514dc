"""A forecast as a DAG run, through a real spark-submit."""

import pytest

from tests.airflow import runs
from tests.forecast.demand import SHOPS, Demand, day, sales

pytestmark = pytest.mark.slow


def test_the_dag_forecasts_from_the_last_complete_day(tmp_path):
    demand = Demand(tmp_path)
    demand.configure()
    demand.deliver("history", sales(-69, 0))
    outcome = runs.run(runs.pipeline_dag(demand.file))
    assert (outcome.errors, outcome.state) == ([], "success")
    rows = demand.read("forecasts")
    assert set(rows["origin"]) == {day(0)} and len(rows) == 7 * len(SHOPS)
    assert {"features", "train", "evaluate", "score", "publish"} < set(demand.read("runs")["stage"])

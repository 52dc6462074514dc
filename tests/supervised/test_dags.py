"""Each example as a DAG run, through a real spark-submit."""

import pytest
import yaml

from offkilter import files
from tests.airflow import runs
from tests.rehearsal.account import CPU, assert_tidy
from tests.rehearsal.fixtures import emr, emr_service, fast_polling  # noqa: F401
from tests.rehearsal.yarn import Yarn
from tests.supervised.cases import Project

pytestmark = pytest.mark.slow


def run_dag(project, **conf):
    outcome = runs.run(runs.pipeline_dag(project.file), **conf)
    assert (outcome.errors, outcome.state) == ([], "success")


def test_one_model_over_many_rows(tmp_path):
    project = Project(tmp_path, None)
    project.copy_example("clicks", rows=20_000)
    run_dag(project)
    assert project.figures.auc > 0.8 and project.figures.rows == 6000
    assert project.read("predictions").id.nunique() == 20_000 and len(project.read("trials")) == 4


def test_a_model_for_each_customer_and_then_only_scoring_from_the_trigger_form(tmp_path):
    project = Project(tmp_path, None)
    project.copy_example("invoices", accounts=5)
    run_dag(project)
    current = project.store.latest().current
    assert project.read("models").type.tolist() == ["lightgbm"] * 4 + ["pooled", "lightgbm"]
    project.copy_example("invoices", accounts=6)
    run_dag(project, score_only=True)
    assert project.store.latest().current == current
    assert set(project.read("predictions").query("customer == 'A005'").model) == {"pooled"}


def test_customers_are_classified_on_emr_with_a_users_module_and_two_xgboost_workers(tmp_path, aws, emr, fast_polling):  # noqa: F811
    project = Project(tmp_path, None)
    project.copy_example("meters", meters=300, days=7)
    files.write(f"{aws}/readings/june.parquet", (tmp_path / "data/readings/june.parquet").read_bytes())
    keys = yaml.safe_load(project.file.read_text())
    keys["source"]["path"] = f"{aws}/readings"
    keys |= {
        "store": f"{aws}/store",
        "cluster": {"type": "emr", "poll": "1s", "architecture": CPU},
        "model": {"type": "xgboost", "workers": 2},
    }
    project.file.write_text(yaml.safe_dump(keys))
    (tmp_path / "yarn").mkdir()
    emr.runner = Yarn(tmp_path / "yarn")
    run_dag(project)
    assert_tidy(emr)
    assert project.figures.auc > 0.85 and len(project.read("predictions")) == 300
    assert project.read("features").flow_lunch_ratio.notna().all()
    assert "XGBoost on 2 workers" in project.read("models").reason[0]

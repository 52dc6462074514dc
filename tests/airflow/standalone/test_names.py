"""Under `offkilter up`, two pipeline files never share a DAG."""

import shutil
import subprocess
import sys

import pytest

from offkilter import OffkilterError
from offkilter_airflow import build_dag
from offkilter_airflow.standalone.names import CLAIMS
from tests.pipelines import write_pipeline


def test_up_does_not_start_with_a_name_in_two_files(tmp_path):
    shutil.copy(write_pipeline(tmp_path), tmp_path / "copy.yml")
    done = subprocess.run([sys.executable, "-m", "offkilter", "up", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert all(word in done.stderr for word in ("orders.yaml", "copy.yml", '"orders"'))


@pytest.mark.parametrize("ending", ["deleted", "renamed"])
def test_the_first_file_keeps_the_dag_until_it_gives_up_the_name(tmp_path, monkeypatch, ending):
    monkeypatch.setenv(CLAIMS, str(tmp_path / "names"))
    (tmp_path / "eu").mkdir()
    first, copy = write_pipeline(tmp_path), write_pipeline(tmp_path / "eu")
    text = first.read_text()
    build_dag(first)
    for content in ("name: [", text):
        first.write_text(content)
        with pytest.raises(OffkilterError, match=f"{copy}: .*{first}"):
            build_dag(copy)
    assert build_dag(first).dag_id == "orders"
    first.unlink() if ending == "deleted" else first.write_text(text.replace("name: orders", "name: old"))
    assert build_dag(copy).get_task("check_source").pipeline_file == str(copy)

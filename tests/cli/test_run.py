"""The commands, as a user types them."""

import csv
import io
import signal
import subprocess
import sys
import time
from datetime import date

import pyarrow.parquet as pq
import pytest

from tests.pipelines import day_of_orders, write_pipeline, write_rows


def offkilter(*arguments):
    return subprocess.run([sys.executable, "-m", "offkilter", *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder [x]")
    write_rows(folder, "rows", day_of_orders(date(2025, 3, 3), ["=1+1", "[red]x"]))
    file = write_pipeline(folder)
    return file, offkilter("run", file)


def test_a_run_shows_its_stages_and_a_summary_and_keeps_the_noise_in_a_log(published):
    file, run = published
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    assert "features" in run.stderr and "Customers on 2025-03-03: 2 learning." in run.stderr
    assert "WARN" not in run.stderr and len(run.stderr.splitlines()) < 20
    assert "WARN" in next((file.parent / "store/orders/logs").iterdir()).read_text()


def test_ctrl_c_in_a_spark_stage_is_an_interruption_and_no_crash(tmp_path):
    write_rows(tmp_path, "rows", day_of_orders(date(2025, 3, 3), ["a"]))
    file = write_pipeline(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-m", "offkilter", "run", file],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as command:
        assert any("create_cluster" in line for line in command.stderr)
        time.sleep(1)  # to be in a call to Spark, as it nearly always is
        command.send_signal(signal.SIGINT)
        said = command.stderr.read()
    assert (command.returncode, said.strip()) == (130, "")
    assert "failed" in offkilter("query", file, "select status from runs").stdout


def test_export_and_query_write_csv_or_parquet(published, tmp_path):
    file, _ = published
    rows = list(csv.DictReader(io.StringIO(offkilter("export", file, "customers").stdout)))
    assert [(row["customer"], row["day"]) for row in rows] == [("'=1+1", "2025-03-03"), ("[red]x", "2025-03-03")]
    sql = "SELECT customer, min(hour(time)) AS opens FROM history GROUP BY 1 ORDER BY 1"
    assert offkilter("query", file, sql, "--out", tmp_path / "q.parquet").returncode == 0
    assert pq.read_table(tmp_path / "q.parquet").to_pydict() == {"customer": ["=1+1", "[red]x"], "opens": [8, 8]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "incident"], 'There is no table "incident". Did you mean "incidents"?'),
        (["export", "scores", "--backtest"], "Use `offkilter backtest` first"),
        (["query", "SELECT nope FROM scores"], '"nope" not found'),
        (["query", "COPY scores TO 'stolen.csv'"], "disabled"),
        (["run", "--date", "2025-03-05"], "2025-03-05"),
        (["rollback"], "no earlier models"),
    ],
)
def test_a_mistake_is_one_message_and_a_failing_exit(published, arguments, message):
    result = offkilter(arguments[0], published[0], *arguments[1:])
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr

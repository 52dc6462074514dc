"""How much longer Airflow takes to parse 20 pipelines than 20 empty DAGs.

python -m benchmarks.dag_parse [--pipelines 20] [--repeats 7]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

_EMPTY = 'from airflow.sdk import DAG\n\ndag = DAG("empty_{0}", schedule="0 6 * * *")\n'
_PIPELINE = """\
name: pipeline_{0}
kind: anomaly
source: {{path: "s3://bucket/data/{0}", customer: account, time: paid_at, timezone: America/Chicago}}
metrics: {{orders: count(*), spend: sum(amount)}}
dimensions: [product, country]
store: s3://bucket/store
cluster: {{type: emr, task: {{count: 2}}}}
"""


def parse_in_child(path: Path, dags: int) -> float:
    """Like Airflow's DAG processor, a fork that has Airflow imported and nothing of ours."""
    from airflow.dag_processing.dagbag import DagBag

    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        started = time.perf_counter()
        bag = DagBag(path)
        if len(bag.dags) == dags:
            os.write(writing, str(time.perf_counter() - started).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as result:
        seconds = float(result.read())
    os.waitpid(child, 0)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pipelines", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=7)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(AIRFLOW_HOME=scratch, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
        import airflow.dag_processing.processor  # noqa: F401

        empty, ours = Path(scratch, "empty"), Path(scratch, "ours")
        empty.mkdir()
        ours.mkdir()
        for number in range(given.pipelines):
            (empty / f"{number}.py").write_text(_EMPTY.format(number))
            (ours / f"{number}.yaml").write_text(_PIPELINE.format(number))
            build = f"dag = build_dag({str(ours / f'{number}.yaml')!r})"
            (ours / f"{number}.py").write_text(f"from offkilter_airflow import build_dag\n\n{build}\n")
        for label, name, dags in (
            (f"{given.pipelines} files in one process", "", given.pipelines),
            ("one file", "0.py", 1),
        ):
            pairs = [[parse_in_child(folder / name, dags) for folder in (empty, ours)] for _ in range(given.repeats)]
            bare, full = (statistics.median(column) for column in zip(*pairs, strict=True))
            print(f"{label}: empty {bare:.3f} s, pipelines {full:.3f} s, {full - bare:.3f} s more")


if __name__ == "__main__":
    main()

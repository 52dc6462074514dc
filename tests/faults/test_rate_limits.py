"""Twenty pipelines at once, against a limit of a burst of 10 calls and one more every two seconds."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from offkilter_airflow.clusters.base import ClusterRun, SparkJob
from offkilter_airflow.clusters.emr.config import EmrConfig
from offkilter_airflow.triggers import StageTrigger
from tests.rehearsal.account import assert_tidy

pytestmark = pytest.mark.slow


def test_twenty_pipelines_start_through_throttling_and_wait_without_any(emr, aws, monkeypatch):
    monkeypatch.setattr("offkilter_airflow.clusters.emr.deployment.deployment_for", lambda account: "ours")
    spec = EmrConfig(type="emr", poll="1s")
    runs = [ClusterRun(dag=f"p{number}", id="run", day=None, shared_store=aws, cluster=spec) for number in range(20)]
    clusters = [run.open() for run in runs]
    assert all(cluster.api for cluster in clusters)
    emr.runner, emr.rate_limited = lambda step: step.killed.wait() and None, True

    def start(cluster):
        job = SparkJob(name="job", plan="plan", cluster=cluster.start(), asked=datetime.now(UTC))
        return job.model_copy(update={"id": cluster.submit(job, again=False)})

    with ThreadPoolExecutor(20) as pool:
        jobs = list(pool.map(start, clusters))
    assert emr.throttled

    async def wait_together():
        deadline = time.time() + 60
        pairs = zip(runs, jobs, strict=True)
        triggers = [
            StageTrigger(run.model_dump_json(), job.model_dump_json(), deadline, "train", None) for run, job in pairs
        ]
        return await asyncio.gather(*(anext(trigger.run()) for trigger in triggers))

    time.sleep(10)  # the starts used up the burst
    emr.throttled = 0
    assert {event.payload["cause"] for event in asyncio.run(wait_together())} == {"deadline"}
    assert (emr.throttled, emr.calls["DescribeStep"] >= 8) == (0, True)

    emr.rate_limited = False
    for cluster in clusters:
        cluster.stop()
    assert_tidy(emr, clusters=20, steps=20)

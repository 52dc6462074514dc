import json
from pkgutil import resolve_name

from offkilter_airflow.clusters.emr.cluster import EmrCluster


def test_a_task_that_was_deferred_before_an_upgrade_still_finds_its_trigger_and_cluster():
    run = {"dag": "orders", "id": "run", "day": None, "shared_store": "s3://bucket/store", "barrier": False}
    run["cluster"] = {"type": "emr", "region": "eu-west-1", "poll": "PT7S", "step_timeout": "PT4H"}
    job = {"name": "job", "plan": "plan", "cluster": "j-1", "asked": "2025-03-03T06:00:00Z", "id": "s-1"}
    path = "offkilter_airflow.triggers.StageTrigger"
    stored = {"run": json.dumps(run), "job": json.dumps(job), "stage": "train", "seen": None}
    stored |= {"deadline": 1.0, "kept": {"started": 0.0}}
    trigger = resolve_name(path)(**stored)
    assert trigger.serialize() == (path, stored)
    assert (type(trigger.cluster), trigger.cluster.poll_seconds, trigger.cluster.dedicated) == (EmrCluster, 7, True)
    assert json.loads(trigger.dag_run.model_dump_json())["cluster"]["region"] == "eu-west-1"

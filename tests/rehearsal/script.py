"""A step without Spark, for faults that are not about Spark. It leaves real markers and a row in two tables."""

import threading
from collections import defaultdict
from datetime import date
from functools import partial

import boto3
import pyarrow as pa

from offkilter import files
from offkilter.anomaly.tables import TABLES
from offkilter.run.attempt import finished_stages, try_stage
from offkilter.run.plan import SPARK_STAGES, load_plan
from offkilter.store.manifest import Output, Scored

# The first and the last stage each write a table, so half a run would show as a day that only one of them has.
TABLE_OF = {"features": "activity", "score": "customers"}
LAST_DAY = date(2025, 3, 4)


class Script:
    """A runner for the rehearsal EMR."""

    def __init__(self):
        self.s3 = boto3.client("s3")
        self.before = defaultdict(list)  # by stage: what to call, with the step, the next times that it starts
        self.plans = []

    def hold(self, stage):
        """Makes the stage wait once. Returns two events: it has arrived, and it may go on."""
        arrived, go = threading.Event(), threading.Event()

        def wait(step):
            arrived.set()
            while not go.wait(0.05) and not step.killed.is_set():
                pass

        self.before[stage].append(wait)
        return arrived, go

    def fail(self, stage, error, times=1):
        def throw(step):
            raise error

        self.before[stage] += [throw] * times

    def __call__(self, step):
        with files.through_s3_client(self.s3):
            plan = load_plan(next(word for word in step.args if word.endswith("plan.json")))
            self.plans.append(plan)
            for stage in SPARK_STAGES[min(len(finished_stages(plan)), len(SPARK_STAGES) - 1) :]:
                try:
                    try_stage(plan, stage, partial(self._work, stage, step))
                except SystemExit:  # as after kill -9, it leaves nothing behind
                    return "Container killed on request. Exit code is 137"
        return None

    def _work(self, stage, step, attempt):
        if self.before[stage]:
            self.before[stage].pop(0)(step)
        if step.killed.is_set():
            raise SystemExit
        if stage not in TABLE_OF:
            return Output()
        name, day = TABLE_OF[stage], attempt.plan.day or LAST_DAY
        rows = pa.Table.from_pylist([{"customer": "a", "day": day}], TABLES[name].schema)
        parts, scored = attempt.workspace.write(name, rows, by_day=True), {day: Scored(digest="")}
        return Output(tables={name: parts}, replaces={name: (day,)}, day=day, scored=scored if stage == "score" else {})

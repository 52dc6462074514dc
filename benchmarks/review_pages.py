"""How long the review pages take to answer, through a real Airflow, over a large store.

    python -m benchmarks.review_pages FOLDER [--customers 10000] [--days 365]

The store is made in FOLDER on the first use and kept: two hourly metrics, written a day at a time and compacted,
with five times the default budget of incidents, a monthly fleet incident that hits a tenth of the customers, and a
verdict on every earlier incident.
"""

import argparse
import json
import statistics
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from offkilter import files
from offkilter.config import Pipeline
from offkilter.store import Store
from offkilter.store.compaction import compact
from tests.airflow.server import airflow_up
from tests.review.stores import LAST_DAY, incident, orders_pipeline, publish_fleet

INCIDENTS_A_CUSTOMER_MONTH = 0.5
REPEATS = 5


def make_store(pipeline: Pipeline, customer_count: int, days: int) -> None:
    random, customers = np.random.default_rng(0), [f"c{number:06d}" for number in range(customer_count)]
    a_day, incidents = max(1, round(customer_count * INCIDENTS_A_CUSTOMER_MONTH / 30)), []
    for age in range(days):
        day = LAST_DAY - timedelta(days=age)
        for rank, who in enumerate(random.choice(customers, a_day, replace=False)):
            incidents.append(incident(f"i{age}-{rank}", str(who), day, surprise=4 + random.exponential(3)))
        if age % 30 == 0:
            incidents.append(incident(f"fleet{age}", None, day, surprise=20.0))
            incidents += [incident(f"m{age}-{who}", who, day, parent=f"fleet{age}") for who in customers[::10]]
    profiles = [{"customer": who, "name": f"Company {who}", "owner": f"team {who[-1]}"} for who in customers]
    lines = [
        {key: row[key] for key in ("customer", "metric", "start", "end")}
        | {"incident": row["id"], "verdict": "real", "user": "admin", "at": datetime.now(UTC), "action": row["id"]}
        for row in incidents
        if row["day"] < LAST_DAY
    ]
    log = "".join(json.dumps(line, default=datetime.isoformat) + "\n" for line in lines)
    files.write(Store.of(pipeline).uri("verdicts/year.jsonl"), log.encode())
    runs = [
        {"run": f"run{age}", "day": LAST_DAY - timedelta(days=age), "stage": stage, "status": "success"}
        | {"seconds": 60.0, "finished": datetime.now(UTC) - timedelta(days=age)}
        for age in range(days)
        for stage in ("features", "train", "evaluate", "score", "cluster")
    ]
    publish_fleet(pipeline, customers, days, incidents, profiles=profiles, runs=runs)
    store, before = Store.of(pipeline), None
    while before != (before := store.latest().number):
        compact(store, "data/compacted")
    needed = store.latest().paths()
    unused = [entry.uri for entry in files.walk(store.uri("data")) if store.path(entry.uri) not in needed]
    files.delete(unused, below=store.root)


def measure(folder: Path) -> None:
    verdict = {"url": "incidents/i0-0/verdict", "headers": {"X-Requested-With": "offkilter"}}
    requests = {
        "incidents, last day": {"url": ""},
        "incidents, whole year": {"url": "?days=365"},
        "incidents, searched": {"url": "?days=90&customer=team 7&kind=spike"},
        "an incident": {"url": "incidents/i1-0"},
        "a fleet incident": {"url": "incidents/fleet0"},
        "customers": {"url": "customers"},
        "a customer": {"url": "customer?id=c000010"},
        "health": {"url": "health"},
        "a verdict": verdict | {"method": "POST", "json": {"verdict": "real"}},
        "an undo": verdict | {"method": "DELETE"},
    }
    with airflow_up(folder) as server:
        server.wait_for_dag("orders")
        print(f"{'page':24}{'first':>8}{'median':>8}{'slowest after the first':>25}  (seconds)")
        for name, request in requests.items():
            request = {"method": "GET"} | request | {"url": f"{server.url}/offkilter/orders/{request['url']}"}
            times = []
            for _ in range(1 + REPEATS):
                started = time.perf_counter()
                server.api.request(**request, timeout=120).raise_for_status()
                times.append(time.perf_counter() - started)
            print(f"{name:24}{times[0]:8.2f}{statistics.median(times[1:]):8.2f}{max(times[1:]):25.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--customers", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=365)
    given = parser.parse_args()
    folder = given.folder.absolute() / f"review-{given.customers}x{given.days}"
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = orders_pipeline(folder, schedule=None)
    if not Store.of(pipeline).numbers():
        make_store(pipeline, given.customers, given.days)
    measure(folder)


if __name__ == "__main__":
    main()

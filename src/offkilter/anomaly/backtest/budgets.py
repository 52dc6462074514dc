"""The incidents that another alert budget would have raised, estimated from the surprises that were published."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import pdtrc

from offkilter.anomaly.config import Alerts, AnomalyPipeline
from offkilter.anomaly.incidents.linking import COINCIDENCE, LEAST_SHARE
from offkilter.anomaly.significance.common_factor import LEAST_MEMBERS
from offkilter.buckets import Period, last_day_of
from offkilter.series.batch import Row

_FACTORS = (0.1, 0.2, 0.5, 1, 2, 5, 10)


def budgets_around(pipeline: AnomalyPipeline) -> list[float]:
    """Its own, and others short of one that would raise every day."""
    own = pipeline.alerts.per_customer_month
    return [own * factor for factor in _FACTORS if factor == 1 or own * factor < pipeline.scored_a_month]


def incidents_at(budget: float, pipeline: AnomalyPipeline, incidents: list[Row], scored: pa.Table) -> list[Row]:
    """`incidents` and the `scored` rows of `customers` are those that `pipeline` published."""
    if budget == pipeline.alerts.per_customer_month:
        return incidents
    other = pipeline.model_copy(update={"alerts": Alerts(per_customer_month=budget)})
    if other.alert_threshold > pipeline.alert_threshold:
        return _surviving(incidents, other.alert_threshold)
    # A day beyond the real threshold that raised nothing had a reason, which holds at any budget.
    surprise, taken = pc.field("surprise"), {(row["customer"], row["day"]) for row in incidents}
    between = scored.filter((surprise >= other.alert_threshold) & (surprise < pipeline.alert_threshold))
    ranked = between.sort_by([("surprise", "descending"), ("customer", "ascending")]).to_pylist()
    new = [row for row in ranked if (row["customer"], row["day"]) not in taken]
    new = _continuing(new, incidents, pipeline.period)
    return incidents + _linked(new, incidents, scored, other.false_alarm_chance - pipeline.false_alarm_chance)


def _surviving(incidents: list[Row], threshold: float) -> list[Row]:
    """An incident opens on its first day at the threshold. A member needs no surprise while its parent is open."""
    opened: dict[str, date] = {}
    for row in incidents:
        if row["surprise"] >= threshold:
            opened[row["id"]] = min(row["day"], opened.get(row["id"], date.max))

    def is_open(row: Row, column: str) -> bool:
        return opened.get(row[column], date.max) <= row["day"]

    kept = (row for row in incidents if is_open(row, "id") or is_open(row, "parent"))
    return [row if is_open(row, "parent") else row | {"parent": None} for row in kept]


def _continuing(new: list[Row], incidents: list[Row], period: Period) -> list[Row]:
    """With ids. A customer's days in a row are one incident, and part of a real one that they touch."""
    real = {(row["customer"], row["day"]): row["id"] for row in incidents}
    days, ids = {(row["customer"], row["day"]) for row in new}, dict[tuple[str, date], str]()

    def run_from(customer: str, day: date) -> Iterator[date]:
        while (customer, day) in days:
            yield day
            day = last_day_of(day, period, 1)

    for customer, day in sorted(days):
        if (customer, day) not in ids:
            run = list(run_from(customer, day))
            before, after = last_day_of(day, period, -1), last_day_of(run[-1], period, 1)
            incident = real.get((customer, before)) or real.get((customer, after)) or f"{day} {customer}"
            ids |= {(customer, each): incident for each in run}
    return [row | {"id": ids[row["customer"], row["day"]], "parent": None} for row in new]


def _linked(new: list[Row], incidents: list[Row], scored: pa.Table, chance: float) -> list[Row]:
    """A day's rows beyond what `chance` gives join its fleet incident, or are one if they are a crowd."""
    fleet = {each["values"]: each["counts"] for each in pc.value_counts(scored["day"]).to_pylist()}
    groups = sorted((row for row in incidents if row["customer"] is None), key=lambda row: row["surprise"])
    strongest, real_ids = {row["day"]: row["id"] for row in groups}, {row["id"] for row in incidents}
    by_day, linked = defaultdict[date, list[Row]](list), list[Row]()
    for row in new:
        by_day[row["day"]].append(row)
    for day, rows in by_day.items():
        usual, parent = chance * fleet[day], strongest.get(day)
        excess = max(round(len(rows) - usual), 0)
        enough = excess >= max(LEAST_MEMBERS, LEAST_SHARE * fleet[day])
        if enough and pdtrc(len(rows) - 1, usual) <= COINCIDENCE and not parent:
            parent = str(day)
            linked.append({"id": parent, "parent": None, "customer": None, "day": day})
        linked += [row if row["id"] in real_ids else row | {"parent": parent} for row in rows[:excess]] + rows[excess:]
    return linked

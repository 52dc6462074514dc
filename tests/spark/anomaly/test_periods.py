"""Monthly bills, from a pipeline file without `every` to the pages."""

from datetime import date

import pandas as pd

from offkilter.anomaly.review.filters import IncidentFilter
from offkilter.config import load_pipeline
from offkilter.store import Store
from tests.anomaly.test_periods import JUNE, SPEND, bills
from tests.pipelines import rows_of, run_day, write_pipeline, write_rows
from tests.review.reading import html_of, text_of


def test_monthly_bills_get_monthly_buckets_and_a_large_one_is_the_only_incident(tmp_path, spark):
    rows = pd.concat(bills(name, factors={0: 5 if name == "hit" else 1}) for name in ("a", "b", "c", "hit"))
    write_rows(tmp_path, "bills", {"account": rows["customer"], "at": rows["time"].dt.date, "amount": rows["amount"]})
    file = write_pipeline(tmp_path, metrics=SPEND)
    plan = run_day(file, spark)
    [found] = rows_of(file, "incidents")
    assert (plan.pipeline.period, found["customer"], found["day"]) == ("month", "hit", JUNE)
    assert [row["time"].date() for row in rows_of(file, "scores", customer="a")] == [date(2025, 6, 1)]
    assert len(rows_of(file, "history")) == len(rows)

    pipeline = load_pipeline(file)
    assert Store.of(pipeline).latest().scored.keys() == {JUNE}
    listing = text_of(html_of(pipeline, "incidents", IncidentFilter(day=date(2025, 6, 3))))
    assert "June 2025 1 incident" in listing
    assert "In June 2025: spend totalled" in text_of(html_of(pipeline, "incident", found["id"]))
    customer = html_of(pipeline, "customer", "hit")
    assert "spend, month by month" in customer
    assert "Usual week" not in customer
    assert "1 new incident in 1 month" in text_of(html_of(pipeline, "health"))

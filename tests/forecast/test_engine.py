"""From a batch to its rows, without Spark."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from offkilter.buckets import local_day
from offkilter.errors import OffkilterError
from offkilter.forecast import engine
from offkilter.forecast.backtest import BacktestAccuracy, rolling_origins
from offkilter.forecast.inputs import inputs_of
from offkilter.forecast.models import Prediction
from offkilter.forecast.rows import Horizon, table_of
from offkilter.series.batch import Customer, SeriesBatch
from offkilter.series.grid import bucket_grid
from offkilter.series.tables import CONTRIBUTIONS, HISTORY
from offkilter.series.timeline import SeriesIndex
from offkilter.store import Store
from offkilter.store.tables import MODELS
from tests.forecast.demand import Demand

ORIGIN = date(2025, 10, 25)  # the next day repeats an hour in Berlin


@pytest.fixture
def configure(tmp_path):
    return Demand(tmp_path).configure


def batch_of(pipeline, values, days=40, origin=ORIGIN, zone="UTC", **profile):
    """One customer. `values` gives a value for each bucket's number, and NaN where it has no rows."""
    first = origin - timedelta(days=days - 1)
    starts = bucket_grid(first, origin, zone, pipeline.bucket).start
    rows = pd.DataFrame({"time": pd.to_datetime(starts, unit="s", utc=True), "actual": values(np.arange(len(starts)))})
    rows = rows.assign(customer="a", metric="sales", events=1).dropna(subset="actual")
    rows = rows.assign(log_size=None, highest=None, lowest=None)
    rows["day"] = [local_day(each, zone) for each in rows["time"]]
    return SeriesBatch(
        pipeline=pipeline,
        customers=(Customer("a", first, zone, **profile),),
        first_day=first,
        last_day=origin,
        gaps={},
        history=pa.Table.from_pandas(rows, HISTORY, preserve_index=False),
        models=MODELS.empty_table(),
    )


def forecast(batch):
    return engine.forecast(batch, {"sales": engine.train_pool(batch.pipeline, "sales", [batch])})


def series_of(batch):
    return inputs_of(SeriesIndex(batch), batch.customers[0])["sales"].series


@pytest.mark.parametrize(
    ("origin", "horizon", "hours"),
    [
        (ORIGIN, "1d", [0, 1, 2, 2, *range(3, 24)]),
        (date(2025, 3, 29), "1d", [0, 1, *range(3, 24)]),
        (date(2025, 6, 1), "26h", [*range(24), 0, 1]),
    ],
)
def test_a_horizon_has_the_real_buckets_of_its_clock(configure, origin, horizon, hours):
    batch = batch_of(configure(every="1h", horizon=horizon), lambda n: 10.0 + n % 3, 10, origin, "Europe/Berlin")
    rows = forecast(batch).forecasts.to_pandas()
    assert list(rows["time"].dt.tz_convert("Europe/Berlin").dt.hour) == hours
    assert list(rows["ahead"]) == list(range(1, len(hours) + 1)) and rows["time"].is_unique


@pytest.mark.parametrize(("left", "buckets", "status"), [(3, 3, "learning"), (0, 0, "inactive"), (-1, 0, "inactive")])
def test_no_forecast_runs_past_a_customers_end_date(configure, left, buckets, status):
    made = forecast(batch_of(configure(every="1d"), lambda n: 5.0 + n % 2, end_date=ORIGIN + timedelta(days=left)))
    assert (made.forecasts.num_rows, made.customers["status"].to_pylist()) == (buckets, [status])


def test_a_customer_without_one_known_value_gets_no_forecast(configure):
    batch = replace(batch_of(configure(every="1d"), lambda n: n + 5.0, days=1), gaps={ORIGIN: None})
    made = forecast(batch)
    assert (made.forecasts.num_rows, made.customers["status"].to_pylist()) == (0, ["unknown"])


@pytest.mark.parametrize(
    ("sql", "lowest", "count_like", "integer"),
    [
        ("count(*)", 1, True, True),
        ("sum(x)", -1, True, False),
        ("sum(x)", -30, False, False),
        ("avg(x)", 1, False, False),
    ],
)
def test_what_adds_up_and_is_rarely_negative_is_count_like(configure, sql, lowest, count_like, integer):
    series = series_of(batch_of(configure(every="1d", metrics={"sales": sql}), lambda n: np.where(n % 4, 10.0, lowest)))
    assert (series.count_like, series.integer) == (count_like, integer)
    assert series.weights[:, 0].tolist() == [1] * 40 + [0] * 7


def test_a_long_absence_is_left_out_unless_it_comes_every_year(configure):
    def values(n):
        return np.where(((n >= 200) & (n < 260)) | ((n % 365 >= 50) & (n % 365 < 80)), np.nan, 9.0)

    series = series_of(batch_of(configure(every="1d"), values, days=700))
    assert np.flatnonzero(series.weights[:700, 0] == 0).tolist() == list(range(200, 260))


@pytest.mark.parametrize(("sql", "expected", "amount"), [("sum(x)", 250, 50), ("avg(x)", 10, 2)])
def test_contributions_are_by_day_and_only_where_they_matter(configure, sql, expected, amount):
    pipeline = configure(every="1h", horizon="2d", metrics={"sales": sql})
    flat = np.full((2, 24), 10.0)
    prediction = Prediction(flat, {}, flat, 1, {"promo": flat * [[0.2], [0]], "dust": flat * 1e-4})
    horizon = Horizon(pipeline, Customer("a", ORIGIN, "Europe/Berlin"), ORIGIN)
    [row] = table_of(list(horizon.contributions("sales", prediction)), CONTRIBUTIONS).to_pylist()
    assert (row["cause"], row["day"], row["expected"], row["amount"]) == ("promo", ORIGIN, expected, amount)
    assert row["time"].isoformat() == "2025-10-25T22:00:00+00:00"


def test_the_pools_sample_prefers_old_customers_and_fits_in_memory(configure):
    ranked = [(rank < 100, rank, Customer(str(rank), date(2020, 1, 1), "UTC")) for rank in range(600)]
    surveys = [engine.Survey([], ranked[1::2]), engine.Survey([], ranked[::2])]
    daily, fine = (engine.pool_sample(configure(every=every), surveys, ORIGIN) for every in ("1d", "15min"))
    assert daily == [customer for _, _, customer in ranked[100 : 100 + engine.POOL_SAMPLE]]
    assert fine == daily[:37]


@pytest.mark.parametrize(
    ("every", "step", "origins"),
    [
        ("1d", None, ["02-28", "03-07", "03-14", "03-21", "03-28", "04-04", "04-11", "04-18", "04-25"]),
        ("1h", "1mo", ["02-28", "03-31", "04-30"]),
        ("1mo", None, ["02-28", "03-31", "04-30"]),
    ],
)
def test_a_backtests_origins(configure, tmp_path, every, step, origins):
    days = rolling_origins(configure(every=every), Store(str(tmp_path)), date(2025, 2, 28), date(2025, 4, 30), step)
    assert [f"{each:%m-%d}" for each, _ in days] == origins


def test_a_backtest_refuses_known_incidents_and_a_step_within_a_day(configure, tmp_path):
    with pytest.raises(OffkilterError, match="--known lists incidents"):
        BacktestAccuracy(configure(), tmp_path / "known.csv")
    for step in ("0d", "12h", "7"):
        with pytest.raises(OffkilterError, match="is not a number of days, weeks or months"):
            rolling_origins(configure(), Store(str(tmp_path)), ORIGIN, ORIGIN, step)

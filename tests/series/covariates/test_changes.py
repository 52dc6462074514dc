import shutil

import pyarrow.parquet as pq
import yaml

from offkilter import files
from offkilter.maintenance.forget import forget_customer
from offkilter.maintenance.repair import repair_store
from offkilter.run.report import run_report
from offkilter.series.covariates.values import stored_columns
from offkilter.series.withdraw import withdraw_range
from offkilter.store import Store
from tests.pipelines import rows_of, run_day
from tests.series.covariates.conftest import day

PLAN = {"path": "plan", "customer": "store", "time": "date"}


def write(shops, name, values, column="price"):
    shops.write(f"plan/{name}.csv", f"store,date,{column}", *(f"1,{day(n)},{each}" for n, each in values.items()))


def test_the_store_is_the_record_and_the_newest_file_wins(shops):
    write(shops, "year", {1: 1, 2: 2, 3: 3})
    write(shops, "next", {3: 30, 4: 40, 5: 50})
    shops.configure(PLAN)
    assert not shops.read().revised
    assert shops.values("price", last=6) == [1, 2, 30, 40, 50, None]

    write(shops, "next", {4: 40, 5: 55, 6: 60})
    assert list(shops.read().revised) == [day(5), day(6)]
    assert shops.values("price", last=6) == [1, 2, 30, 40, 55, 60]

    (shops.folder / "plan/year.csv").unlink()
    write(shops, "fix", {2: 2.5})
    shops.write("plan/next.csv", "store,date,price", f"1,{day(4)},40", "1,the fifth,56", f"1,{day(6)},60")
    assert "covariates.0: Read 4 rows from 2 files." in shops.read().summary
    assert shops.noticed("Rejected 1 row", "the fifth")

    shutil.rmtree(shops.folder / "plan")
    shops.configure(PLAN, metrics={"rows": "count(*)"})
    assert not shops.read().revised
    assert shops.values("price", last=6) == [1, 2.5, 30, 40, 55, 60]
    assert shops.noticed("covariates.0.path: there are no data files", "The stored values are used.")


def test_a_column_that_is_renamed_and_renamed_back_is_one_covariate_again(shops):
    shops.configure(PLAN)
    for last, column in enumerate(("price", "cost", "price"), 2):
        write(shops, "all", {number: number for number in range(1, last + 1)}, column)
        shops.read()
    assert shops.noticed('"cost"', 'taken to be "price" again')
    assert [each.name for each in stored_columns(Store.of(shops.pipeline), shops.manifest.tables)] == ["price"]
    assert shops.values("price") == [1, 2, 3, 4]


def test_a_deleted_row_cancels_a_promotion_even_after_a_damaged_copy(shops):
    write(shops, "all", {1: 1, 2: 1, 3: 1, 20: 1}, "promo")
    shops.configure(PLAN)
    shops.read()
    (shops.folder / "plan/all.csv").write_bytes(b"\x1f\x8b\x08 cut short")
    shops.read()
    assert shops.noticed("all.csv: is damaged")
    assert shops.values("promo") == [1, 1, 1, 0]

    write(shops, "all", {1: 1, 3: 1}, "promo")
    assert list(shops.read().revised) == [day(2), day(20)]
    assert shops.values("promo", last=20) == [1, 0, 1] + [0] * 17


def test_an_hourly_forecast_that_starts_at_noon_leaves_the_morning(shops):
    def forecast(hours, added):
        lines = [f"1,{day(1 + hour // 24)} {hour % 24:02}:00,{hour + added}" for hour in hours]
        shops.write("heat.csv", "store,at,heat", *lines)
        shops.write("wind.csv", "store,at,wind", *lines)
        shops.read()

    shops.configure(
        {"path": "heat.csv", "customer": "store", "time": "at"}, {"path": "wind.csv", "time": "at", "columns": "wind"}
    )
    forecast(range(48), 0)
    forecast(range(12, 72), 100)
    assert shops.values("heat") == [11.5, 135.5, 159.5, None]
    assert shops.values("wind") == [61.5, 135.5, 159.5, None]


def test_a_scored_day_is_scored_again_for_a_late_value_but_not_for_a_new_key(shops):
    def run(number):
        before = shops.manifest.scored
        run_day(shops.file, shops.spark, day(number))
        return [each for each, state in shops.manifest.scored.items() if state != before.get(each)]

    shops.configure()
    run(8)
    history, models = shops.manifest.tables["history"], shops.manifest.current.fingerprint
    write(shops, "all", {8: 2, 10: 3})
    shops.configure(PLAN)
    assert run(9) == [day(9)]
    assert (shops.manifest.tables["history"], shops.manifest.set_aside) == (history, ())
    assert shops.manifest.current.fingerprint != models
    write(shops, "all", {8: 2, 9: 5, 10: 3})
    assert run(10) == [day(9), day(10)]


def test_repair_withdraw_and_forget(shops):
    write(shops, "week 2", {1: 1})  # `forget` takes that for a name of the customer
    write(shops, "new", {2: 2, 3: 3})
    shops.write("stores.csv", "store,manager", "1,Ada", "2,Grace")
    shops.configure(PLAN, {"path": "stores.csv", "customer": "store"})
    shops.read()
    store = Store.of(shops.pipeline)

    def damage(table):
        files.write(store.uri(shops.manifest.tables[table][0].path), b"damaged")

    damage("covariates")
    damage("fixed_covariates")
    assert repair_store(shops.pipeline).made
    (shops.folder / "plan/new.csv").touch()
    shops.read()
    assert (shops.values("price"), shops.values("manager", "2")) == ([1, 2, 3, None], ["Grace"])

    (shops.folder / "plan/week 2.csv").unlink()
    assert withdraw_range(shops.pipeline, day(1), day(2)).unsupplied == [day(1)]
    forget_customer(shops.pipeline, "2")
    assert not [path for path in (shops.folder / "store").rglob("*.parquet") if "Grace" in str(pq.read_table(path))]
    shops.write("stores.csv", "store,manager", "1,Ada", "2.0,Grace", "3,Joan")
    shops.read()
    assert (shops.values("price"), shops.values("manager", "2")) == ([1, 2, 3, None], [None])

    damage("covariates")
    assert not repair_store(shops.pipeline).made
    withdraw_range(shops.pipeline, day(1), day(3), yes=True)
    shops.read()
    assert shops.values("price") == [None, 2, 3, None]


def test_forget_takes_no_folder_above_a_covariate_for_a_name_of_the_customer(shops):
    shops.write("region 2/plan/week 1.csv", "store,date,price", f"1,{day(1)},1")
    shops.write("region 2/plan/week 2.csv", "store,date,price", f"1,{day(2)},2")
    shops.configure(PLAN | {"path": "region 2/plan"})
    shops.read()
    forget_customer(shops.pipeline, "2")
    assert [file.uri.rpartition("/")[2] for file in shops.manifest.covariates[0].files] == ["week 1.csv"]


def test_a_forecast_says_where_its_values_end_and_keeps_its_past_origins(shops):
    weekdays = [number for number in range(-40, 11) if day(number).weekday() < 5]
    shops.write("data/sales.csv", "store,date,amount", *(f"1,{day(number)},{50 + number}" for number in weekdays))
    write(shops, "all", dict.fromkeys([*weekdays, 11, 12], 2))
    shops.configure(PLAN, horizon="7d", calendar={"closed": ["sat", "sun"]})
    shops.file.write_text(yaml.safe_dump(yaml.safe_load(shops.file.read_text()) | {"kind": "forecast"}))
    run_day(shops.file, shops.spark, day(7))
    shops.output = run_report(run_day(shops.file, shops.spark, day(10)))
    assert shops.noticed('no value of "price" for 1 customer on 3 days from 2025-03-13 to 2025-03-17')

    before = shops.manifest.scored
    write(shops, "all", dict.fromkeys([*weekdays, 11, 12, 13, 14, 17], 2))
    shops.output = run_report(run_day(shops.file, shops.spark))
    assert not shops.noticed("covariates")
    assert [each for each, state in shops.manifest.scored.items() if state.digest != before[each].digest] == [day(10)]


def test_a_week_has_the_mean_of_its_days_and_can_be_repaired(shops):
    write(shops, "all", {3: 1, 4: 1}, "promo")
    shops.configure(PLAN, every="1w")
    shops.read()
    assert shops.values("promo", first=3, last=16) == [2 / 7, 0]
    history = rows_of(shops.file, "history")
    files.write(Store.of(shops.pipeline).uri(shops.manifest.tables["history"][0].path), b"damaged")
    (shops.folder / "data/sales.csv").unlink()
    assert repair_store(shops.pipeline).made
    shops.read()
    assert rows_of(shops.file, "history") == history != []

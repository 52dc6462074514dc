import pandas as pd
import pytest

from offkilter.errors import OffkilterError
from tests.series.covariates.conftest import day

BY_DAY = {"customer": "store", "time": "date"}


def test_each_shape_of_table_as_people_save_it(shops):
    shops.write(
        "data/plan.csv",  # among the source's own files
        "Plan for March",
        "",
        "Store;Date;Promo;Price;Open",
        "1.0;01.03.2025;yes;1,50;TRUE",
        "1.0;02.03.2025;No;NA;FALSE",
        "1.0;13.03.2025;no;2,25;FALSE",
        "2.0;01.03.2025;no;3,00;FALSE",
    )
    hours = pd.date_range("2025-03-01", periods=48, freq="h", tz="UTC")
    shops.write(
        "weather/a.parquet", pd.DataFrame({"hour": hours, "heat": range(48), "sky": ["sun", "rain", "rain"] * 16})
    )
    shops.write("stores.jsonl", '{"store": 1, "kind": "mall", "area": 80}', '{"store": 3, "kind": "street", "area": 9}')
    shops.write("fairs.csv", "store,date", f"1,{day(2)}")
    shops.write("feasts.csv", "date,feast", f"{day(3)},Carnival", "2025-04-20,Easter")
    shops.configure(
        {"path": "data/plan.csv", "columns": ["promo", "Price", "Open"]} | BY_DAY,
        {"path": "weather/*.parquet", "time": "hour"},
        {"path": "stores.jsonl", "customer": "store"},
        {"path": "fairs.csv"} | BY_DAY,
        {"path": "feasts.csv", "time": "date"},
    )
    shops.read()
    assert shops.values("promo") == shops.values("Open") == [1, 0, None, None]
    assert shops.values("Price") == [1.5, None, None, None]
    assert shops.values("heat", "2") == [11.5, 35.5, None, None]
    assert shops.values("sky") == ["rain", "rain", None, None]
    assert [shops.values(name, store) for name in ("kind", "area") for store in "12"] == [
        ["mall"],
        [None],
        [80],
        [None],
    ]
    assert (shops.values("fairs"), shops.values("fairs", "2")) == ([0, 1, 0, 0], [0, 0, 0, 0])
    assert shops.values("feast") == ["none", "none", "Carnival", "none"]
    assert shops.noticed('"heat", "sky" for 2 customers on 2025-03-10')
    assert shops.noticed('"kind", "area" for 1 customer.')
    assert not shops.noticed("fairs") + shops.noticed("feast")

    tables, again = shops.manifest.tables, shops.read()
    assert all(again.tables[name] == tables[name] for name in ("covariates", "fixed_covariates", "covariate_columns"))
    assert not [sentence for sentence in again.summary if "Read" in sentence] + shops.noticed("kind")


def test_the_sources_own_columns_are_averaged_over_all_of_its_files(shops):
    header = "store,date,amount,price,till,line"
    shops.write("data/sales.csv", header, "1,2025-03-01 09:00,5,1,b,1", "1,2025-03-01 10:00,-5,99,b,2")
    shops.write("data/more.csv", header, "1,2025-03-01 11:00,5,2,a,3", "1,2025-03-02 23:30,5,4,b,4")
    own = {"path": "data", "columns": ["price", "till", "double"]} | BY_DAY
    source = {"where": "amount > 0", "columns": {"double": "2 * price"}, "id": "line", "timezone": "Asia/Tokyo"}
    shops.configure(own, source=source, every="1d")
    shops.read()
    assert [shops.values(name, last=2) for name in own["columns"]] == [[1.5, 4], ["a", "b"], [3, 8]]

    shops.write("data/late.csv", header, "1,2025-03-01 12:00,5,6,b,5", "1,2025-03-01 09:00,5,4,b,1")
    assert list(shops.read().revised) == [day(1)]
    assert [shops.values(name, last=2) for name in ("price", "till")] == [[4, 4], ["b", "b"]]
    assert not shops.noticed("covariates")


def test_values_follow_each_customers_clock(shops):
    shops.write("data/sales.csv", "store,date,amount", *(f"{s},{day(n)} 12:00,1" for s in "12" for n in (1, 2, 3)))
    shops.write("customers.csv", "store,timezone", "2,America/New_York")
    shops.write("heat.csv", "at,heat", *(f"{day(2)}T{hour:02}:00Z,{hour}" for hour in range(24)))
    shops.write("staff.csv", "store,at,staff", *(f"2,{day(2)}T{hour:02}:00Z,{hour}" for hour in range(0, 24, 3)))
    shops.write("plan.csv", "store,date,price", f"2,{day(2)},7")
    tables = [{"path": "heat.csv", "time": "at"}, {"path": "staff.csv", "customer": "store", "time": "at"}]
    shops.configure(*tables, {"path": "plan.csv"} | BY_DAY, every="15min", customers="customers.csv")
    shops.read()
    west = {"customer": "2", "first": 1, "last": 2, "zone": "America/New_York"}
    assert shops.values("heat", first=2, last=2) == [hour for hour in range(24) for _ in range(4)]
    assert shops.values("heat", **west)[::4] == [None] * 19 + list(range(24)) + [None] * 5
    assert shops.values("staff", **west)[::4] == [None] * 19 + [hour // 3 * 3 for hour in range(24)] + [None] * 5
    assert shops.values("price", **west) == [None, 7]


def test_ids_that_match_no_customer_and_unreadable_rows(shops):
    shops.write("plan.csv", "store,date,promo", f"001,{day(1)},1", "001,someday,1", f"002,{day(1)},1")
    shops.configure({"path": "plan.csv"} | BY_DAY)
    with pytest.raises(OffkilterError, match=r'covariates.0: 1 of 3 rows are unreadable.*"someday"'):
        shops.read()
    shops.write("plan.csv", "store,date,promo", f"001,{day(1)},1")
    shops.read()
    assert shops.noticed('covariates.0.customer: its ids, such as "001", are not those of the source')

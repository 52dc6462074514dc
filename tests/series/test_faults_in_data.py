"""Damaged input gives a notice about the data. Its customers are unknown, not silent."""

import pandas as pd

from tests.shop import CUSTOMERS, Shop, at, day, orders

SCORED = dict.fromkeys(CUSTOMERS, "scored")


def write_csv(shop, name, rows):
    path = shop.folder / "data" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False)
    return path


def test_one_customers_unreadable_amounts_in_a_growing_file_are_unknown_until_corrected(tmp_path, spark):
    shop, rows = Shop(tmp_path, spark), pd.concat(map(orders, range(-42, 2)), ignore_index=True)
    shop.configure(metrics={"orders": "count(*)", "spend": "sum(amount)"})
    write_csv(shop, "all.csv", rows[rows["at"] < at(1, 0)])
    shop.run(0)
    spoilt = (rows["account"] == "cog") & (rows["at"] >= at(1, 0))
    write_csv(shop, "all.csv", rows.assign(amount=rows["amount"].astype(object).mask(spoilt, "see invoice")))
    [notice] = shop.run(1).notices
    assert '"cog" are unreadable' in notice
    assert (shop.statuses(1), shop.incidents()) == (SCORED | {"cog": "unknown"}, set())

    write_csv(shop, "all.csv", rows)
    assert shop.run(1).notices == []
    assert (shop.statuses(1), shop.incidents(), shop.rows("rejected")) == (SCORED, set(), [])


def test_rows_that_lack_a_customer_are_no_drop(shop):
    rows = orders(1)
    shop.deliver(1, rows.assign(account=rows["account"].mask(rows.index % 5 < 3)))
    [notice] = shop.run(1).notices
    assert "without a customer" in notice
    assert (set(shop.statuses(1).values()), shop.incidents()) == ({"unknown"}, set())


def test_a_file_that_is_cut_in_the_middle_of_a_row_is_no_silence(shop):
    path = write_csv(shop, "today.csv", orders(1))
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b"\ndowel") + 15])
    assert any("today.csv is cut short" in notice for notice in shop.run(1).notices)
    assert shop.statuses(1)["flange"] == "unknown" and shop.incidents() == set()

    path.write_bytes(whole)
    assert shop.run(1).notices == []
    assert shop.statuses(1) == SCORED


def test_a_damaged_file_is_left_out_and_keeps_its_history(shop):
    shop.deliver(1, orders(1, silent="cog"))
    shop.run(1)
    path = shop.folder / "data" / f"{day(1)}.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    shop.deliver(2)
    assert any(path.name in notice and "left out" in notice for notice in shop.run(2).notices)
    assert (shop.scored_days(), shop.incidents()) == ([0, 1, 2], {("cog", 1, "silence")})


def test_a_first_export_of_history_is_no_feed_that_has_stopped(shop):
    shop.deliver(0, orders(0).head(3).assign(amount=1.0))
    for number in range(1, 8):
        shop.deliver(number)
    assert shop.run(7).notices == []
    assert shop.statuses(7) == SCORED


def test_the_customers_of_a_feed_that_stops_are_unknown_and_hold_up_nobody(tmp_path, spark):
    shop, feeds = Shop(tmp_path, spark), {"east": CUSTOMERS[:3], "west": CUSTOMERS[3:]}
    shop.configure()
    for feed, customers in feeds.items():
        for first in range(-41, 1, 7):
            rows = pd.concat(map(orders, range(first, first + 7)))
            write_csv(shop, f"{feed}/{day(first)}.csv", rows[rows["account"].isin(customers)])
    shop.run(0)
    for path in (shop.folder / "data" / "west").iterdir():
        path.unlink()
    write_csv(shop, f"east/{day(1)}.csv", orders(1, silent="cog").query("account < 'd'"))
    assert any("west/" in notice and "unknown for 3 customers" in notice for notice in shop.run(1).notices)
    assert shop.statuses(1) == SCORED | dict.fromkeys(feeds["west"], "unknown")
    assert shop.incidents() == {("cog", 1, "silence")}

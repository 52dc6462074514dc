from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from offkilter import OffkilterError, files
from offkilter.anomaly.incidents.verdicts import record_verdict
from offkilter.maintenance.forget import forget_customer
from offkilter.run.publish import Overtaken, publish
from offkilter.store.backtests import Draft
from offkilter.store.parts import write_part
from tests.shop import day, orders


def files_that_mention(store, text):
    def content(uri):
        return str(pq.read_table(uri).to_pydict()) if uri.endswith(".parquet") else Path(uri).read_text()

    return [entry.uri for entry in files.walk(store.root) if text in entry.uri or text in content(entry.uri)]


def test_a_forgotten_customer_is_in_no_file_and_stays_out(shop):
    shop.deliver(1, orders(1, silent="eyelet"))
    shop.run(1, force=True)
    record_verdict(shop.store, shop.rows("incidents", customer="eyelet")[0]["id"], "real", "analyst")
    others = [row for row in shop.rows("scores") if row["customer"] != "eyelet"]
    shop.deliver(2)
    running = shop.prepare(2)
    for name in ("unnamed", "kept"):
        draft = Draft(shop.store, name)
        with draft.begun():
            write_part(draft.store, "data/run", "customers", pa.table({"customer": ["eyelet"]}))
        draft.keep(shop.pipeline, {"source.where": "account != 'eyelet'"}, day(0), day(1))
    assert files_that_mention(shop.store, "eyelet")

    forget_customer(shop.pipeline, "eyelet")
    assert files_that_mention(shop.store, "eyelet") == []
    assert shop.rows("scores") == others
    with pytest.raises(Overtaken, match="forgotten"):
        publish(running)

    (shop.folder / "customers.csv").write_text("customer,owner\neyelet,north\nbolt,south\n")
    shop.configure(every="2h", customers="customers.csv")  # reads every file again
    shop.run(2)
    assert shop.store.latest().sources.every == timedelta(hours=2)
    assert files_that_mention(shop.store, "eyelet") == []


def test_no_path_broken_row_or_history_that_was_set_aside_keeps_the_id(shop):
    rows = orders(1)
    for customer, own in rows.groupby("account"):
        (shop.folder / "data" / f"account={customer}").mkdir()
        shop.deliver(1, own.drop(columns="account"), name=f"account={customer}/rows")
    lines = orders(2).to_json(orient="records", lines=True, date_format="iso")
    (shop.folder / "data" / "late.jsonl").write_text('{"amount": 3, "account": "eyelet", "at": \n' + lines)
    shop.run(1)
    shop.configure(source={"where": "amount > 0"})
    shop.run(1)
    assert len(shop.rows("rejected")) == 1

    forget_customer(shop.pipeline, "eyelet")
    assert files_that_mention(shop.store, "eyelet") == []
    shop.configure()
    shop.run(2)
    assert files_that_mention(shop.store, "eyelet") == []
    assert sum(row["actual"] for row in shop.rows("scores") if row["time"].date() == day(1)) == sum(
        rows["account"] != "eyelet"
    )


def test_every_spelling_is_forgotten_even_of_a_customer_that_only_old_versions_hold(shop):
    shop.deliver(1, orders(1).replace("cog", "6100.0"))
    shop.run(1)
    shop.deliver(1)
    shop.run(1)
    assert shop.rows("history", customer="6100.0") == []
    assert files_that_mention(shop.store, "'6100.0'")

    forget_customer(shop.pipeline, "6100")
    shop.deliver(2, orders(2).replace({"cog": "6100.000", "bolt": "6100"}))
    shop.run(2)
    assert files_that_mention(shop.store, "'6100'") + files_that_mention(shop.store, "'6100.0") == []


def test_a_mistyped_id_changes_nothing(shop):
    before = shop.store.latest()
    with pytest.raises(OffkilterError, match='no customer "eylet"'):
        forget_customer(shop.pipeline, "eylet")
    assert shop.store.latest() == before

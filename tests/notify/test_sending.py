import pytest

from offkilter import files
from offkilter.errors import OffkilterError
from offkilter.notify.sending import send_failure
from offkilter.store import Store
from tests.notify.runs import finished_run, notify, routed
from tests.review.stores import incident, orders_pipeline


def test_receipts_name_no_customer_and_no_address(tmp_path):
    pipeline = routed(tmp_path, {"connection": "mail", "to": "east@example.com"})
    notify(finished_run(pipeline, [incident("acme-1", "acme")], notices=["acme failed."]))
    [entry] = files.walk(Store.of(pipeline).uri("receipts"))
    kept = entry.uri.rpartition("/")[2] + files.read(entry.uri).decode()
    assert "acme" not in kept and "example" not in kept


def test_failures_are_told_once_and_also_when_the_store_is_out_of_reach(tmp_path):
    routes, sent = [{"connection": "mail"}, {"connection": "chat", "problems": False}], []

    def fail(pipeline, run, cause):
        send_failure(pipeline, run, cause, lambda route, message: sent.append((route.connection, run)), repeats=True)

    for run, cause in [("1", "no data"), ("1", "timed out"), ("2", "no data"), ("3", "no memory")]:
        fail(routed(tmp_path, *routes), run, cause)
    (tmp_path / "a file").touch()
    fail(orders_pipeline(tmp_path, notify=routes, store="a file"), "4", "no store")
    assert sent == [("mail", "1"), ("mail", "3"), ("mail", "4")]


def test_an_address_in_place_of_a_connection_is_refused_without_being_repeated(tmp_path):
    with pytest.raises(OffkilterError, match="id of an Airflow connection") as refusal:
        routed(tmp_path, {"connection": "https://127.0.0.1/services/s3cr3t"})
    assert "s3cr3t" not in str(refusal.value)

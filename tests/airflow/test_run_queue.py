from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

from hypothesis import given
from hypothesis import strategies as st

from offkilter.store import Store
from offkilter_airflow.run_queue import join_queue, run_ahead
from tests.pipelines import request_for


def request(number, backfill=True):
    return request_for(run=str(number), now=datetime(2025, 3, 1, tzinfo=UTC) + timedelta(number), backfill=backfill)


@given(st.permutations(range(5)))
def test_runs_go_one_at_a_time_by_date_in_whatever_order_they_ask(order):
    with TemporaryDirectory() as folder:
        store, running, served = Store(folder), {str(number) for number in order}, []
        for number in order:
            join_queue(store, request(number))
        while running:
            asking = (number for number in order if str(number) in running)
            [going] = [number for number in asking if not run_ahead(store, request(number), running.__contains__)]
            served.append(going)
            running.remove(str(going))
        assert served == sorted(order)


def test_todays_run_waits_for_the_day_in_hand_but_not_for_the_whole_backfill(tmp_path):
    store, running, today = Store(str(tmp_path)), {"1", "2", "9"}, request(9, backfill=False)
    assert [run_ahead(store, each, running.__contains__) for each in (request(1), request(2), today)] == [
        None,
        "1",
        "1",
    ]
    running.remove("1")
    assert [run_ahead(store, each, running.__contains__) for each in (request(2), today)] == ["9", None]

import shutil

import numpy as np

from tests.shop import CUSTOMERS, at, orders


def test_days_that_one_run_catches_up_on_equal_daily_runs(shop, tmp_path):
    """A crowd of silences is linked only after scoring, and the storm that follows must know of that."""
    crowd = orders(1)
    shop.deliver(1, crowd[crowd["account"].isin(CUSTOMERS[4:]) | (crowd["at"] < at(1, 10))])
    for number in (2, 3):
        shop.deliver(number, orders(number).sample(frac=0.7, random_state=np.random.default_rng(number)))
    shutil.copytree(shop.store.root, tmp_path / "before")
    assert len(shop.run_on_schedule(at(4, 6)).days) == 3
    at_once = shop.results()

    shutil.rmtree(shop.store.root)
    shutil.copytree(tmp_path / "before", shop.store.root)
    for number in (1, 2, 3):
        shop.run(number)
    assert {number for customer, number, _ in shop.incidents() if customer is None} >= {1, 2}
    for name, rows in shop.results().items():
        assert rows.equals(at_once[name]), name

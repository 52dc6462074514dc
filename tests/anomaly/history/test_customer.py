from dataclasses import replace

from offkilter.anomaly.engine import training_history
from offkilter.anomaly.history.timeline import BatchIndex
from offkilter.anomaly.state import Fleet
from tests.anomaly.fleets import DAY, day, orders, replay


def test_masks_follow_from_the_fields_alone():
    batch = replay(orders()).batch(DAY)
    history = training_history(BatchIndex(batch), Fleet(events=[day(-9)]), batch.customers[0])
    history.hidden[:] = True
    screened = replace(history, outliers=[day(-3)], scoring=True)

    def days(mask):
        return [history.timeline.grid.day(row) for row in mask.nonzero()[0]]

    assert days(screened.hidden) == [day(-9), day(-3), DAY]
    assert days(history.hidden) == days(screened.excluded) == [day(-9)]
    assert days(screened.reference & ~screened.ordinary) == [day(-3), DAY]

"""Writing what happened beside what was forecast."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.series.batch import SeriesBatch
from offkilter.series.config import SeriesPipeline
from offkilter.series.history.past import signatures
from offkilter.series.timeline import SeriesIndex, SeriesTimeline, seconds_of
from offkilter.store.tables import TEXT

_SERIES_APART = 1 << 39  # seconds: more than the calendar holds


def definitions(pipeline: SeriesPipeline) -> dict[str, str]:
    """By metric. Two metrics that mean the same may still differ in what a missing bucket is."""
    return {name: f"{signature} {name}" for name, signature in signatures(pipeline)[0]}


class Actuals:
    """A batch's value in every bucket of its window, found by one sorted key of customer, metric and time."""

    def __init__(self, batch: SeriesBatch) -> None:
        index, metrics = SeriesIndex(batch), batch.pipeline.metrics
        self._customers = pa.array([customer.id for customer in index.customers], TEXT)
        self._definitions = pa.array(definitions(batch.pipeline).values(), TEXT)
        keys, values, days = list[np.ndarray](), [], (batch.last_day - batch.first_day).days + 1
        for customer in index.customers:
            timeline = SeriesTimeline(index, customer, batch.last_day, days)
            for metric in metrics:
                keys.append(len(keys) * _SERIES_APART + timeline.grid.start)
                values.append(timeline.readings[metric].value)
        # The last entry stands for all that is not found.
        self._keys, self._values = (
            np.concatenate([*keys, [np.iinfo(np.int64).max]]),
            np.concatenate([*values, [np.nan]]),
        )

    def filled(self, forecasts: pa.Table) -> pa.Table:
        """The rows of a metric that has since been defined anew keep what they have."""
        customer, metric = (
            pc.index_in(forecasts["customer"], self._customers),
            pc.index_in(forecasts["definition"], self._definitions),
        )
        series = pc.add(pc.multiply(customer.cast(pa.int64()), len(self._definitions)), metric).fill_null(-1)
        keys = series.to_numpy() * _SERIES_APART + seconds_of(forecasts["time"])
        at = np.searchsorted(self._keys, keys)
        found = pa.array(np.where(self._keys[at] == keys, self._values[at], np.nan), from_pandas=True)
        actual = pc.if_else(metric.is_valid(), found, forecasts["actual"])
        return forecasts.set_column(forecasts.column_names.index("actual"), "actual", actual)

"""From the models' matrices to rows of `forecasts` and `contributions`."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.models import Prediction
from offkilter.series.batch import Customer, Row
from offkilter.series.forecasting.matrices import ratio
from offkilter.series.grid import bucket_grid

# Some rows of a table: the columns that are the same in all of them, and those that are not.
Block = tuple[Row, dict[str, np.ndarray]]
_NEGLIGIBLE = 0.005  # of the usual forecast, below which a contribution is not kept


def table_of(blocks: Sequence[Block], schema: pa.Schema) -> pa.Table:
    """NaN becomes null, and so does a column that the blocks lack."""
    if not blocks:
        return schema.empty_table()
    same, varying = zip(*blocks, strict=True)
    block = np.repeat(np.arange(len(blocks)), [len(next(iter(each.values()))) for each in varying])
    columns = {name: pa.array([each[name] for each in same], from_pandas=True).take(block) for name in same[0]}
    columns |= {
        name: pa.array(np.concatenate([each[name] for each in varying]), from_pandas=True) for name in varying[0]
    }
    return pa.table([columns.get(name, pa.nulls(len(block))) for name in schema.names], schema.names).cast(schema)


def forecast_block(keys: Row, prediction: Prediction, cells: np.ndarray, **more: np.ndarray) -> Block:
    """`cells` are places in the flattened matrices."""
    matrices = {"expected": prediction.expected}
    for level, (low, high) in prediction.bounds.items():
        matrices |= {f"low_{level:g}": low, f"high_{level:g}": high}
    columns = {name: matrix.ravel()[cells].astype(float) for name, matrix in matrices.items()}
    if not all(np.isfinite(column).all() for column in columns.values()):
        raise ValueError("its forecast is not a finite number")
    columns |= {"naive": prediction.naive.ravel()[cells].astype(float), "ahead": np.arange(len(cells)) + 1}
    return keys | {"scale": prediction.scale if prediction.scale > 0 else np.nan}, columns | more


class Horizon:
    """The real buckets that follow an origin, for one customer. Both of a repeated hour share its cell."""

    def __init__(self, pipeline: ForecastPipeline, customer: Customer, origin: date) -> None:
        self.pipeline, self.keys = pipeline, {"customer": customer.id, "origin": origin, "day": origin}
        first, last = origin + timedelta(days=1), pipeline.horizon_end(origin)
        grid = bucket_grid(first, last, customer.timezone, pipeline.bucket, pipeline.period)
        inside = (grid.cell < pipeline.horizon_buckets) & (grid.day_row <= grid.row(customer.end_date or date.max))
        self.cells, self.rows = grid.cell[inside], grid.day_row[inside]
        self.times = grid.start[inside].astype("datetime64[s]")

    def forecasts(self, metric: str, prediction: Prediction) -> Block:
        return forecast_block(self.keys | {"metric": metric}, prediction, self.cells, time=self.times)

    def contributions(self, metric: str, prediction: Prediction) -> Iterator[Block]:
        _, firsts, row = np.unique(self.rows, return_index=True, return_inverse=True)
        divisor = np.ones(len(firsts)) if self.pipeline.metrics[metric].adds_up else np.bincount(row)

        def by_row(matrix: np.ndarray) -> np.ndarray:
            return ratio(np.bincount(row, matrix.ravel()[self.cells]), divisor)

        expected = by_row(prediction.expected)
        for cause, matrix in prediction.contributions.items():
            amount = by_row(matrix)
            if (kept := np.abs(amount) > _NEGLIGIBLE * np.abs(expected).mean()).any():
                columns = {"time": self.times[firsts[kept]], "expected": expected[kept], "amount": amount[kept]}
                yield self.keys | {"metric": metric, "cause": cause}, columns

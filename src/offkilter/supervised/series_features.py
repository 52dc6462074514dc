"""`features.series`: from packed readings to a row of features for each customer."""

import inspect
import numbers
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.pipeline.supervised import SupervisedPipeline, series_name
from offkilter.supervised.packing import Block, unpack
from offkilter.supervised.series import BUILT_INS, Series
from offkilter.supervised.user_code import importable, load_function


def series_columns(pipeline: SupervisedPipeline) -> list[str]:
    return [series_name(column, each) for column, functions in pipeline.features.series.items() for each in functions]


def series_features(pipeline: SupervisedPipeline, packed: pa.Table, modules: dict[str, bytes]) -> pa.Table:
    """The column `customer`, then `series_columns`."""
    with importable(modules):
        return pa.concat_tables(_block_features(pipeline, block) for block in unpack(packed))


def _block_features(pipeline: SupervisedPipeline, block: Block) -> pa.Table:
    found = {"customer": block.customers}
    for (column, functions), values in zip(pipeline.features.series.items(), block.columns, strict=True):
        series, has_values = _ordered(pipeline, block, values)
        for function in functions:
            result = np.full(len(has_values), 0.0 if function == "count" else np.nan)
            if function in BUILT_INS and has_values.any():
                with np.errstate(all="ignore"):
                    result[has_values] = BUILT_INS[function](series)
            elif has_values.any():
                result[has_values] = _apply(function, series, block.customers.filter(has_values))
            found[series_name(column, function)] = pa.array(result, mask=~np.isfinite(result))
    return pa.table(found)


def _ordered(pipeline: SupervisedPipeline, block: Block, values: np.ndarray) -> tuple[Series, np.ndarray]:
    times, counts = block.times, block.counts
    starts = np.cumsum(counts) - counts
    backwards = times[1:] <= times[:-1]
    backwards[starts[1:] - 1] = False
    if backwards.any():
        # Readings at one instant go by value, so that the order of the rows in the files never matters.
        order = np.lexsort((values, times, np.repeat(np.arange(len(counts)), counts)))
        times, values = times[order], values[order]
    known = np.isfinite(values)
    if not known.all():
        times, values, counts = times[known], values[known], np.add.reduceat(known, starts)
    return Series(values, times, counts[counts > 0], pipeline.source.timezone, pipeline.features.off_hours), counts > 0


def _apply(name: str, series: Series, customers: pa.Array) -> list[float]:
    function = load_function(name)
    extras = {extra: _extra(extra, series) for extra in extra_arguments(name, function)}
    results = []
    for customer, start, count in zip(customers.to_pylist(), series.starts, series.counts, strict=True):
        own = slice(start, start + count)
        try:
            # Copies, because a function that sorts its input in place would change what the next one sees.
            result = function(series.values[own].copy(), **{key: each[own].copy() for key, each in extras.items()})
        except (Exception, SystemExit) as error:
            raise OffkilterError(
                f'features.series: {name} failed for customer "{customer}"{_line_of(name, error)}: '
                f"{type(error).__name__}: {str(error).rstrip('.')}."
            ) from None
        if result is not None and not isinstance(result, numbers.Real | np.bool_):
            raise OffkilterError(
                f'features.series: {name} returned a {type(result).__name__} for customer "{customer}". '
                "It must return one number, or None."
            )
        results.append(np.nan if result is None else float(result))
    return results


def extra_arguments(name: str, function: Callable[..., Any]) -> list[str]:
    """What a function asks for, by name, after its first parameter."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # written in C, and without a signature
        return []
    for parameter in parameters:
        optional = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR")
        if parameter.name not in {"times", "hours"} and not optional:
            raise OffkilterError(
                f'features.series: {name} takes "{parameter.name}", which is unknown. '
                'A function takes the values first, and then "times" or "hours" if it needs them.'
            )
    return [parameter.name for parameter in parameters if parameter.name in {"times", "hours"}]


def _extra(name: str, series: Series) -> Any:
    if name == "hours":
        return series.hours
    import pandas as pd

    return pd.DatetimeIndex(series.times.astype("datetime64[us]"), tz="UTC").tz_convert(series.zone)


def _line_of(name: str, error: BaseException) -> str:
    file = f"{name.partition(':')[0].rpartition('.')[2]}.py"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == file]
    return f" at line {lines[-1]} of {file}" if lines else ""

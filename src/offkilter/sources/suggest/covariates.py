"""Covariate suggestion: columns that look like circumstances rather than outcomes."""

import numpy as np

from offkilter.sources import layout
from offkilter.sources.parsing.dates import DAY
from offkilter.sources.suggest.metrics import SampleSeries, is_calendar_part, is_label, is_quantity
from offkilter.sources.suggest.roles import is_id, says
from offkilter.sources.suggest.sample import ColumnSample

_SET_AHEAD = (
    "price preis prix discount promo promotion campaign holiday event open planned temperature temp weather rain"
)
_MOST_LEVELS = 20
_MOST = 8  # of each sort
_EXCEPTIONS = 0.01  # the share of rows that may break a rule


def covariates_of(columns: list[ColumnSample], series: SampleSeries) -> tuple[list[ColumnSample], list[ColumnSample]]:
    """Those that change with time, and those that are fixed for each customer."""
    # Of events, only what a whole day shares says something about a bucket.
    together = series.steps(series.wall if series.rhythm else series.wall // DAY) == 0
    dated, fixed = [], []
    for each in columns:
        if not each.everywhere or each.distinct < 2 or is_id(each) or is_calendar_part(each) or is_label(each):
            continue
        is_category = each.kind in {layout.TEXT, layout.BOOLEAN} and each.distinct <= _MOST_LEVELS
        is_flag = each.is_numeric and each.distinct == 2 and not is_quantity(each)
        changes = series.steps(each.codes[series.rows]) != 0
        if len(changes) > 1 and not changes.any():
            fixed += [each] if is_category or (each.is_numeric and not is_quantity(each)) else []
        elif is_category or is_flag or (each.is_numeric and says(each, _SET_AHEAD)):
            dated += [each] if np.sum(changes & together) <= _EXCEPTIONS * together.sum() else []
    return dated[:_MOST], fixed[:_MOST]

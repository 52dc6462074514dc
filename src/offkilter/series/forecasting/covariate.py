"""A covariate, as the models see it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Covariate:
    """One customer's values of one column. NaN is unknown.

    The shape is that of the series' matrix, or (rows, 1) for a dated value, or (1, 1) for a fixed one.
    """

    values: np.ndarray
    levels: tuple[str, ...] = ()  # of a text column, whose values are places in this list

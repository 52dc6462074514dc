"""One pass over the labelled rows, which gives all that must be known before a model is trained."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offkilter.supervised.encoding import Profile
from offkilter.supervised.feature_table import Built
from offkilter.supervised.labels import Target
from offkilter.supervised.layout import DRAW, LABEL, row_hashes, uniform

SPLIT_SAMPLE_ROWS = 100_000  # up to this many rows a split is exact; beyond, it is within 0.3% of its share
LEAK_SAMPLE_ROWS = 10_000
_LEAK_SAMPLE_VALUES = 5_000_000
_SAMPLE_SALT = 2


@dataclass(frozen=True)
class Survey:
    """`keys` and `rows` take as many rows from each class as from any other, so that a rare one is whole."""

    profile: Profile
    keys: pa.Table  # to plan the split by. Its column `even` marks a plain random sample.
    rows: pa.Table  # with their features, to look for leaks in
    plain: pa.Table  # a plain random sample, with features

    @classmethod
    def of(cls, tables: Iterable[pa.Table], built: Built, target: Target) -> list["Survey"]:
        """A list of at most one, since a task may have no labelled row."""
        surveys = [_survey(rows, built, target) for rows in tables]
        return [cls.total(surveys)] if surveys else []

    @classmethod
    def total(cls, surveys: list["Survey"]) -> "Survey":
        profile = Profile()
        for each in surveys:
            profile.add(each.profile)
        samples = ((each.keys, each.rows, each.plain) for each in surveys)
        return cls(profile, *map(pa.concat_tables, zip(*samples, strict=True)))


def _survey(rows: pa.Table, built: Built, target: Target) -> Survey:
    layout, labelled = built.layout, built.features.labelled
    draws = uniform(row_hashes(rows), _SAMPLE_SALT)
    odds = np.array(float(labelled))
    if target.task != "regression":
        counts = dict(built.features.labels)
        odds = np.array([counts[each] * len(counts) for each in target.classes])[target.encode(rows[LABEL]).astype(int)]
    even = draws * labelled < SPLIT_SAMPLE_ROWS
    names = (
        [name for name in ("customer", "time") if name in layout.keys] + [LABEL] + [DRAW] * (DRAW in rows.column_names)
    )
    keys = rows.select(names).append_column("even", pa.array(even)).filter(even | (draws * odds < SPLIT_SAMPLE_ROWS))
    leak_rows = min(LEAK_SAMPLE_ROWS, max(_LEAK_SAMPLE_VALUES // max(len(layout.features), 1), 1000))
    return Survey(
        Profile.of(rows, layout), keys, rows.filter(draws * odds < leak_rows), rows.filter(draws * labelled < leak_rows)
    )

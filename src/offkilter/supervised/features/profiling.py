"""One pass over the labelled rows: statistics to fit the encoding to, and samples to plan and check a model by."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError
from offkilter.supervised.features.encoding import ColumnEncoding, Encoding, as_numbers, as_text
from offkilter.supervised.features.layout import DRAW, LABEL, FeatureLayout, row_hashes, uniform
from offkilter.supervised.features.numeric_text import NumericText, as_numeric_text
from offkilter.supervised.features.spellings import plain_values
from offkilter.supervised.features.table import BuiltFeatures
from offkilter.supervised.features.target import Target

MAX_CATEGORIES = 500  # the commonest; the others share one code
MAX_SPARSE_WIDTH = 1 << 22  # every library keeps some state for each column, whether it is used or not
_COUNTED_CATEGORIES = 20 * MAX_CATEGORIES
SPLIT_SAMPLE_ROWS = 100_000  # up to this many rows a split is exact; beyond, it is within 0.3% of its share
LEAK_SAMPLE_ROWS = 10_000
_LEAK_SAMPLE_VALUES = 5_000_000
_SAMPLE_SALT = 2


@dataclass
class FeatureStatistics:
    """What the encoding must know of the labelled rows. Tasks each fill one, and the driver adds them up."""

    rows: int = 0
    entries: int = 0
    width: int = 0
    known: Counter[str] = field(default_factory=Counter)
    totals: dict[str, float] = field(default_factory=dict)
    lowest: dict[str, float] = field(default_factory=dict)
    categories: dict[str, Counter[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: pa.Table, layout: FeatureLayout) -> "FeatureStatistics":
        stats = cls(rows.num_rows, rows.num_rows * len(layout.features))
        if layout.sparse:
            indices = pc.list_flatten(rows["indices"])
            stats.entries, stats.width = len(indices), (pc.max(indices).as_py() or 0) + 1
        for name, kind in layout.features.items():
            if kind == "text":
                stats.known[name] = rows.num_rows - rows[name].null_count
                seen = pc.value_counts(as_text(rows[name]).drop_null())
                seen = seen.sort("descending", by="counts")[:_COUNTED_CATEGORIES]
                values, counts = (each.to_pylist() for each in seen.flatten())
                stats.categories[name] = Counter(dict(zip(values, counts, strict=True)))
            else:
                numbers = as_numbers(rows[name])
                numbers = numbers[~np.isnan(numbers)]
                stats.known[name], stats.totals[name] = len(numbers), float(numbers.sum())
                stats.lowest[name] = float(numbers.min(initial=0))
        return stats

    def add(self, other: "FeatureStatistics") -> None:
        self.rows, self.entries = self.rows + other.rows, self.entries + other.entries
        self.width = max(self.width, other.width)
        self.known.update(other.known)
        for name, total in other.totals.items():
            self.totals[name] = self.totals.get(name, 0) + total
            self.lowest[name] = min(self.lowest.get(name, 0), other.lowest[name])
        for name, counts in other.categories.items():
            both = self.categories.get(name, Counter()) + counts
            self.categories[name] = Counter(dict(both.most_common(_COUNTED_CATEGORIES)))

    def numeric_texts(self, categorical: Collection[str], inferred: Collection[str]) -> dict[str, NumericText]:
        """The text features that are numbers after all."""
        found, stated = {}, set(map(str.casefold, categorical))
        for name, counts in self.categories.items():
            listed = sum(times for _, times in counts.most_common(MAX_CATEGORIES) if times > 1)
            if name.casefold() not in stated and (
                numeric := as_numeric_text(counts, too_varied=listed < self.known[name] / 2, inferred=name in inferred)
            ):
                found[name] = numeric
        return found

    def encoding(self, layout: FeatureLayout, excluded: list[str], numeric_texts: dict[str, NumericText]) -> Encoding:
        if not layout.sparse:
            filled = (name for name in layout.features if self.known[name])
            return Encoding(columns=tuple(self._column(name, numeric_texts.get(name)) for name in filled))
        if self.width > MAX_SPARSE_WIDTH:
            raise OffkilterError(
                f"features: index {self.width - 1:,} is past the limit of {MAX_SPARSE_WIDTH - 1:,}. "
                "Number the features densely, or hash them into fewer columns."
            )
        dropped = tuple(int(each) for each in excluded if each.isdecimal())
        return Encoding(sparse_width=self.width, dropped=dropped, missing="0")

    def _column(self, name: str, numeric: NumericText | None) -> ColumnEncoding:
        if numeric:
            return ColumnEncoding(
                name=name, mean=numeric.mean, lowest=numeric.lowest, has_gaps=True, decimal=numeric.decimal
            )
        if name in self.categories:
            # A value seen once teaches nothing, and may be someone's name or address.
            ranked = sorted((-times, value) for value, times in _merged(self.categories[name]).items() if times > 1)
            return ColumnEncoding(name=name, categories=tuple(value for _, value in ranked[:MAX_CATEGORIES]))
        known = self.known[name]
        mean = self.totals[name] / max(known, 1)
        return ColumnEncoding(name=name, mean=mean, lowest=self.lowest[name], has_gaps=known < self.rows)


def _merged(counts: Counter[str]) -> Counter[str]:
    """The spellings of one value count together, under the commonest of them."""
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    commonest: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for value, plain in zip(ranked, plain_values(pa.array(ranked, pa.string())).to_pylist(), strict=True):
        merged[commonest.setdefault(plain, value)] += counts[value]
    return merged


@dataclass(frozen=True)
class DataProfile:
    """`keys` and `rows` take as many rows from each class as from any other, so that a rare one is whole."""

    stats: FeatureStatistics
    keys: pa.Table  # to plan the split by. Its column `even` marks a plain random sample.
    rows: pa.Table  # with their features, to look for leaks in
    plain: pa.Table  # a plain random sample, with features

    @classmethod
    def total(cls, profiles: list["DataProfile"]) -> "DataProfile":
        stats = FeatureStatistics()
        for each in profiles:
            stats.add(each.stats)
        samples = ((each.keys, each.rows, each.plain) for each in profiles)
        return cls(stats, *map(pa.concat_tables, zip(*samples, strict=True)))


def profile_tables(tables: Iterable[pa.Table], built: BuiltFeatures, target: Target) -> DataProfile | None:
    """None if the task has no labelled row."""
    profiles = [_profile(rows, built, target) for rows in tables]
    return DataProfile.total(profiles) if profiles else None


def _profile(rows: pa.Table, built: BuiltFeatures, target: Target) -> DataProfile:
    layout, labelled = built.layout, built.features.labelled
    draws = uniform(row_hashes(rows), _SAMPLE_SALT)
    odds = np.array(float(labelled))
    if target.task != "regression":
        counts = dict(built.features.labels)
        odds = np.array([counts[each] * len(counts) for each in target.classes])[target.encode(rows[LABEL]).astype(int)]
    even = draws * labelled < SPLIT_SAMPLE_ROWS
    names = [name for name in ("customer", "time") if name in layout.keys] + [LABEL]
    names += [DRAW] if DRAW in rows.column_names else []
    keys = rows.select(names).append_column("even", pa.array(even)).filter(even | (draws * odds < SPLIT_SAMPLE_ROWS))
    leak_rows = min(LEAK_SAMPLE_ROWS, max(_LEAK_SAMPLE_VALUES // max(len(layout.features), 1), 1000))
    balanced, plain = rows.filter(draws * odds < leak_rows), rows.filter(draws * labelled < leak_rows)
    return DataProfile(FeatureStatistics.of(rows, layout), keys, balanced, plain)

"""Finds features that give the label away: those that predict it almost perfectly on their own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from sklearn.tree import DecisionTreeClassifier

from offkilter.supervised.features.encoding import Encoding, Matrix
from offkilter.supervised.features.target import Target

# The least share of every class that the feature must get right.
LEAK_RECALL = 0.99
# Amounts: the rank correlation. An honest feature, such as last month's bill, reaches 0.99.
LEAK_CORRELATION = 0.9995
# With fewer examples of a class, an honest feature separates it perfectly too often.
MIN_CLASS_ROWS = 10


@dataclass(frozen=True)
class Leak:
    feature: str
    how: str
    is_copy: bool  # the label in other words, rather than a measure that happens to separate the classes


def find_leaks(matrix: Matrix, labels: np.ndarray, target: Target, encoding: Encoding) -> list[Leak]:
    found = []
    for place, values in _columns(matrix, labels, target):
        if target.task == "regression":
            how = _follows_amount(values, labels)
        else:
            how = _separates(values, labels.astype(int), is_category=place in encoding.categorical)
        if how:
            is_copy = len(np.unique(values)) <= len(np.unique(labels)) and target.task != "regression"
            found.append(Leak(encoding.name(place), how, is_copy))
    return found


def _columns(matrix: Matrix, labels: np.ndarray, target: Target) -> Iterator[tuple[int, np.ndarray]]:
    if not sparse.issparse(matrix):
        yield from enumerate(matrix.T)
        return
    # A sparse column can only single out a class if it is set in nearly all of that class's rows.
    groups = [labels != 0] if target.task == "regression" else [labels == each for each in np.unique(labels)]
    coverage = np.max([matrix[group].getnnz(axis=0) / max(group.sum(), 1) for group in groups], axis=0)
    by_column = matrix.tocsc()
    for place in np.flatnonzero(coverage >= LEAK_RECALL):
        yield int(place), by_column[:, place].toarray().ravel()


def _follows_amount(values: np.ndarray, labels: np.ndarray) -> str | None:
    known = ~np.isnan(values)
    if known.sum() < max(2 * MIN_CLASS_ROWS, len(values) / 2) or not (np.ptp(values[known]) and np.ptp(labels[known])):
        return None
    correlation = stats.spearmanr(values[known], labels[known]).statistic
    return f"its rank correlation with the label is {correlation:.4f}" if abs(correlation) >= LEAK_CORRELATION else None


def _separates(values: np.ndarray, labels: np.ndarray, *, is_category: bool) -> str | None:
    gaps = np.isnan(values)
    sizes = np.bincount(labels)
    # That a value is there for one class and for no other is no accident, even in a few rows.
    if len(sizes) == 2 and sizes.min() >= MIN_CLASS_ROWS / 2 and len(np.unique(gaps != labels)) == 1:
        return "it is missing for one class, and present for the other"
    common = sizes[labels] >= MIN_CLASS_ROWS
    labels = np.unique(labels[common], return_inverse=True)[1]
    classes = labels.max(initial=0) + 1
    if classes < 2:
        return None
    values = np.nan_to_num(values[common], nan=np.min(values[~gaps], initial=0) * 1.5 - 1)
    right = (_by_category if is_category else _by_thresholds)(values, labels, classes) == labels
    recall = (np.bincount(labels, right) / np.bincount(labels)).min()
    return f"alone, it gets at least {recall:.1%} of every class right" if recall >= LEAK_RECALL else None


def _by_category(codes: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The class that is likeliest among the other rows of each row's category. Missing values have the code -1."""
    codes, sizes = codes.astype(int), np.bincount(labels)
    counts = np.zeros((codes.max() + 2, classes))
    np.add.at(counts, (codes, labels), 1)
    others = (counts[codes] - np.eye(classes)[labels]) / sizes
    return np.where(others.any(axis=1), others.argmax(axis=1), sizes.argmax())


def _by_thresholds(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    # A leak is a threshold or a recoding. A larger tree could learn any column by heart.
    tree = DecisionTreeClassifier(
        max_leaf_nodes=classes + 1, min_samples_leaf=MIN_CLASS_ROWS // 2, class_weight="balanced", random_state=0
    )
    return tree.fit(values[:, None], labels).predict(values[:, None])

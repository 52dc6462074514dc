"""Reads the trees out of a saved Spark ML model, so that it is scored in Python tasks like every other model."""
# `model.transform` gave the same scores for a million rows and 50 trees, but took 6.0 CPU-seconds against 3.4.

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from offkilter.supervised.features.encoding import Matrix

Tree = dict[str, Any]  # its weight, and lists that have an entry for each node


def read_trees(saved: dict[str, bytes]) -> list[Tree]:
    """`saved` has the files of `GBTClassificationModel.save` or `GBTRegressionModel.save`."""

    def records(folder: str) -> list[list[Any]]:
        # By position: the columns' names differ between Spark's versions.
        names = [name for name in saved if name.startswith(f"{folder}/") and name.endswith(".parquet")]
        return [list(row.values()) for name in names for row in pq.read_table(pa.BufferReader(saved[name])).to_pylist()]

    nodes: dict[int, list[dict[str, Any]]] = {}
    for tree, node in records("data"):
        nodes.setdefault(tree, []).append(node)
    return [_tree(nodes[tree], weight) for tree, _, weight in sorted(records("treesMetadata"))]


def _tree(nodes: list[dict[str, Any]], weight: float) -> Tree:
    nodes = sorted(nodes, key=lambda node: node["id"])
    return {
        "weight": weight,
        "prediction": [node["prediction"] for node in nodes],
        "left": [node["leftChild"] for node in nodes],
        "right": [node["rightChild"] for node in nodes],
        "feature": [node["split"]["featureIndex"] for node in nodes],
        "is_category": [node["split"]["numCategories"] != -1 for node in nodes],
        "goes_left": [node["split"]["leftCategoriesOrThreshold"] for node in nodes],
    }


def tree_margins(trees: list[Tree], matrix: Matrix) -> np.ndarray:
    is_sparse = sparse.issparse(matrix)
    matrix = matrix.tocsc() if is_sparse else np.asfortranarray(matrix)
    margins = np.zeros(matrix.shape[0])
    for tree in trees:
        waiting = [(0, np.arange(len(margins)))]
        while waiting:
            node, rows = waiting.pop()
            if tree["left"][node] == -1:
                margins[rows] += tree["weight"] * tree["prediction"][node]
                continue
            column, rule = matrix[:, tree["feature"][node]], tree["goes_left"][node]
            values = (column.toarray().ravel() if is_sparse else column)[rows]
            left = np.isin(values, rule) if tree["is_category"][node] else values <= rule[0]
            waiting += [(tree["left"][node], rows[left]), (tree["right"][node], rows[~left])]
    return margins

"""LightGBM and XGBoost on rows that fit in one process."""
# Not `tuning.search_lightgbm`, which suits many small fits on one core: it bins once, and stops much sooner.

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from offkilter.errors import OffkilterError
from offkilter.supervised.evaluation.metrics import MetricTotals
from offkilter.supervised.evaluation.split import SplitPositions, SplitSide
from offkilter.supervised.features.encoding import Encoding, Matrix
from offkilter.supervised.features.layout import LABEL, row_hashes
from offkilter.supervised.features.profiling import FeatureStatistics
from offkilter.supervised.models.fitted import FittedModel, feature_types, from_lightgbm, from_xgboost
from offkilter.supervised.models.model_set import ModelSpec
from offkilter.supervised.models.params import TREES
from offkilter.tuning import BASE_PARAMS, Params

MAX_TREES = 1000
PATIENCE = 30  # trees without a gain before early stopping gives up
# Threads wait for each other at every split. With less work than this they gain nothing, and on a busy node lose much.
_VALUES_PER_THREAD = 1_000_000
# The matrix, a copy while it is put in order, one for the fold, and the library's bins.
_BYTES_PER_DENSE_VALUE, _BYTES_PER_SPARSE_VALUE = 14, 32
_BYTES_PER_ROW, _BYTES_PER_ROW_AND_OUTPUT = 80, 32  # places, order and label; scores and gradients


def memory_needed(stats: FeatureStatistics, spec: ModelSpec) -> int:
    per_value = _BYTES_PER_SPARSE_VALUE if spec.encoding.sparse_width else _BYTES_PER_DENSE_VALUE
    per_row = _BYTES_PER_ROW + _BYTES_PER_ROW_AND_OUTPUT * spec.target.outputs
    return stats.entries * per_value + stats.rows * per_row


@dataclass(frozen=True)
class OneNodeLearner:
    library: str
    spec: ModelSpec
    threads: int
    matrix: Matrix
    labels: np.ndarray
    places: SplitPositions
    stops_early = True

    @classmethod
    def load(cls, library: str, spec: ModelSpec, tables: Iterable[pa.Table], threads: int) -> "OneNodeLearner":
        matrices, columns = [], []
        for rows in tables:
            places = spec.split.places(rows)
            matrices.append(spec.encoding.matrix(rows))
            columns.append((spec.target.encode(rows[LABEL]), places.position, places.round, row_hashes(rows).copy()))
        labels, position, rounds, hashes = map(np.concatenate, zip(*columns, strict=True))
        # The libraries sample rows by their number, so the order must not depend on how the files were divided.
        order = np.argsort(hashes, kind="stable")
        matrix = sparse.vstack(matrices, "csr") if spec.encoding.sparse_width else np.concatenate(matrices)
        del matrices, columns
        threads = min(max(matrix.size // _VALUES_PER_THREAD, 1), threads)
        return cls(library, spec, threads, matrix[order], labels[order], SplitPositions(position[order], rounds[order]))

    def fit(self, params: Params, rows: SplitSide) -> FittedModel:
        booster, _ = self._train(params, self._select(rows), None)
        return (from_lightgbm if self.library == "lightgbm" else from_xgboost)(booster, params, self.spec.encoding)

    def trial(self, params: Params, train: SplitSide, test: SplitSide) -> tuple[MetricTotals, int | None] | None:
        learn, valid = self._select(train), self._select(test)
        if len(learn) < 2 or not len(valid) or not np.ptp(self.labels[learn]):
            return None
        booster, trees = self._train(params, learn, None if TREES[self.library] in params else valid)
        if self.library == "lightgbm":
            scores = booster.predict(self.matrix[valid], num_threads=self.threads)
        else:
            missing = float(self.spec.encoding.missing)
            scores = booster.inplace_predict(self.matrix[valid], iteration_range=(0, trees or 0), missing=missing)
        return MetricTotals.of(self.spec.target, self.labels[valid], scores.reshape(len(valid), -1)), trees

    def _select(self, rows: SplitSide) -> np.ndarray:
        return np.flatnonzero(self.spec.split.select(self.places, rows))

    def _train(self, params: Params, learn: np.ndarray, valid: np.ndarray | None) -> tuple[Any, int | None]:
        """With `valid`, it stops when the loss on those rows no longer falls."""
        settings = dict(params)
        trees = settings.pop(TREES[self.library], MAX_TREES)
        with library_errors(self.library):
            return (self._lightgbm if self.library == "lightgbm" else self._xgboost)(settings, trees, learn, valid)

    def _lightgbm(self, settings: Params, trees: int, learn: np.ndarray, valid: np.ndarray | None) -> tuple[Any, Any]:
        import lightgbm

        settings = BASE_PARAMS | settings | {"num_threads": self.threads}
        names, categorical = lightgbm_names(self.spec.encoding), self.spec.encoding.categorical
        data = lightgbm.Dataset(
            self.matrix[learn], self.labels[learn], feature_name=names, categorical_feature=categorical
        )
        if valid is None:
            return lightgbm.train(settings, data, trees), None
        valid_sets = [data.create_valid(self.matrix[valid], self.labels[valid])]
        stop = lightgbm.early_stopping(PATIENCE, first_metric_only=True, verbose=False)
        booster = lightgbm.train(settings, data, trees, valid_sets, callbacks=[stop])
        return booster, booster.best_iteration

    def _xgboost(self, settings: Params, trees: int, learn: np.ndarray, valid: np.ndarray | None) -> tuple[Any, Any]:
        import xgboost

        def data(rows: np.ndarray) -> Any:
            types, missing = feature_types(self.spec.encoding), float(self.spec.encoding.missing)
            options = {"feature_types": types, "enable_categorical": bool(types), "missing": missing}
            return xgboost.DMatrix(self.matrix[rows], self.labels[rows], nthread=self.threads, **options)

        settings["nthread"] = self.threads
        if valid is None:
            return xgboost.train(settings, data(learn), trees), None
        stopping: Params = {"evals": [(data(valid), "fold")], "early_stopping_rounds": PATIENCE, "verbose_eval": False}
        booster = xgboost.train(settings, data(learn), trees, **stopping)
        return booster, booster.best_iteration + 1


def lightgbm_names(encoding: Encoding) -> Any:
    """LightGBM refuses many characters in a name. The real names are in the encoding."""
    names = [re.sub(r"\W", "_", column.name, flags=re.ASCII) for column in encoding.columns]
    return names if names and all(names) and len(set(names)) == len(names) else "auto"


@contextmanager
def library_errors(library: str) -> Iterator[None]:
    """The data has been checked by now, so what a library refuses is the value of a parameter."""
    try:
        yield
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        reason = re.search(r"(?:LightGBMError|XGBoostError): (?:\[[\d:]+\] \S+ )?(.+)", message)
        if not reason or re.search(r"bad_alloc|collective|[Tt]racker|socket", reason[1]):
            raise
        cause = re.sub(r" at /\S+, line \d+", "", reason[1]).rstrip(" .")
        raise OffkilterError(f"model.params: {library} refused to train: {cause}.") from None

"""`model.per_customer`: a tuned LightGBM model for each customer that has enough labelled rows."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from offkilter import tuning
from offkilter.supervised.config import SupervisedModel
from offkilter.supervised.evaluation.metrics import MetricTotals
from offkilter.supervised.evaluation.split import SplitSide
from offkilter.supervised.features.encoding import Matrix
from offkilter.supervised.features.layout import LABEL, row_hashes
from offkilter.supervised.models.fitted import FittedModel, from_lightgbm
from offkilter.supervised.models.model_set import ModelSpec, model_row
from offkilter.supervised.models.one_node import lightgbm_names
from offkilter.supervised.models.params import candidates, main_names
from offkilter.tuning import Params

MIN_CLASS_ROWS = 5  # so that most folds have an example of a customer's rarer class
_DEFAULT_GRID = {"num_leaves": [4, 12, 31], "lambda_l2": [1.0, 10.0]}
_MAX_TREES = 400
_LEARNING_RATE = 0.1  # twice the pooled model's, since this is paid for each customer


@dataclass(frozen=True)
class CustomerTrainer:
    model: SupervisedModel
    spec: ModelSpec
    trained_through: date | None

    def rows_for(self, customer: str, examples: pa.Table, given: pa.Table | None) -> list[dict[str, Any]]:
        """A row of `models` for each round. `given` has the customer's rows of `validation.path`."""
        spec, target = self.spec, self.spec.target
        examples = examples.take(np.argsort(row_hashes(examples), kind="stable"))
        matrix, labels = spec.encoding.matrix(examples), target.encode(examples[LABEL])
        places = spec.split.places(examples)
        rows, totals = [], MetricTotals(target)
        for round in spec.fitted_rounds:
            learn = np.flatnonzero(spec.split.select(places, SplitSide("train", round)))
            fitted, reason = self._own_or_pooled(matrix[learn], labels[learn], places.position[learn])
            held_out = examples.filter(places.round == round) if given is None else given
            if fitted.booster and held_out.num_rows:
                scores = fitted.predictor(spec.encoding, target)(held_out)
                totals += MetricTotals.of(target, target.encode(held_out[LABEL]), scores)
            state = {"round": round, "rows": len(learn)}
            rows.append(model_row(fitted, target.name, state, self.trained_through, customer=customer, reason=reason))
        if totals.rows:
            rows[-1] |= {"holdout_loss": totals.loss, "baseline_loss": totals.baseline_loss}
        return rows

    def _own_or_pooled(
        self, matrix: Matrix, labels: np.ndarray, position: np.ndarray
    ) -> tuple[FittedModel, str | None]:
        pooled = FittedModel("pooled", {}, "")
        if len(labels) < self.model.min_rows:
            return pooled, f"{len(labels):,} rows to train on, fewer than model.min_rows ({self.model.min_rows:,})"
        if self.spec.target.task != "regression" and (np.bincount(labels.astype(int)) >= MIN_CLASS_ROWS).sum() < 2:
            return pooled, f"fewer than two classes with {MIN_CLASS_ROWS} rows to train on"
        try:
            return self._tuned(matrix, labels, position), None
        except Exception as error:  # one customer's trouble must not stop the others
            return FittedModel("failed", {}, ""), f"{type(error).__name__}: {str(error).strip()}"

    def _tuned(self, matrix: Matrix, labels: np.ndarray, position: np.ndarray) -> FittedModel:
        encoding, grid = self.spec.encoding, self._candidates(len(labels))
        names, bins = lightgbm_names(encoding), grid[0].get("max_bin", 255)
        data = tuning.binned(matrix, labels, max_bin=bins, feature_name=names, categorical_feature=encoding.categorical)
        best = tuning.search_lightgbm(data, self._folds(position), grid, {})[0]
        params = best.candidate if "num_iterations" in main_names(self.model.params, "lightgbm") else best.params
        return from_lightgbm(tuning.fit(data, params), params, encoding)

    def _candidates(self, rows: int) -> list[Params]:
        fixed, grid = main_names(self.model.params, "lightgbm"), main_names(self.model.grid, "lightgbm")
        grid = grid or {name: values for name, values in _DEFAULT_GRID.items() if name not in fixed}
        # Early stopping stands in for this axis of the grid.
        trees = max(grid.pop("num_iterations", [fixed.pop("num_iterations", _MAX_TREES)]))
        model = self.model.model_copy(update={"params": {"learning_rate": _LEARNING_RATE} | fixed, "grid": grid})
        return [each | {"n_estimators": trees} for each in candidates(model, "lightgbm", self.spec.target, rows)]

    def _folds(self, position: np.ndarray) -> list[tuning.Fold]:
        """Of the customer's own rows. By time, the latest comes first, since it tells the most."""
        count, order = self.spec.split.folds, np.argsort(position, kind="stable")
        if self.spec.split.by == "time":
            blocks = np.array_split(order, min(count + 1, len(order)))
            return [(np.concatenate(blocks[:place]), blocks[place]) for place in range(len(blocks) - 1, 0, -1)]
        return [(np.setdiff1d(order, block), block) for block in np.array_split(order, min(count, len(order)))]

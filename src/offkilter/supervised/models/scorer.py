"""Scores rows with a set of models: each customer's own where it has one, and the pooled model otherwise."""

import json

import numpy as np
import pyarrow as pa

from offkilter.supervised.grouping import row_numbers_by
from offkilter.supervised.models.fitted import Predict
from offkilter.supervised.models.model_set import ModelSet, fitted_from


class Scorer:
    def __init__(self, models: ModelSet, own: pa.Table | None = None) -> None:
        """`own` has the rows of `models` and `fold_models` for the customers that will be scored."""
        self.spec, self._models = models.spec, models
        self._pooled: dict[int, Predict] = {}
        rows = own.to_pylist() if own is not None else []
        self._own = {(row["customer"], json.loads(row["state"])["round"]): row for row in rows if row["booster"]}

    def scores(self, rows: pa.Table, round: int) -> tuple[np.ndarray, np.ndarray]:
        """Also which rows were scored by their customer's own model."""
        encoding, target = self.spec.encoding, self.spec.target
        if round not in self._pooled:
            self._pooled[round] = self._models.pooled[round].predictor(encoding, target)
        is_own = np.zeros(rows.num_rows, bool)
        if not self._own:
            return self._pooled[round](rows), is_own
        scores = np.empty((rows.num_rows, target.outputs))
        for customer, members in row_numbers_by(rows["customer"]).items():
            if model := self._own.get((customer, round)):
                scores[members] = fitted_from(model).predictor(encoding, target)(rows.take(members))
                is_own[members] = True
        scores[~is_own] = self._pooled[round](rows.filter(~is_own))
        return scores, is_own

    def held_out_scores(self, rows: pa.Table, rounds: np.ndarray) -> np.ndarray:
        """Each row's score from the model of the round that held it out. NaN if none did."""
        scores = np.full((rows.num_rows, self.spec.target.outputs), np.nan)
        for round in np.unique(rounds[rounds >= 0]).tolist():
            scores[rounds == round] = self.scores(rows.filter(rounds == round), round)[0]
        return scores

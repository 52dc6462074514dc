"""A trained model of any library, and its scores for rows of the `features` table."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.supervised.config import SupervisedModel
from offkilter.supervised.features.encoding import ColumnEncoding, Encoding
from offkilter.supervised.features.layout import FeatureLayout
from offkilter.supervised.features.target import Target
from offkilter.supervised.models.spark_trees import tree_margins
from offkilter.tuning import Params

Predict = Callable[[pa.Table], np.ndarray]  # a column for each of `Target.outputs`


@dataclass(frozen=True)
class FittedModel:
    type: str
    params: Params
    booster: str  # LightGBM's text, XGBoost's JSON, or JSON of the numbers in a Spark ML model
    importance: dict[str, float] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # as the library saves it

    def predictor(self, encoding: Encoding, target: Target) -> Predict:
        """It uses one thread, since every core has a task of its own."""
        predict = _LOADERS[self.type](self.booster, encoding, target)
        return lambda rows: (predict(rows) if rows.num_rows else np.empty(0)).reshape(rows.num_rows, target.outputs)


def importance_shares(gains: np.ndarray, encoding: Encoding) -> dict[str, float]:
    """Each feature's share of the whole, largest first. Sparse columns that were never used are left out."""
    used = np.flatnonzero(gains) if encoding.sparse_width else np.arange(len(gains))
    total = gains.sum() or 1
    ranked = used[np.argsort(-gains[used], kind="stable")]
    return {encoding.name(place): float(gains[place] / total) for place in ranked}


def from_lightgbm(booster: Any, params: Params, encoding: Encoding) -> FittedModel:
    text = booster.model_to_string()
    importance = importance_shares(booster.feature_importance("gain"), encoding)
    return FittedModel("lightgbm", params, text, importance, {"model.txt": text.encode()})


def from_xgboost(booster: Any, params: Params, encoding: Encoding) -> FittedModel:
    gains = np.zeros(encoding.width)
    for name, gain in booster.get_score(importance_type="total_gain").items():
        gains[int(name.removeprefix("f"))] = gain
    booster.set_attr(missing=encoding.missing)
    content = bytes(booster.save_raw("json"))
    return FittedModel("xgboost", params, content.decode(), importance_shares(gains, encoding), {"model.json": content})


def feature_types(encoding: Encoding) -> list[str] | None:
    """Which columns XGBoost must take for categories."""
    return ["q" if each.categories is None else "c" for each in encoding.columns] if encoding.categorical else None


def _lightgbm(text: str, encoding: Encoding, target: Target) -> Predict:
    import lightgbm

    booster = lightgbm.Booster(model_str=text)
    return lambda rows: np.asarray(booster.predict(encoding.matrix(rows), num_threads=1))


def _xgboost(text: str, encoding: Encoding, target: Target) -> Predict:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(text.encode()))
    return lambda rows: booster.inplace_predict(encoding.matrix(rows), missing=float(encoding.missing))


def _spark_gbt(text: str, encoding: Encoding, target: Target) -> Predict:
    ensembles = json.loads(text)

    def predict(rows: pa.Table) -> np.ndarray:
        matrix = encoding.filled(rows)
        margins = np.column_stack([tree_margins(trees, matrix) for trees in ensembles])
        if target.task == "regression":
            return margins
        chances = special.expit(2 * margins)  # Spark's log loss has a factor of 2
        return chances / chances.sum(axis=1, keepdims=True) if target.task == "multiclass" else chances

    return predict


def _linear(text: str, encoding: Encoding, target: Target) -> Predict:
    terms = json.loads(text)
    coefficients, intercepts = np.array(terms["coefficients"]), np.array(terms["intercepts"])

    def predict(rows: pa.Table) -> np.ndarray:
        margins = encoding.one_hot(rows) @ coefficients.T + intercepts
        if target.task == "regression":
            return margins
        return special.softmax(margins, axis=1) if target.task == "multiclass" else special.expit(margins)

    return predict


_LOADERS = {"lightgbm": _lightgbm, "xgboost": _xgboost, "spark_gbt": _spark_gbt, "logistic": _linear}


def given_model(model: SupervisedModel, layout: FeatureLayout) -> tuple[FittedModel, Encoding]:
    """A row that lacks one of its features gets no prediction: nothing says what to fill in."""
    terms = dict(model.coefficients or {})
    intercept = model.intercept or 0.0
    for name in list(terms):
        if name.strip("()").casefold() == "intercept" and name not in layout.features:  # as R prints it
            if model.intercept is not None:
                raise OffkilterError(f'model.coefficients: "{name}" is also given as model.intercept. Keep one.')
            intercept = terms.pop(name)
        elif name not in layout.features:
            hint = did_you_mean(name, layout.features)
            raise OffkilterError(f'model.coefficients: there is no feature "{name}".{hint}')
        elif layout.features[name] == "text":
            raise OffkilterError(
                f'model.coefficients: "{name}" is a category. Derive a column of 0 and 1 for each value that has a '
                "coefficient."
            )
    if not terms:
        raise OffkilterError("model.coefficients: needs the coefficient of at least one feature.")
    booster = json.dumps({"coefficients": [list(terms.values())], "intercepts": [intercept]})
    params = {"coefficients": terms, "intercept": intercept}
    encoding = Encoding(columns=tuple(ColumnEncoding(name=name) for name in terms))
    return FittedModel("logistic", params, booster), encoding

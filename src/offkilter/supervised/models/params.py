"""Each library's parameters: the defaults, their other names, and the candidates of a grid."""

import math
from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import product
from typing import Any

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.supervised.config import SupervisedModel
from offkilter.supervised.features.target import Target
from offkilter.tuning import Params

MAX_CANDIDATES = 1000
TREES = {"lightgbm": "num_iterations", "xgboost": "n_estimators"}
UNTUNED_TREES = 200  # where early stopping is not available
# Set from the data or from Spark, so a user's value could only break the run.
_OURS = {
    *("num_class", "num_threads", "categorical_feature", "early_stopping_round", "machines", "tree_learner"),
    *("missing", "n_jobs", "nthread", "enable_categorical", "feature_types", "early_stopping_rounds", "callbacks"),
    *("featuresCol", "labelCol", "weightCol", "validationIndicatorCol", "threshold", "thresholds"),
}
_XGBOOST_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    **dict.fromkeys(("num_round", "nrounds", "num_boost_round"), "n_estimators"),
}
_XGBOOST_EXTRAS = ("tweedie_variance_power", "huber_slope", "quantile_alpha", "rate_drop", "skip_drop")
_LIGHTGBM_TO_XGBOOST = {
    "num_iterations": "n_estimators",
    "num_leaves": "max_leaves",
    "feature_fraction": "colsample_bytree",
    "bagging_fraction": "subsample",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_gain_to_split": "gamma",
    "seed": "random_state",
    **{name: name for name in ("learning_rate", "max_depth", "max_bin", "max_delta_step", "scale_pos_weight")},
    **{name: name for name in ("objective", "tweedie_variance_power")},
}
_XGBOOST_OBJECTIVES = {
    **dict.fromkeys(("regression", "l2", "mse"), "reg:squarederror"),
    **dict.fromkeys(("regression_l1", "l1", "mae"), "reg:absoluteerror"),
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
}


@cache
def known_names(library: str) -> dict[str, str]:
    """Every name that LightGBM or XGBoost accepts, and the main name that it stands for."""
    if library == "xgboost":
        from xgboost import XGBModel

        return {name: name for name in (*XGBModel().get_params(), *_XGBOOST_EXTRAS)} | _XGBOOST_ALIASES
    from lightgbm.basic import _ConfigAliases  # private: LightGBM has no public list, and ignores unknown names

    return {alias: name for name, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases}


def check_parameters(model: SupervisedModel, spark_names: Callable[[], Collection[str]] | None = None) -> None:
    """Spark ML's names can only be asked of a running session, so without `spark_names` they pass."""
    library = "lightgbm" if model.type == "auto" else model.type
    names_of = partial(known_names, library) if library in TREES else spark_names
    if not (names_of and (model.params or model.grid)):
        return
    known = names_of()
    for key, names in (("params", model.params), ("grid", model.grid)):
        for name in names:
            if name in _OURS or (library in TREES and known_names(library).get(name) in _OURS):
                raise OffkilterError(f'model.{key}: offkilter sets "{name}" itself. Remove it.')
            if name not in known:
                raise OffkilterError(f'model.{key}: {library} has no parameter "{name}".{did_you_mean(name, known)}')
    if (size := math.prod(map(len, model.grid.values()))) > MAX_CANDIDATES:
        raise OffkilterError(f"model.grid: has {size:,} combinations, and the limit is {MAX_CANDIDATES:,}.")


def main_names(params: Params, library: str) -> Params:
    names = known_names(library) if library in TREES else {}
    return {names.get(name, name): _number(value) for name, value in params.items()}


def _number(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def candidates(model: SupervisedModel, library: str, target: Target, rows: int) -> list[Params]:
    """The parameters of each point of the grid, on top of the defaults."""
    found, usual = [], defaults(library, target, rows)
    for values in product(*model.grid.values()):
        given = model.params | dict(zip(model.grid, values, strict=True))
        if model.type == "auto" and library == "xgboost":
            given = _for_xgboost(main_names(given, "lightgbm"))
        params = usual | main_names(given, library)
        if target.task != "regression" and library in TREES and params["objective"] != usual["objective"]:
            raise OffkilterError(
                f'model.params: "{target.name}" has {len(target.classes)} classes, so the objective is '
                f"{usual['objective']}, not {params['objective']}. Remove it, or set model.task to regression."
            )
        if params not in found:
            found.append(params)
    return found


def untranslated(model: SupervisedModel) -> list[str]:
    """The names given to `auto`, which are LightGBM's, that XGBoost has nothing for."""
    return [name for name in (*model.params, *model.grid) if known_names("lightgbm")[name] not in _LIGHTGBM_TO_XGBOOST]


def _for_xgboost(params: Params) -> Params:
    found = {_LIGHTGBM_TO_XGBOOST[name]: value for name, value in params.items() if name in _LIGHTGBM_TO_XGBOOST}
    if "max_leaves" in found:
        found |= {"grow_policy": "lossguide", "max_depth": found.get("max_depth", 0)}
    if "max_depth" in found:
        found["max_depth"] = max(found["max_depth"], 0)
    if objective := found.get("objective"):
        if objective not in _XGBOOST_OBJECTIVES:
            raise OffkilterError(
                f"model.params: the data is too large for LightGBM, and XGBoost has no objective {objective}. "
                "Set model.type to xgboost and choose one of its own, or raise model.memory."
            )
        found["objective"] = _XGBOOST_OBJECTIVES[objective]
    return found


def defaults(library: str, target: Target, rows: int) -> Params:
    classes = {"num_class": len(target.classes)} if target.task == "multiclass" else {}
    if library == "xgboost":
        return {"objective": _XGBOOST_OBJECTIVES[target.task], "learning_rate": 0.1, **classes}
    if library == "spark_gbt":
        return {"maxIter": 50, "seed": 0}
    if library == "logistic":
        return {"regParam": 0.001}  # without a penalty, classes that separate send the coefficients to infinity
    # LightGBM's own minimums suit thousands of rows. With a few dozen, they allow no split at all.
    leaf = min(max(rows // 50, 3), 20)
    return {
        "objective": target.task,
        "learning_rate": 0.05,
        # A leaf's step is its gradient over its hessian, and a rare class's hessian is nearly 0 without this.
        "lambda_l2": 5.0,
        "feature_fraction": 0.8,
        "bagging_freq": 1,  # or `subsample` would do nothing
        "min_data_in_leaf": leaf,
        "min_data_per_group": leaf,
        "cat_smooth": leaf / 2,
        **classes,
    }

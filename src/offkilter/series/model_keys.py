"""The keys under `model:` in a pipeline of series."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, TypeAdapter, ValidationError, field_validator

from offkilter.config.section import Duration, Section, Share, as_list
from offkilter.errors import did_you_mean

_Fraction = Annotated[float, Field(gt=0, le=1)]
_Count = Annotated[int, Field(ge=0)]
_SEARCHABLE: dict[str, Any] = {
    "num_leaves": Annotated[int, Field(ge=2, le=131072)],
    "max_depth": int,
    "learning_rate": Annotated[float, Field(gt=0)],
    "n_estimators": Annotated[int, Field(gt=0)],
    "min_child_samples": _Count,
    "min_child_weight": NonNegativeFloat,
    "min_split_gain": NonNegativeFloat,
    "subsample": _Fraction,
    "subsample_freq": _Count,
    "colsample_bytree": _Fraction,
    "reg_alpha": NonNegativeFloat,
    "reg_lambda": NonNegativeFloat,
    "boosting_type": Literal["gbdt", "dart"],
    "extra_trees": bool,
    "path_smooth": NonNegativeFloat,
}


class ModelKeys(Section):
    grid: dict[str, Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]] | None = None
    folds: int = Field(4, ge=2, le=20)
    min_history: Duration = timedelta(days=28)
    retrain_every: Duration = timedelta(days=7)
    max_failed: Share = 0.05

    @field_validator("grid")
    @classmethod
    def _lightgbm_takes_it(cls, grid: dict[str, list[Any]] | None) -> dict[str, list[Any]] | None:
        """A bad value would otherwise fail every customer, on a running cluster."""
        for name, values in (grid or {}).items():
            if name not in _SEARCHABLE:
                hint = did_you_mean(name, _SEARCHABLE) or f" Use any of {', '.join(_SEARCHABLE)}."
                raise ValueError(f'"{name}" can not be searched.{hint}')
            try:
                values[:] = TypeAdapter(list[_SEARCHABLE[name]]).validate_python(values)  # type: ignore[valid-type]
            except ValidationError as error:
                problem = error.errors()[0]
                raise ValueError(f"{name} is {problem['input']}. {problem['msg']}.") from None
        return grid

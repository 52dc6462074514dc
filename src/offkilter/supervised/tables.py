"""The tables of a supervised pipeline. They take their columns from the data."""

from offkilter.store.tables import COMMON_TABLES, TableSpec

_ROW_ORDER = ("customer", "time", "id", "file", "row")
TABLES = {
    "features": TableSpec(order=_ROW_ORDER, private=("_label", "_draw"), remade=True),
    "validation": TableSpec(private=("_label", "_draw"), remade=True),
    "predictions": TableSpec(order=_ROW_ORDER, remade=True),
    "models": TableSpec(order=("customer", "metric"), private=("booster", "state")),
    "evaluation": TableSpec(),
    "fold_models": TableSpec(private=("booster", "state")),
    **COMMON_TABLES,
}

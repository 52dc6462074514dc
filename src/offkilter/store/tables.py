"""How a kind of pipeline describes its tables, and the schemas that kinds share."""

from dataclasses import dataclass
from pkgutil import resolve_name

import pyarrow as pa

from offkilter.kinds import KINDS

INSTANT = pa.timestamp("us", "UTC")
TEXT, NUMBER, COUNT, DAY = pa.string(), pa.float64(), pa.int64(), pa.date32()


@dataclass(frozen=True)
class TableSpec:
    """A table that a stage writes needs one only where these defaults are wrong for it."""

    schema: pa.Schema = None  # None where the files themselves tell
    order: tuple[str, ...] = ()  # of the published rows. "-surprise" is descending.
    private: tuple[str, ...] = ()  # columns for the stages' own use, which `export`, `query` and `read` leave out
    listed: bool = True  # False for a table that only the stages need
    remade: bool = False  # by every run, so that a damaged one is no loss
    # A function of the store. Its rows are joined to this table's in outputs, by their first column.
    notes: str | None = None

    def public(self, schema: pa.Schema) -> list[str]:
        return [column for column in schema.names if column not in self.private]


def schema_of(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


# `booster` is LightGBM's own text format. `params`, `importance` (feature: share) and `state` are JSON.
MODELS = schema_of(
    customer=TEXT,
    metric=TEXT,
    type=TEXT,
    params=TEXT,
    trained_through=DAY,
    holdout_loss=NUMBER,
    baseline_loss=NUMBER,
    reason=TEXT,
    importance=TEXT,
    booster=TEXT,
    state=TEXT,
)
EVALUATION = schema_of(metric=TEXT, value=NUMBER)
RUNS = schema_of(
    run=TEXT, day=DAY, stage=TEXT, status=TEXT, seconds=NUMBER, finished=INSTANT, instance_hours=NUMBER, instances=TEXT
)

COMMON_TABLES = {"runs": TableSpec(RUNS, order=("finished",))}


def tables_of(kind: str | None) -> dict[str, TableSpec]:
    """A store has no kind until its first run is published."""
    return resolve_name(KINDS[kind].tables) if kind else COMMON_TABLES


def table_spec(kind: str | None, name: str) -> TableSpec:
    return tables_of(kind).get(name, TableSpec())

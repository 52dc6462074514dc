"""The published tables, as users see them."""

from collections.abc import Collection
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.run.timings import loose_timings
from offkilter.store import Store
from offkilter.store.manifest import Manifest
from offkilter.store.parts import large_parts, read_parts, verify_parts
from offkilter.tables import PRIVATE_COLUMNS, RUNS, SCHEMAS

_ANOMALY_TABLES = ("history", "scores", "customers", "incidents", "models", "evaluation", "rejected", "runs")
_ORDER = {
    "history": ["customer", "metric", "time"],
    "scores": ["customer", "metric", "time"],
    "customers": ["day", "customer"],
    "incidents": ["day", "-surprise", "id"],
    "models": ["customer", "metric"],
    "rejected": ["file", "reason", "row"],
    "runs": ["finished"],
    "features": ["customer", "time", "id", "file", "row"],
    "predictions": ["customer", "time", "id", "file", "row"],
}


def table_names(manifest: Manifest) -> list[str]:
    if manifest.kind != "supervised":
        return list(_ANOMALY_TABLES)
    of_models = manifest.current.tables if manifest.current else {}
    readable = (name for name in (*manifest.tables, *of_models) if _is_parquet(manifest, name))
    return list(dict.fromkeys([*readable, "runs"]))


def _is_parquet(manifest: Manifest, name: str) -> bool:
    return all(part.path.endswith(".parquet") for part in manifest.parts(name))


def stored_schema(manifest: Manifest, name: str) -> pa.Schema | None:
    """None where the files themselves tell."""
    return SCHEMAS.get(name) if manifest.kind != "supervised" or name == "runs" else None


def require_published(store: Store, manifest: Manifest) -> None:
    if not manifest.number:
        command = "backtest" if store.root.endswith("/backtest") else "run"
        raise OffkilterError(f"Nothing is published in {store.root} yet. Use `offkilter {command}` first.")


def published_table(
    store: Store,
    name: str,
    manifest: Manifest | None = None,
    *,
    days: Collection[date] | None = None,
    where: pc.Expression | None = None,
    columns: list[str] | None = None,
) -> pa.Table:
    """Rows in a set order, without the columns that only the stages use, unless `columns` names them."""
    # Before the manifest: compaction deletes loose rows only after a manifest has taken them in.
    timings = loose_timings(store) if name == "runs" else {}
    manifest = manifest or store.latest()
    if name != "runs":
        require_published(store, manifest)
    names = table_names(manifest)
    if name not in names and name not in manifest.tables:
        raise OffkilterError(f'There is no table "{name}".{did_you_mean(name, names)} Tables: {", ".join(names)}.')
    schema = stored_schema(manifest, name)
    if name == "runs":
        loose = pa.Table.from_pylist([timing.model_dump() for timing in timings.values()], RUNS)
        rows = pa.concat_tables([read_parts(store, manifest.parts(name), RUNS), loose])
        rows = rows.group_by(RUNS.names).aggregate([])
        rows = rows if where is None else rows.filter(where)
    else:
        if days is None and where is None:
            verify_parts(store, large_parts(manifest.parts(name)))
        wanted = columns or (schema and public_columns(name, schema))
        rows = read_parts(store, manifest.parts(name), schema, days=days, where=where, columns=wanted)
    rows = rows.select(columns or public_columns(name, rows.schema))
    order = [(key.lstrip("-"), "descending" if key[0] == "-" else "ascending") for key in _ORDER.get(name, [])]
    order = [key for key in order if key[0] in rows.column_names]
    return rows.sort_by(order) if order else rows


def public_columns(name: str, schema: pa.Schema) -> list[str]:
    return [column for column in schema.names if column not in PRIVATE_COLUMNS.get(name, [])]

"""The published tables, as users see them."""

from collections.abc import Collection
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Part
from offkilter.store.parts import large_parts, read_parts, verify_parts
from offkilter.store.tables import RUNS, table_spec, tables_of
from offkilter.store.timings import loose_timings


def table_names(manifest: Manifest) -> list[str]:
    """Those whose schema is known beforehand are there even while they have no rows."""
    stored = {**manifest.tables, **(manifest.current.tables if manifest.current else {})}
    names = [name for name in stored if holds_rows(manifest.parts(name))]
    known = [name for name, spec in tables_of(manifest.kind).items() if spec.schema]
    return [name for name in dict.fromkeys([*known, *names]) if table_spec(manifest.kind, name).listed]


def holds_rows(parts: Collection[Part]) -> bool:
    """Rather than a model's files, some of which may be Parquet."""
    return all(part.path.endswith(".parquet") for part in parts)


def require_published(store: Store, manifest: Manifest) -> None:
    if not manifest.number:
        command = "backtest" if store.is_backtest else "run"
        raise OffkilterError(f"Nothing is published in {store.root} yet. Use `offkilter {command}` first.")


def published_table(
    store: Store,
    name: str,
    manifest: Manifest | None = None,
    *,
    days: Collection[date] | None = None,
    where: pc.Expression | None = None,
    columns: list[str] | None = None,
    schema: pa.Schema | None = None,
) -> pa.Table:
    """Rows in a set order, without the columns that only the stages use, unless `columns` names them.

    `schema` is for a table whose files may differ in their columns.
    """
    # Before the manifest: compaction deletes loose rows only after a manifest has taken them in.
    timings = loose_timings(store) if name == "runs" else {}
    manifest = manifest or store.latest()
    if name != "runs":
        require_published(store, manifest)
    names = table_names(manifest)
    if name not in names and name not in manifest.tables:
        raise OffkilterError(f'There is no table "{name}".{did_you_mean(name, names)} Tables: {", ".join(names)}.')
    spec = table_spec(manifest.kind, name)
    if name == "runs":
        loose = pa.Table.from_pylist([timing.model_dump() for timing in timings.values()], RUNS)
        rows = pa.concat_tables([read_parts(store, manifest.parts(name), RUNS), loose])
        rows = rows.group_by(RUNS.names).aggregate([])
        rows = rows if where is None else rows.filter(where)
    else:
        if days is None and where is None:
            verify_parts(store, large_parts(manifest.parts(name)))
        wanted = columns or (spec.schema and spec.public(spec.schema))
        rows = read_parts(store, manifest.parts(name), schema or spec.schema, days=days, where=where, columns=wanted)
    rows = rows.select(columns or spec.public(rows.schema))
    order = [(key.lstrip("-"), "descending" if key[0] == "-" else "ascending") for key in spec.order]
    order = [key for key in order if key[0] in rows.column_names]
    return rows.sort_by(order) if order else rows

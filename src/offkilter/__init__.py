"""offkilter: a model for every customer, on Airflow and Spark."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from offkilter.errors import OffkilterError

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["OffkilterError", "read"]


def read(file: str | Path, table: str, *, backtest: bool = False) -> pa.Table:
    """Return a published table of the pipeline that `file` describes."""
    # Imported here so that parsing a DAG does not pay for pyarrow.
    from offkilter.config import load_pipeline
    from offkilter.store import Store
    from offkilter.store.published import published_table

    return published_table(Store.of(load_pipeline(file), backtest=backtest), table)

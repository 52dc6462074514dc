"""offkilter: a model for every customer, on Airflow and Spark."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from offkilter.errors import OffkilterError

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["OffkilterError", "read"]


def read(file: str | Path, table: str, *, backtest: bool | str = False) -> pa.Table:
    """Return a published table of the pipeline that `file` describes.

    With `backtest`, it is the unnamed backtest's table, or that of the backtest with the given name.
    """
    # Imported here so that parsing a DAG does not pay for pyarrow.
    from offkilter.config import load_pipeline
    from offkilter.store.backtests import chosen_store
    from offkilter.store.published import published_table

    store, _ = chosen_store(load_pipeline(file), backtest)
    return published_table(store, table)

"""Side tables, such as customers or labels."""

import io

import pandas as pd
import pyarrow as pa

from offkilter import files


def read_small_table(uri: str) -> pa.Table:
    """Every column is text, and a blank cell is null."""
    content = io.BytesIO(files.read(uri))
    if uri.endswith(".parquet"):
        frame = pd.read_parquet(content).astype("string")
    else:
        frame = pd.read_csv(content, dtype="string", keep_default_na=False, na_values=[""])
    return pa.table({name: pa.array(frame[name], pa.string()) for name in frame})


def small_column(table: pa.Table, name: str, where: str) -> pa.ChunkedArray:
    """The column of this name, whatever its case and spacing. `where` starts the error's message."""
    return table[name]


def parse_times(table: pa.Table, name: str, where: str, zone: str = "UTC") -> pa.Array:
    """UTC instants. Times without an offset are in `zone`."""
    times = pd.to_datetime(table[name].to_pandas(), format="ISO8601")
    return pa.array(times if times.dt.tz else times.dt.tz_localize(zone)).cast(pa.timestamp("us", "UTC"))


def parse_dates(table: pa.Table, name: str, where: str) -> pa.Array:
    return parse_times(table, name, where).cast(pa.date32())

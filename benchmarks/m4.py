"""The M4 competition's hourly series."""

from pathlib import Path

import numpy as np
import pandas as pd


def m4_rows(folder: Path, last: pd.Timestamp) -> pd.DataFrame:
    """The series have no dates. Each is given hours that end with `last`, its test values included."""
    train, test = (pd.read_csv(folder / f"Hourly-{part}.csv.gz", index_col=0) for part in ("train", "test"))
    series = {name: np.append(values.dropna(), test.loc[name]) for name, values in train.iterrows()}
    parts = (
        pd.DataFrame({"customer": name, "time": pd.date_range(end=last, periods=len(y), freq="h"), "y": y})
        for name, y in series.items()
    )
    return pd.concat(parts, ignore_index=True)

"""Whether the files that are there can supply a day again, or hold only a fragment of it."""

from collections.abc import Collection, Sequence
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.series.history.damage import WHOLE_DAY, DataFault
from offkilter.series.tables import SPANS
from offkilter.store import Store
from offkilter.store.manifest import Part, Snapshot
from offkilter.store.parts import read_parts

_RIVAL_SHARE = 0.5  # of a lost file's rows: fewer in the same hours are late rows, not another version of it
_CHANCE_GAPS = 5  # another version may begin or end this many of the usual gaps between rows apart


def unsupplied(lost: pd.DataFrame, present: pd.DataFrame) -> pd.DataFrame:
    """Of one day's `lost` spans, those of which the `present` ones hold no whole version."""
    short = [lost.iloc[:0]]
    for _, spans in lost.groupby("file"):
        rivals = present[present["customer"].isin(spans["customer"])]
        if rivals.empty or rivals["rows"].sum() < _RIVAL_SHARE * spans["rows"].sum():
            short.append(spans)
            continue
        slack = _CHANCE_GAPS * (spans["last"].max() - spans["first"].min()) / max(spans["rows"].sum(), _CHANCE_GAPS**2)
        is_within = (spans["first"] >= rivals["first"].min() - slack) & (spans["last"] <= rivals["last"].max() + slack)
        short.append(spans[~(is_within & spans["customer"].isin(rivals["customer"]))])
    return pd.concat(short)


def fragments(
    store: Store, set_aside: Sequence[Snapshot], spans: Sequence[Part], days: Collection[date], files: Collection[int]
) -> tuple[set[date], list[DataFault]]:
    """Where an earlier pipeline file read rows that today's never can, since their files are gone.

    Gives the days that this leaves a fragment of, and the customers that it leaves unknown on others.
    """
    parts = [part for each in set_aside for part in each.tables.get("spans", ())]
    is_lost = pc.field("counted") & ~pc.field("file").isin(pa.array(files, pa.int64()))
    lost = read_parts(store, parts, SPANS, days=days, where=is_lost).to_pandas().dropna(subset="first")
    broken, faults = set(), []
    for day, theirs in lost.drop_duplicates().groupby("day"):
        ours = read_parts(store, spans, SPANS, days=[day]).to_pandas()
        short = set(unsupplied(theirs[~theirs["file"].isin(ours["file"])], ours)["customer"])
        if 2 * len(short.intersection(ours["customer"])) > ours["customer"].nunique():
            broken.add(day)
        elif short:
            unknown = [(customer, WHOLE_DAY) for customer in sorted(short)]
            faults.append(DataFault(day, unknown, "Some of its files were gone when the pipeline file changed.", None))
    return broken, faults

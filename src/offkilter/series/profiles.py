"""The `customers` table: each customer's display name, time zone, holidays, owner and end date."""

import re
from collections.abc import Callable
from itertools import pairwise

import pyarrow as pa

from offkilter.config.ready import known_region
from offkilter.config.section import known_zone
from offkilter.errors import OffkilterError, did_you_mean
from offkilter.series.config import SeriesPipeline
from offkilter.series.tables import PROFILES
from offkilter.sources.files.side_tables import parse_dates
from offkilter.sources.tables.side_tables import read_side_table

_ALSO_CALLED = {"name": ["displayname"], "timezone": ["tz", "zone"], "enddate": ["end"], "customer": ["id"]}


def read_profiles(pipeline: SeriesPipeline) -> pa.Table:
    if (place := pipeline.side_sources.get("customers")) is None:
        return PROFILES.empty_table()
    where = f"customers: {place.address}"
    given = read_side_table(place)
    by_spelling = {_plain(name): name for name in given.column_names}
    columns: dict[str, list] = {}
    for name in PROFILES.names:
        spellings = [_plain(name), *_ALSO_CALLED.get(_plain(name), [])]
        if name == "customer":
            spellings.insert(0, _plain(pipeline.source.customer or name))
        found = next((by_spelling[each] for each in spellings if each in by_spelling), None)
        if found is None and name == "customer":
            raise OffkilterError(f'{where}: no column "customer".{did_you_mean("customer", given.column_names)}')
        cells = given[found].to_pylist() if found else [None] * given.num_rows
        columns[name] = [(cell or "").strip() or None for cell in cells]
    _check(where, columns, "timezone", known_zone)
    _check(where, columns, "holidays", known_region)
    ends = pa.table({"end_date": pa.array(columns["end_date"], pa.string())})
    columns["end_date"] = parse_dates(ends, "end_date", where).to_pylist()
    profiles = pa.table(columns, PROFILES).group_by(PROFILES.names).aggregate([]).sort_by("customer")
    ids = profiles["customer"].to_pylist()
    if None in ids:
        raise OffkilterError(f"{where}: a row has no customer.")
    for first, second in pairwise(ids):
        if first == second:
            raise OffkilterError(f'{where}: customer "{first}" has two different rows.')
    return profiles


def own_zones(profiles: pa.Table, source_zone: str) -> dict[str, str]:
    """The customers whose time zone is not the source's."""
    pairs = zip(profiles["customer"].to_pylist(), profiles["timezone"].to_pylist(), strict=True)
    return {customer: zone for customer, zone in pairs if zone not in (None, source_zone)}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _check(where: str, columns: dict[str, list], name: str, check: Callable[[str], str]) -> None:
    for value, customer in dict(zip(columns[name], columns["customer"], strict=True)).items():
        try:
            if value is not None:
                check(value)
        except ValueError as error:
            raise OffkilterError(f'{where}: customer "{customer}": {error}') from None

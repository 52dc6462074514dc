"""Which spelling of an id the store has published, so that a customer keeps it."""

from collections.abc import Iterable

import pyarrow.compute as pc

from offkilter.series.tables import ACTIVITY, SPELLINGS
from offkilter.spellings import ZEROS, plain_id
from offkilter.store import Store
from offkilter.store.manifest import Snapshot
from offkilter.store.parts import read_parts, scan_parts


def stored_spellings(store: Store, base: Snapshot, published: Snapshot) -> dict[str, str]:
    """By plain id, for the customers that are published with zeros. Format 1 had no table of them."""
    if base.sources and not base.sources.has_spans:
        dotted = published_ids(store, published, pc.match_substring_regex(pc.field("customer"), ZEROS))
        also_plain = published_among(store, published, map(plain_id, dotted))
        return {plain_id(each): each for each in sorted(dotted, reverse=True) if plain_id(each) not in also_plain}
    customers = read_parts(store, published.tables.get("spellings", ()), SPELLINGS)["customer"].to_pylist()
    return {plain_id(each): each for each in customers}


def published_among(store: Store, stored: Snapshot, customers: Iterable[str]) -> set[str]:
    wanted = list(customers)
    return published_ids(store, stored, pc.field("customer").isin(wanted)) if wanted else set()


def published_ids(store: Store, stored: Snapshot, where: pc.Expression) -> set[str]:
    parts = scan_parts(store, stored.tables.get("activity", ()), ACTIVITY, where=where, columns=["customer"])
    return {customer for rows in parts for customer in rows["customer"].unique().to_pylist()}

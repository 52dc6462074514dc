"""Rows of `contributions` in words: "promo, +32%"."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.presentation import formatting

_SMALLEST_SHARE = 0.005  # less would read "+0%"
_LARGEST_SHARE = 10  # beyond it the base is next to nothing, and a percentage says more about that than about the cause


@dataclass(frozen=True)
class Effect:
    cause: str
    amount: float
    share: float | None  # of what was expected without the cause; None where a percentage makes no sense
    periods: int  # the days, weeks or months that it acts on

    @property
    def size(self) -> str:
        if self.share is not None:
            return f"{self.share:+,.0%}"
        return f"{'+' if self.amount > 0 else ''}{formatting.number(self.amount)}"

    def __str__(self) -> str:
        return f"{self.cause}, {self.size}"


def effects(rows: pa.Table, *, total: bool = True) -> list[Effect]:
    """Each cause in one metric's rows, over the periods that it acts on, the largest amount first.

    An amount is their sum, or without `total` their mean.
    """
    rows = rows.filter(
        pc.is_finite(pc.field("amount")) & pc.is_finite(pc.field("expected")) & (pc.field("amount") != 0)
    )
    found = []
    for row in (
        rows.group_by("cause").aggregate([("amount", "sum"), ("expected", "sum"), ([], "count_all")]).to_pylist()
    ):
        amount, expected, periods = row["amount_sum"], row["expected_sum"], row["count_all"]
        base = expected - amount
        share = amount / base if base > 0 and expected >= 0 and amount <= _LARGEST_SHARE * base else None
        if amount and (share is None or abs(share) > _SMALLEST_SHARE):
            found.append(Effect(row["cause"], amount if total else amount / periods, share, periods))
    return sorted(found, key=lambda each: (-abs(each.amount), each.cause))

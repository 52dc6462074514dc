"""Rows of `contributions` in words: "promo, +32%"."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offkilter.presentation import formatting

_SMALLEST_SHARE = 0.005  # less would read "+0%"
_FAINT = 0.2  # of a cause's typical strength. Its traces on other days would water down what it does on its own.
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
    amounts, expected = rows["amount"].to_numpy(), rows["expected"].to_numpy()
    usable, causes = (
        np.isfinite(amounts + expected) & (amounts != 0),
        rows["cause"].combine_chunks().dictionary_encode(),
    )
    found = []
    for code, cause in enumerate(causes.dictionary.to_pylist()):
        if (own := usable & (causes.indices.to_numpy() == code)).any():
            found.append(_effect(cause, amounts[own], expected[own], total))
    shown = (each for each in found if each.amount and (each.share is None or abs(each.share) > _SMALLEST_SHARE))
    return sorted(shown, key=lambda each: (-abs(each.amount), each.cause))


def _effect(cause: str, amounts: np.ndarray, expected: np.ndarray, total: bool) -> Effect:
    strength = np.abs(amounts) / np.maximum(np.abs(expected), np.abs(expected - amounts))
    acts = strength >= _FAINT * np.average(strength, weights=np.abs(amounts))
    amount, with_it, periods = float(amounts[acts].sum()), float(expected[acts].sum()), int(acts.sum())
    base = with_it - amount
    share = amount / base if base > 0 and with_it >= 0 and amount <= _LARGEST_SHARE * base else None
    return Effect(cause, amount if total else amount / periods, share, periods)

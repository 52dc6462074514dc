"""Subtotals that have neither a label nor a time."""

import random
from datetime import date

import pytest

from tests.source.reading import read, workbook


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("under_single_rows", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_only_the_data_rows_count(tmp_path, seed, under_single_rows, named):
    draw, rows, amounts = random.Random(seed), [["account", "at", "amount"]], []
    for group in range(80):
        own = draw.choice([[5, -5], *([draw.randint(1, 9999) / 100 for _ in range(n)] for n in (1, 1, 1, 2, 7))])
        name = draw.choice(["Acme", "Bolt", "Crane"])
        rows += [[name, date(2025, 3, 1 + group % 28), amount] for amount in own]
        rows += [[name if named else None, None, sum(own)], *[[]] * (seed == 1)] * (len(own) > 1 or under_single_rows)
        amounts += own
    found = read(tmp_path, workbook(report=[*rows, [None, None, sum(amounts)]]))
    assert [row["amount"] for row in found] == amounts


@pytest.mark.parametrize("amounts", [[5] * 9, [0] * 9, [1, 2, 3, 4, 4, 9, 1, 1, 7]])
def test_rows_that_only_lack_their_time_are_rejected(tmp_path, amounts):
    body = "".join(f"Acme,{'' if row % 3 == 2 else '2025-03-14'},{each}\n" for row, each in enumerate(amounts))
    assert sum("_rejected" in row for row in read(tmp_path, "account,at,amount\n" + body)) == 3

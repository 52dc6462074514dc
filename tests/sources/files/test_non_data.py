"""Subtotals that have neither a label nor a time."""

import random
from datetime import date

import pytest

from tests.sources.reading import read, workbook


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


@pytest.mark.parametrize(("blank", "above"), [(0, False), (0, True), (1, True)])
def test_subtotals_above_their_groups_or_with_a_date(tmp_path, blank, above):
    draw, rows, amounts = random.Random(0), [["account", "at", "amount"]], []
    for day in range(1, 29):
        own = [["Acme", date(2025, 3, day), draw.randint(1, 9999) / 100] for _ in range(draw.choice([1, 1, 2, 7]))]
        total = [*own[0][:2], sum(row[2] for row in own)]
        total[blank] = None
        rows += [total, *own] if above else [*own, total]
        amounts += [row[2] for row in own]
    assert [row["amount"] for row in read(tmp_path, workbook(report=rows))] == amounts


@pytest.mark.parametrize("amounts", [[5] * 12, [1, 2, 3, 4, 4, 9, 1, 1, 7, 3, 3, 6]])
@pytest.mark.parametrize("step", [2, 3])
def test_rows_that_only_lack_their_customer_stay(tmp_path, amounts, step):
    body = "".join(f"{'Acme' * (row % step < step - 1)},2025-03-14,{each}\n" for row, each in enumerate(amounts))
    assert [row["amount"] for row in read(tmp_path, "account,at,amount\n" + body)] == amounts

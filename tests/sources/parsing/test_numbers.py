import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.sources.parsing.numbers import parse_numbers, read_either_way


def parsed(text, decimal):
    numbers, unreadable = parse_numbers(pa.array([text]), decimal)
    return "unreadable" if unreadable[0].as_py() else numbers[0].as_py()


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("1,234", ".", 1234), ("1,234", ",", 1.234), ("1,234", None, "unreadable"), ("0,123", None, 0.123),
        ("1.234.567", None, 1234567), ("1'234.50", ".", 1234.5), ("1\u202f234,5 €", ",", 1234.5),
        ("12,34,567", ".", 1234567), ("-£5", ".", -5), ("£-5", ".", -5), ("(5.00)", ".", -5), ("$(5)", ".", -5),
        ("(5 €)", ",", -5), ("5,5-", ",", -5.5), ("5- EUR", ",", -5), ("−5", ".", -5), ("+5", ",", 5),
        ("R$ 1.000,00", ",", 1000), ("12,-", ",", 12), ("12%", ".", 12), ("1,5E-3", ",", 0.0015), (".5", ".", 0.5),
        ("1,23", ".", "unreadable"), ("1.2k", ".", "unreadable"), ("5 kg", ".", "unreadable"),
        ("--5", ".", "unreadable"), ("(-5)", ".", "unreadable"), ("1e999", ".", "unreadable"),
        ("5 CR", ".", "unreadable"), ("1-2", ".", "unreadable"), ("n/a", ".", None),
        ("\uff0d\uff12\uff0e\uff15", ".", -2.5),
    ],
)  # fmt: skip
def test_spellings(text, decimal, expected):
    assert parsed(text, decimal) == expected


@pytest.mark.parametrize(
    ("texts", "mark"),
    [(["1,234", "12"], "?"), (["1,234", "0,5"], ","), (["1,234", "2.50"], "."), (["1,234,567"], "."), (["12"], None)],
)
def test_what_a_column_proves(texts, mark):
    assert read_either_way(pa.array(texts))[1] == mark


@given(
    cents=st.integers(-(10**13), 10**13),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    negative=st.sampled_from(["-{}", "({})", "{}-"]),
    currency=st.sampled_from(["{}", "${}", "{} €", "EUR {}"]),
)
def test_any_amount_reads_back(cents, marks, negative, currency):
    text = currency.format(f"{abs(cents) // 100:,}.{abs(cents) % 100:02}".translate(str.maketrans(",.", marks)))
    assert parsed(negative.format(text) if cents < 0 else text, marks[1]) == cents / 100

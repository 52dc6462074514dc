"""6100, 6100.0 and 6100.0000000000 are one value: the zeros come from a column of floats or decimals."""

import re

import pyarrow as pa
import pyarrow.compute as pc

ZEROS = r"^(-?[0-9]+)\.0+$"
# Patterns and replacements, in Spark's syntax, that undo how CSV and typed formats spell one value differently.
FORMAT_SPELLINGS = {
    r"^(-?\d+)(?:(\.\d*[1-9])0*|\.0+)$": "$1$2",
    r"^(?i:true)$": "true",
    r"^(?i:false)$": "false",
    r"^(\d{4}-\d\d-\d\d)[T ]([\d:]+)(?:(\.\d*[1-9])0*|\.0+)?(?:Z|\+00:?00)?$": "$1 $2$3",
    r"^(\d{4}-\d\d-\d\d) 00:00:00$": "$1",
}
_LARGEST = 1e18  # a whole float below this fits a 64-bit integer


def plain_id(customer: str) -> str:
    return re.sub(ZEROS, r"\1", customer)


def is_customer(customer: str) -> pc.Expression:
    """The rows of this customer, however its id is spelt."""
    return pc.replace_substring_regex(pc.field("customer").cast("string"), ZEROS, r"\1").isin([plain_id(customer)])


def float_text(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < _LARGEST else repr(number)


def float_texts(values: pa.Array) -> pa.Array:
    """As `float_text`, but NaN is null."""
    numbers = values.cast(pa.float64())
    whole = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), _LARGEST))
    digits = pc.if_else(whole, numbers, None).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(numbers), None, pc.coalesce(digits, values.cast(pa.string())))


def float_text_sql(value: str) -> str:
    """`float_text` in Spark SQL."""
    return f"if({value} = rint({value}) AND abs({value}) < {_LARGEST}, string(bigint({value})), string({value}))"

"""6100, 6100.0 and 6100.0000000000 are one value: the zeros come from a column of floats or decimals."""

import re

import pyarrow.compute as pc

ZEROS = r"^(-?[0-9]+)\.0+$"


def plain_id(customer: str) -> str:
    return re.sub(ZEROS, r"\1", customer)


def is_customer(customer: str) -> pc.Expression:
    """The rows of this customer, however its id is spelt."""
    return pc.replace_substring_regex(pc.field("customer").cast("string"), ZEROS, r"\1").isin([plain_id(customer)])

"""Finding customers by a part of their text, whatever its case and accents. The report's script folds text alike."""

import pyarrow.compute as pc

# Letters that Unicode does not split into a plain letter and a mark.
PLAIN_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i", "ς": "σ"}


def has_text(column: str, text: str) -> pc.Expression:
    return pc.match_substring(_folded(pc.field(column)), _folded(text).as_py())


def _folded(text: pc.Expression | str) -> pc.Expression:
    """An expression of an expression, and a scalar of a string."""
    text = pc.utf8_lower(pc.replace_substring_regex(pc.utf8_normalize(text, "NFKD"), r"\p{Mn}", ""))
    for letter, plain in PLAIN_LETTERS.items():
        text = pc.replace_substring(text, letter, plain)
    return text

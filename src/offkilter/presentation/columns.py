"""Tables as lines of plain text."""

from collections.abc import Mapping, Sequence


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip() for name, *rest in rows]


def as_columns(title: str, columns: Mapping[str, Mapping[str, str]]) -> list[str]:
    """A row for each key that any of the columns has."""
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    return aligned([[title, *columns], *([key, *(each.get(key, "-") for each in columns.values())] for key in keys)])

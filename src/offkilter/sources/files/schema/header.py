"""Finds a table's header among the titles and export details above it."""

from collections.abc import Collection, Sequence

from offkilter.sources.names import fold

LOOKED_AT = 200  # rows


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Which row it is, and how many of the `wanted` names it has.

    It is the row with the most of those names. Among equals, it is the first that is as full as the rows of data.
    """
    names = {fold(name) for name in wanted}
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    counts = sorted(len(cells) for cells in filled if cells)
    usual = counts[(len(counts) - 1) * 3 // 4] if counts else 0

    def rank(index: int) -> tuple[int, bool, bool, int]:
        cells, row = filled[index], rows[index]
        # pandas leaves the heading of its index blank, and so do tables with a column for each day.
        corner = len(cells) > 1 and not row[0].strip()
        full = len(cells) + corner >= usual
        worded = 2 * len(cells) > usual and all(any(mark.isalpha() for mark in cell) for cell in cells)
        # A header with a blank in it, followed by a row of data, which has numbers.
        gapped = worded and any(not any(mark.isalpha() for mark in cell) for cell in (*filled, [])[index + 1])
        return len(names & {fold(cell) for cell in cells}), bool(cells), full or gapped, -index

    best = max(range(len(rows)), key=rank, default=0)
    return best, rank(best)[0] if rows else 0

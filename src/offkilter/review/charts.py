"""The geometry of charts. One template macro draws them all as SVG, and the style sheet colours them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from offkilter.presentation import formatting

_SIDE = 1000  # paths are drawn on a square of this side, which is stretched to the chart's box
_MOST_STEPS = 5  # between the ticks of an axis
_NARROWEST_STRIPE = 0.6  # percent, so that five minutes in a week can still be seen


@dataclass
class Chart:
    """Positions in `x_ticks`, `y_ticks`, `stripes` and `tips` are percentages from the top left."""

    title: str
    left: float
    right: float
    bottom: float = 0
    top: float = 1
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    dividers: list[float] = field(default_factory=list)
    stripes: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # by CSS class: left edge, width
    paths: list[tuple[str, str]] = field(default_factory=list)  # CSS classes, path data
    tips: list[tuple[float, str]] = field(default_factory=list)  # what the pointer shows
    legend: list[tuple[str, str]] = field(default_factory=list)  # CSS classes, label

    def scale_to(self, *values: ArrayLike, from_zero: bool = True, whole: bool = False) -> Self:
        """Make the vertical axis hold all the values, with ticks at round numbers."""
        known = np.concatenate([np.ravel(np.asarray(each, float)) for each in values] + [[0.0] if from_zero else []])
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        reach = max(high - low, abs(high) * 1e-4) if high > low else abs(high) or 1
        power = 10 ** math.floor(math.log10(reach / _MOST_STEPS))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= reach / _MOST_STEPS)
        step = max(step, 1) if whole else step
        self.bottom = math.floor(low / step) * step if low >= 0 else low
        self.top = max(high, self.bottom + step)
        ticks = range(math.ceil(self.bottom / step - 1e-9), math.floor(self.top / step + 1e-9) + 1)
        self.y_ticks = [
            (round(100 * (self.top - tick * step) / (self.top - self.bottom), 2), formatting.short_number(tick * step))
            for tick in ticks
        ]
        return self

    def percent(self, x: float) -> float:
        return round(100 * (float(x) - self.left) / (self.right - self.left), 2)

    def label(self, ticks: Iterable[tuple[float, str]], *, most: int = 10) -> None:
        """Where there are more than `most`, every so many are kept, the last among them."""
        placed = [(self.percent(x), text) for x, text in ticks]
        self.x_ticks = placed[:: -max(1, math.ceil(len(placed) / most))][::-1]

    def explain(self, places: Iterable[float], tips: Iterable[str]) -> None:
        self.tips = [(self.percent(x), text) for x, text in zip(places, tips, strict=True)]

    def mark(self, what: str, spans: Iterable[tuple[float, float]]) -> None:
        """Spans that overlap become one stripe, or it would be darker there."""
        joined: list[list[float]] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], end)
            else:
                joined.append([start, end])
        for start, end in joined:
            left, right = max(self.percent(start), 0), min(self.percent(end), 100)
            if right > 0 and left < 100:
                self.stripes.setdefault(what, []).append((left, round(max(right - left, _NARROWEST_STRIPE), 2)))

    def line(self, style: str, x: ArrayLike, y: ArrayLike, label: str = "") -> None:
        """Broken where a value is unknown. A value between two gaps is a dot."""
        points = self._points(x, y)
        self._add(f"line {style}", "".join(f"M{'L'.join(points[run])}h0" for run in _known_runs(y)), label)

    def band(self, style: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, label: str = "") -> None:
        lower, upper = self._points(x, low), self._points(x, high)
        runs = _known_runs(np.add(low, high))
        self._add(f"fill {style}", "".join(f"M{'L'.join(upper[run] + lower[run][::-1])}Z" for run in runs), label)

    def dots(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        self._add(f"dots {style}", "".join(f"M{point}h0" for point in self._points(x, y)), "")

    def bars(self, stacks: Sequence[tuple[str, str, ArrayLike]], tips: Sequence[str]) -> None:
        """(style, label, heights) from the bottom up. The first bar stands between 0 and 1, the next up to 2."""
        base: ArrayLike = 0
        middle = np.arange(len(tips)) + 0.5
        self.explain(middle, tips)
        for style, label, heights in stacks:
            roof = np.add(base, heights)
            floor = roof - heights
            corners = ((-0.36, floor), (-0.36, roof), (0.36, roof), (0.36, floor))
            outlines = zip(*(self._points(middle + offset, y) for offset, y in corners), strict=True)
            drawn = (f"M{'L'.join(outline)}Z" for outline, up in zip(outlines, roof > floor, strict=True) if up)
            self._add(f"fill {style}", "".join(drawn), label)
            base = roof

    def _points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        across = _SIDE * (np.asarray(x, float) - self.left) / (self.right - self.left)
        down = _SIDE * (self.top - np.asarray(y, float)) / (self.top - self.bottom)
        return [f"{a:.4g} {b:.0f}" for a, b in zip(across.tolist(), down.tolist(), strict=True)]

    def _add(self, classes: str, path: str, label: str) -> None:
        if path:
            self.paths.append((classes, path))
            if label:
                self.legend.append((classes, label))


def _known_runs(values: ArrayLike) -> list[slice]:
    edges = np.flatnonzero(np.diff(np.isfinite(np.asarray(values, float)), prepend=False, append=False))
    return [slice(start, end) for start, end in edges.reshape(-1, 2)]

"""How much of a piecewise constant density a window of width δ can hold."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from privgym.core.compiling import shared
from privgym.core.numbers import SLACK


class Piece(NamedTuple):
    """A constant density on the interval or box [low, high). Where pieces overlap, their densities add."""

    low: Any
    high: Any
    density: float


class Best(NamedTuple):
    """The best guesses against one density."""

    total: float
    window_start: float
    window_mass: float
    cell_mass: float


def best_guess(pieces: Iterable[Piece], delta: float) -> Best:
    """The δ-window and the cell of the δ-partition that hold the most mass.

    A window's mass is piecewise linear in its position, so it peaks with one end on an edge of a piece.
    """
    pieces = list(pieces)
    if isinstance(pieces[0].low, tuple):
        return _best_box(pieces, delta)
    steps: dict[float, list[float]] = defaultdict(list)
    for low, high, density in pieces:
        steps[low].append(density)
        steps[high].append(-density)
    edges = sorted(steps)
    below = _cumulative(edges, [math.fsum(steps[edge]) for edge in edges])

    windows = [(edge, edge + delta) for edge in edges] + [(edge - delta, edge) for edge in edges]
    mass, start = max((below(end) - below(start), start) for start, end in windows)
    cells = {math.floor(edge / delta) + beside for edge in edges for beside in (0, 1)}
    cell_mass = max(below((cell + 1) * delta) - below(cell * delta) for cell in cells)
    return Best(below(edges[-1]), start, mass, cell_mass)


def _best_box(pieces: list[Piece], delta: float) -> Best:
    """The same in several dimensions, where the mass peaks with an end on an edge along every axis."""
    low, high, density = (np.array(column) for column in zip(*pieces, strict=True))
    sides = list(zip(low.T, high.T, strict=True))
    windows = [np.unique([first, last - delta]) for first, last in sides]
    cells = [
        np.unique(np.floor([first / delta, first / delta + 1, last / delta])) * delta for first, last in sides
    ]
    window_mass, cell_mass = (
        _heaviest(
            density, [overlap(at[:, None], delta, *side) for at, side in zip(starts, sides, strict=True)]
        )
        for starts in (windows, cells)
    )
    return Best(float(density @ (high - low).prod(axis=1)), math.nan, window_mass, cell_mass)


def _heaviest(weights: Any, overlaps: list[Any]) -> float:
    """The most weight in one box. Each axis has the lengths that its windows share with the pieces."""
    if len(overlaps) == 2:
        return float((overlaps[0] * weights @ overlaps[1].T).max())
    return max(
        _heaviest((weights * row)[row > 0], [each[:, row > 0] for each in overlaps[1:]])
        for row in overlaps[0]
    )


def _cumulative(edges: list[float], steps: list[float]) -> Callable[[float], float]:
    """The mass below a point, for a density that changes by `steps` at `edges`."""
    densities, masses = [steps[0]], [0.0]
    for index in range(1, len(edges)):
        masses.append(masses[-1] + densities[-1] * (edges[index] - edges[index - 1]))
        # What is left of a cancelled density must not be spread over the wide gap that follows it.
        density = densities[-1] + steps[index]
        densities.append(density if density > SLACK * densities[-1] else 0.0)
    densities[-1] = 0.0

    def below(point: float) -> float:
        index = bisect_right(edges, point) - 1
        return masses[index] + densities[index] * (point - edges[index]) if index >= 0 else 0.0

    return below


@shared
def overlap(start: Any, width: float, low: Any, high: Any) -> Any:
    """The length that the window [start, start + width) shares with [low, high). Arrays broadcast."""
    return np.maximum(np.minimum(start + width, high) - np.maximum(start, low), 0.0)

"""How much of a piecewise constant density a window of width δ can hold."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from privgym.core.compiling import shared
from privgym.core.numbers import SLACK, Floats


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
    """The δ-window and the cell of the δ-partition that hold the most mass."""
    pieces = list(pieces)
    if isinstance(pieces[0].low, tuple):
        return _best_box(pieces, delta)
    density = Density(pieces)
    mass, start = density.heaviest_window(delta)
    cells = {math.floor(edge / delta) + beside for edge in density.edges for beside in (0, 1)}
    cell_mass = max(density.below((cell + 1) * delta) - density.below(cell * delta) for cell in cells)
    return Best(density.below(density.edges[-1]), start, mass, cell_mass)


class Density:
    """The sum of pieces on a line. With whole numbers and fractions, all its arithmetic is exact."""

    def __init__(self, pieces: Iterable[tuple[Any, Any, Any]]) -> None:
        changes: dict[Any, list[Any]] = defaultdict(list)
        for low, high, density in pieces:
            changes[low].append(density)
            changes[high].append(-density)
        add: Any = sum if isinstance(density, int) else math.fsum
        self.edges = sorted(changes)
        self._densities = [add(changes[self.edges[0]])]
        self._masses = [0]
        for before, edge in pairwise(self.edges):
            self._masses.append(self._masses[-1] + self._densities[-1] * (edge - before))
            # What is left of a cancelled density must not be spread over the wide gap that follows it.
            density = self._densities[-1] + add(changes[edge])
            self._densities.append(density if density > SLACK * self._densities[-1] else 0)
        self._densities[-1] = 0

    def below(self, point: Any) -> Any:
        """The mass below a point."""
        index = bisect_right(self.edges, point) - 1
        return self._masses[index] + self._densities[index] * (point - self.edges[index]) if index >= 0 else 0

    def heaviest_window(self, width: Any) -> tuple[Any, Any]:
        """The most mass that a window holds, and that window's left end.

        A window's mass is piecewise linear in its position, so it peaks with one end on an edge of a piece.
        """
        windows = [(edge, edge + width) for edge in self.edges] + [
            (edge - width, edge) for edge in self.edges
        ]
        return max((self.below(end) - self.below(start), start) for start, end in windows)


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


@shared
def overlap(start: Any, width: float, low: Any, high: Any) -> Any:
    """The length that the window [start, start + width) shares with [low, high). Arrays broadcast."""
    return np.maximum(np.minimum(start + width, high) - np.maximum(start, low), 0.0)


def cut(transcripts: Floats) -> Floats:
    """The edges of the pieces into which each transcript cuts [0, 1). Repeats leave empty pieces."""
    edges = np.zeros((len(transcripts), transcripts.shape[1] + 2))
    edges[:, 1:-1] = transcripts
    edges[:, -1] = 1
    edges.sort(axis=1)
    return edges

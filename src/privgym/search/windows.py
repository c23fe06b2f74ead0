"""The heaviest window: the interval of width δ that holds the most mass of a piecewise constant density.

Given a transcript, the target's posterior is constant on each piece, and a guess succeeds with the mass of
its window. So the best adversary guesses the heaviest window.

                    ┌─────┐
    density   ┌─────┤     │           ┌───┐
            ──┴─────┴─────┴───────────┴───┴──
                 [───δ────)

As a window slides, its mass changes at a constant rate until one of its ends crosses an edge of a piece. The
mass therefore peaks with an end on an edge, and only two windows for each edge need to be tried. In several
dimensions, the same holds along each axis, and every combination of the axes' candidates is tried.
"""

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


class BestGuess(NamedTuple):
    """The best guesses against one density. Divide a mass by `total` for a chance of success."""

    total: float
    """The mass of the whole density."""
    window_start: float
    """The left end of the heaviest window, or NaN in several dimensions."""
    window_mass: float
    cell_mass: float
    """The mass of the heaviest δ-cell."""
    window_error: float = 0.0
    """Under a smooth prior, the most by which another window may be heavier."""


def best_guess(pieces: Iterable[Piece], delta: float) -> BestGuess:
    """Find the heaviest window and the heaviest δ-cell.

    Args:
        pieces: the density, as one or more intervals or boxes. It need not be normalised.
        delta: the width of a window, and of a cell.
    """
    pieces = list(pieces)
    if isinstance(pieces[0].low, tuple):
        return _best_box(pieces, delta)
    density = Density(pieces)
    mass, start = density.heaviest_window(delta)
    cells = {math.floor(edge / delta) + beside for edge in density.edges for beside in (0, 1)}
    cell_mass = max(density.below((cell + 1) * delta) - density.below(cell * delta) for cell in cells)
    return BestGuess(density.below(density.edges[-1]), start, mass, cell_mass)


class Density:
    """A density on a line, as the sum of one or more pieces `(low, high, density)`.

    With whole densities, and ends that are whole or fractions, all its arithmetic is exact.
    """

    def __init__(self, pieces: Iterable[tuple[Any, Any, Any]]) -> None:
        changes: dict[Any, list[Any]] = defaultdict(list)
        for low, high, density in pieces:
            changes[low].append(density)
            changes[high].append(-density)
        add: Any = sum if isinstance(density, int) else math.fsum
        self.edges = sorted(changes)
        self.densities = [add(changes[self.edges[0]])]  # From each edge to the next.
        self._masses = [0]  # Below each edge.
        for before, edge in pairwise(self.edges):
            self._masses.append(self._masses[-1] + self.densities[-1] * (edge - before))
            # Where pieces end, rounding can leave a trace of density. Over a wide gap, it would add up.
            density = self.densities[-1] + add(changes[edge])
            self.densities.append(density if density > SLACK * self.densities[-1] else 0)
        self.densities[-1] = 0

    def below(self, point: Any) -> Any:
        """The mass below a point."""
        index = bisect_right(self.edges, point) - 1
        return self._masses[index] + self.densities[index] * (point - self.edges[index]) if index >= 0 else 0

    def heaviest_window(self, width: Any) -> tuple[Any, Any]:
        """The most mass that a window of this width holds, and that window's left end."""
        windows = [(edge, edge + width) for edge in self.edges]
        windows += [(edge - width, edge) for edge in self.edges]
        return max((self.below(end) - self.below(start), start) for start, end in windows)


def _best_box(pieces: list[Piece], delta: float) -> BestGuess:
    """`best_guess` in several dimensions."""
    low, high, density = (np.array(column) for column in zip(*pieces, strict=True))
    sides = list(zip(low.T, high.T, strict=True))  # For each axis, the low and the high ends of the pieces.

    def heaviest(starts: list[Floats]) -> float:
        overlaps = [overlap(own[:, None], delta, *side) for own, side in zip(starts, sides, strict=True)]
        return _heaviest_box(density, overlaps)

    window_starts = [np.unique([lows, highs - delta]) for lows, highs in sides]
    cell_starts = [
        np.unique(np.floor([lows / delta, lows / delta + 1, highs / delta])) * delta for lows, highs in sides
    ]
    total = float(density @ (high - low).prod(axis=1))
    return BestGuess(total, math.nan, heaviest(window_starts), heaviest(cell_starts))


def _heaviest_box(weights: Any, overlaps: list[Any]) -> float:
    """The most mass in a box that is made of one candidate window on each axis.

    `weights` has each piece's density, and `overlaps[axis][window, piece]` is the length that the two share.
    Two axes are one matrix product. With more, each window of the first axis is tried in turn.
    """
    if len(overlaps) == 2:
        return float((overlaps[0] * weights @ overlaps[1].T).max())
    return max(
        _heaviest_box((weights * row)[row > 0], [each[:, row > 0] for each in overlaps[1:]])
        for row in overlaps[0]
    )


@shared
def overlap(start: Any, width: float, low: Any, high: Any) -> Any:
    """The length that the window [start, start + width) shares with [low, high). Arrays broadcast."""
    return np.maximum(np.minimum(start + width, high) - np.maximum(start, low), 0.0)


def cut(transcripts: Floats) -> Floats:
    """The edges of the pieces into which each transcript cuts [0, 1).

    Args:
        transcripts: queries in [0, 1], shaped (transcripts, queries).

    Returns:
        For each transcript, 0, its queries in ascending order, and 1. A repeated query leaves an empty piece.
    """
    edges = np.zeros((len(transcripts), transcripts.shape[1] + 2))
    edges[:, 1:-1] = transcripts
    edges[:, -1] = 1
    edges.sort(axis=1)
    return edges

"""An adversary's guess: windows of width δ, the chance of naming each, and how often they hold the target."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, shared
from privgym.core.numbers import SLACK, Floats
from privgym.search.priors import Prior
from privgym.search.problem import Problem
from privgym.search.windows import overlap

_SHARPEST = 1e12  # It stands in for infinity, which would give NaN in a softmax.
_LEAST_EXPONENT = -100.0  # Far lower ones give numbers that are slow to compute with.
_LEAST_SHARE = 1e-3  # The same for the base of a power.
_MOST_PRIOR_CELLS = 128


@compiled
def _window_masses(edges: Floats, density: Floats, width: float, starts: Floats, masses: Floats) -> None:
    """Fill `starts` and `masses` with two windows for each piece, both moved to lie inside [0, 1].

    Each array has a column for each transcript, so that the inner loops work on several at once. The first
    half of the rows has the windows that start at a piece's left edge, and the second half those that end at
    its right edge.
    """
    pieces, count = density.shape
    for row in range(2 * pieces):
        side, piece = divmod(row, pieces)
        own_starts, own_masses = starts[row], masses[row]
        for at in range(count):
            own_starts[at] = edges[piece + side, at] - side * width
            own_masses[at] = 0.0
        for other in range(piece, -1 if side else pieces, -1 if side else 1):
            lows, highs, densities = edges[other], edges[other + 1], density[other]
            reaching = 0  # The windows that reach beyond this piece.
            for at in range(count):
                start = own_starts[at]
                own_masses[at] += densities[at] * max(
                    min(start + width, highs[at]) - max(start, lows[at]), 0.0
                )
                reaching += (start < lows[at]) if side else (start + width > highs[at])
            if not reaching:
                break
    first, last = masses[0], masses[-1]
    for row in range(2 * pieces):
        own_starts, own_masses = starts[row], masses[row]
        for at in range(count):
            start = own_starts[at]
            own_masses[at] = first[at] if start < 0 else last[at] if start > 1 - width else own_masses[at]
            own_starts[at] = min(max(start, 0.0), 1 - width)


@compiled
def _powers(masses: Floats, heaviest: Floats, out: Floats) -> None:
    """Each mass as a share of its column's heaviest, to the power of 32, which is far quicker than `exp`."""
    for row in range(len(masses)):
        for at in range(len(heaviest)):
            out[row, at] = max(masses[row, at] / heaviest[at], _LEAST_SHARE) ** 32


@compiled
def _normalize(weights: Floats, totals: Floats) -> None:
    """Divide each column by its sum. Unlike NumPy's sum, this rounds alike for any number of columns."""
    totals[:] = 0
    for row in range(len(weights)):
        for at in range(len(totals)):
            totals[at] += weights[row, at]
    for row in range(len(weights)):
        for at in range(len(totals)):
            weights[row, at] /= totals[at]


def _times_prior(edges: Floats, density: Floats, prior: Prior, width: float) -> tuple[Floats, Floats]:
    """Posteriors under a prior, from those under a uniform one.

    The pieces are first cut on a grid, about twice in each window. Inside one, the prior counts as flat.
    """
    cells = min(math.ceil(2 / width), _MOST_PRIOR_CELLS)
    merged = np.hstack([edges, np.tile(np.arange(1, cells) / cells, (len(edges), 1))])
    order = merged.argsort(axis=1, kind="stable")
    merged = np.take_along_axis(merged, order, axis=1)
    parents = np.minimum((order < edges.shape[1]).cumsum(axis=1)[:, :-1] - 1, density.shape[1] - 1)
    masses = np.take_along_axis(density, parents, axis=1) * np.maximum(np.diff(prior.below(merged)), 0)
    widths = np.diff(merged)
    masses = np.where(masses.any(axis=1, keepdims=True), masses, widths)  # No target gives that transcript.
    return merged, masses / masses.sum(axis=1, keepdims=True) / np.maximum(widths, SLACK)


def softmax(masses: Floats, sharpness: float | None) -> Floats:
    """For each column, a softmax of `sharpness` times its masses. Infinity splits the heaviest evenly.

    With None, it is a softmax of 32 times their logarithms, which splits only near ties at any scale.
    """
    heaviest = masses.max(axis=0)
    if sharpness is None:
        _powers(masses, heaviest, weights := np.empty(masses.shape))
    else:
        weights = np.exp(np.maximum(min(sharpness, _SHARPEST) * (masses - heaviest), _LEAST_EXPONENT))
    _normalize(weights, heaviest)
    return weights


@compiled
def _window_success(
    starts: Floats, weights: Floats, width: float, low: Floats, high: Floats, out: Floats
) -> None:
    """Add to `out` each window's weight times its overlap with a bracket. A window is a row."""
    for row in range(len(starts)):
        own_starts, own_weights = starts[row], weights[row]
        for at in range(len(out)):
            out[at] += own_weights[at] * overlap(own_starts[at], width, low[at], high[at])


@dataclass(frozen=True)
class Guess:
    """For each transcript, the windows that the adversary may name and the chance that it names each."""

    starts: Floats
    """The windows' left ends, shaped (transcripts, windows)."""
    weights: Floats
    """The chance of naming each window, in the same shape."""
    width: float
    """The width of every window, δ."""

    @classmethod
    def at(cls, points: Floats, problem: Problem) -> "Guess":
        """One window for each transcript.

        Args:
            points: the windows' centres, shaped (transcripts,).
            problem: gives their width.
        """
        width = problem.window
        return cls(points[:, None] - width / 2, np.ones((len(points), 1)), width)

    @classmethod
    def from_start(cls, start: float, problem: Problem) -> "Guess":
        """The guess for a single transcript that names the window whose left end is `start`."""
        return cls(np.array([[start]]), np.ones((1, 1)), problem.window)

    @classmethod
    def against(cls, edges: Floats, density: Floats, problem: Problem, sharpness: float | None) -> "Guess":
        """The guess against known posteriors, which favours the heaviest windows.

        The candidates are the windows that start or end with a piece. The heaviest is always among them.

        Args:
            edges: the pieces' edges in ascending order, shaped (transcripts, pieces + 1).
            density: the posterior density on each piece, shaped (transcripts, pieces), under a flat prior.
            problem: gives the windows' width, and the prior.
            sharpness: a window is drawn from the `softmax` of the masses. Infinity takes the heaviest.
        """
        width = problem.window
        if problem.prior:
            edges, density = _times_prior(edges, density, problem.prior, width)
        starts, masses = np.empty((2, 2 * density.shape[1], len(edges)))
        _window_masses(np.ascontiguousarray(edges.T), np.ascontiguousarray(density.T), width, starts, masses)
        if sharpness == math.inf:
            return cls.at(starts[masses.argmax(axis=0), np.arange(len(edges))] + width / 2, problem)
        return cls(starts.T, softmax(masses, sharpness).T, width)

    def rows(self, index: NDArray[np.intp]) -> "Guess":
        """The guesses for the transcripts at these indices, which may repeat."""
        return Guess(self.starts[index], self.weights[index], self.width)

    def likeliest(self) -> list[tuple[float, float]]:
        """The left end and the chance of each window for the first transcript, the likeliest first."""
        starts, index = np.unique(self.starts[0], return_inverse=True)
        chances = np.bincount(index, self.weights[0])
        return [(starts[i], chances[i]) for i in np.argsort(-chances, kind="stable") if chances[i] > SLACK]

    def success(self, low: Floats, high: Floats, prior: Prior | None = None) -> Floats:
        """For each transcript, the chance that the named window holds a target in [low, high).

        `low` and `high` have one end for each transcript. Without a `prior`, the target is uniform there.
        """
        starts, weights = self.starts, self.weights
        if prior:
            shares = prior.share(starts, starts + self.width, low[:, None], high[:, None])
            under_prior: Floats = (weights * shares).sum(axis=1)
            return under_prior
        if not starts.shape == weights.shape == (len(low), starts.shape[-1]):  # A kernel does not broadcast.
            starts, weights, _ = map(np.array, np.broadcast_arrays(starts, weights, low[:, None]))
        inside = np.zeros(len(low))
        starts, weights = (np.ascontiguousarray(each.T, np.float64) for each in (starts, weights))
        _window_success(starts, weights, self.width, low, high.reshape(len(low)), inside)
        chances: Floats = inside / (high - low)
        return chances


@shared
def query_cell(query: Any, width: float) -> tuple[Any, Any]:
    """The left end of each query's δ-cell, and a weight: 1, or 0 for a query outside [0, 1)."""
    inside = (query >= 0) & (query < 1)
    return np.floor((query * inside + SLACK) * (1 / width)) * width, inside * 1.0


def query_cells(transcripts: Floats, problem: Problem) -> Guess:
    """Every query's δ-cell with weight 1, so that `success` counts the queries in the target's cell."""
    return Guess(*query_cell(transcripts, problem.window), problem.window)

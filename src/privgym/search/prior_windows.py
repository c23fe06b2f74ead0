"""The heaviest window under a prior.

Given a transcript, the posterior is the prior times a likelihood, and the likelihood is constant on each
piece. So the joint mass G(x) below a point follows from the prior's distribution function, and the window
that starts at s holds G(s + δ) − G(s).

With bins, the density is still piecewise constant, and as in `windows` the heaviest window has an end on an
edge, of a piece or of a bin. That is exact.

With a smooth prior, consider the starts between two neighbouring candidates, from a to b. Unless both of the
window's ends move through pieces that have mass, the window only gains or only loses, and a or b is best.
Otherwise no window there holds more than G(b + δ) − G(a), because G never falls:

                a───b           a+δ───b+δ
                [───────────────────────)       holds every window that starts from a to b

Where that bound is above the best window so far, the interval is cut finer. The greatest bound that is left
at the end is an upper bound on the heaviest window, which assumes nothing about the density's shape.

Past values give the mass of each cell of their grain, and not where in the cell it lies: all of it may be on
one round number. So the upper bound widens each piece to whole cells, and the window to all the cells that it
can touch with both its ends included.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from privgym.core.numbers import Floats
from privgym.search.priors import Prior
from privgym.search.windows import BestGuess, Density, Piece, best_guess

_TOLERANCE = 1e-9  # A bound that is above the best window by this share of the mass is not cut finer.
_CUTS = np.linspace(0, 1, 17)  # How an interval of starts is cut finer.
_MOST_ROUNDS = 10
_MOST_INTERVALS = 512  # More are left only where the density is almost flat.
_ON_EDGE = 1e-6  # A point within this share of a cell from its edge is on that edge.
_MOST_CELLS = 256  # Under a smooth prior, so many δ-cells are tried, besides those near an edge.


class _Joint:
    """A prior times a likelihood that is the sum of some pieces."""

    def __init__(self, prior: Prior, pieces: Iterable[Piece]) -> None:
        likelihood = Density(pieces)
        self._prior = prior
        self.edges = np.array(likelihood.edges, float)
        # These arrays have an entry for the stretch before the first edge, and then one for each edge.
        self._likelihoods = np.array([0, *likelihood.densities], float)
        self._prior_below = np.concatenate([[0], prior.below(self.edges)])
        masses = self._likelihoods[:-1] * np.maximum(np.diff(self._prior_below), 0)
        self._below = np.concatenate([[0], np.cumsum(masses)])
        self.total = float(self._below[-1])

    def likelihood(self, points: Floats) -> Floats:
        return self._likelihoods[self.edges.searchsorted(points, side="right")]

    def stretches(self) -> list[Piece]:
        """The longest intervals on which the likelihood is constant and not 0."""
        changes = np.flatnonzero(np.diff(self._likelihoods))
        ends, heights = self.edges[changes].tolist(), self._likelihoods[changes + 1].tolist()
        return [Piece(*each) for each in zip(ends, ends[1:], heights, strict=False) if each[2]]

    def ends(self, starts: Floats, delta: float) -> Any:
        """G at the start of each window, and G at its end."""
        points = np.array([starts, starts + delta])
        index = self.edges.searchsorted(points, side="right")
        beyond = self._prior.below(points) - self._prior_below[index]
        return self._below[index] + self._likelihoods[index] * beyond


def best_guess_under(prior: Prior | None, pieces: Iterable[Piece], delta: float) -> BestGuess:
    """`best_guess` for the prior times a likelihood.

    Args:
        prior: None if it is uniform.
        pieces: the likelihood, as one or more intervals of [0, 1).
        delta: the width of a window, and of a cell.
    """
    if prior is None:
        return best_guess(pieces, delta)
    joint = _Joint(prior, pieces)
    best = _best_guess(prior, joint, delta)
    if not ((grain := prior.grain) and joint.stretches()):
        return best
    widened = [
        Piece(math.floor(low / grain + _ON_EDGE) * grain, math.ceil(high / grain - _ON_EDGE) * grain, density)
        for low, high, density in joint.stretches()
    ]
    most = _best_guess(prior, _Joint(prior, widened), (math.ceil(delta / grain - _ON_EDGE) + 1) * grain)
    return best._replace(window_error=max(most.window_mass - best.window_mass, 0.0))


def _best_guess(prior: Prior, joint: _Joint, delta: float) -> BestGuess:
    edges = joint.edges
    if prior.kinks is not None:
        inside = (slice(*prior.kinks.searchsorted([low, high])) for low, high, _ in joint.stretches())
        edges = np.concatenate([edges, *(prior.kinks[each] for each in inside)])
    starts = np.unique([edges, edges - delta])
    before, through = joint.ends(starts, delta)
    best = int((through - before).argmax())
    mass = float(through[best] - before[best])
    start = float(starts[best])
    error = 0.0
    if prior.kinks is None:
        middles = (starts[:-1] + starts[1:]) / 2
        has_both_ends = (joint.likelihood(middles) > 0) & (joint.likelihood(middles + delta) > 0)
        intervals = np.array([starts[:-1], starts[1:], through[1:] - before[:-1]])
        mass, start, error = _refine(joint, delta, intervals[:, has_both_ends], mass, start)
        edges = np.concatenate([edges, [start], np.linspace(edges[0], edges[-1], _MOST_CELLS)])
    cells = np.floor(edges / delta)
    before, through = joint.ends(np.unique([cells - 1, cells, cells + 1]) * delta, delta)
    return BestGuess(joint.total, start, mass, float((through - before).max()), error)


def _refine(
    joint: _Joint, delta: float, intervals: Floats, mass: float, start: float
) -> tuple[float, float, float]:
    """Search intervals of starts for a window that beats the one with this `mass` and `start`.

    `intervals` has a row of their lower ends, one of their upper ends, and one of the bounds on them.

    Returns:
        The mass and the start of the best window that was found, and how much more any other can hold.
    """
    greatest_bound = mass
    for _ in range(_MOST_ROUNDS):
        is_open = intervals[2] > mass + _TOLERANCE * joint.total
        if not 0 < is_open.sum() <= _MOST_INTERVALS:
            break
        greatest_bound = intervals[2, ~is_open].max(initial=greatest_bound)
        lower, upper, _ = intervals[:, is_open, None]
        starts = lower * (1 - _CUTS) + upper * _CUTS
        before, through = joint.ends(starts, delta)
        best = (through - before).argmax()
        mass, start = max((mass, start), (float((through - before).flat[best]), float(starts.flat[best])))
        intervals = np.array([starts[:, :-1], starts[:, 1:], through[:, 1:] - before[:, :-1]]).reshape(3, -1)
    return mass, start, max(float(intervals[2].max(initial=greatest_bound)) - mass, 0.0)

"""Adding up leaves: accuracy, the best adversary's success, and given adversaries' success.

The target is uniform, so a leaf adds a constant density to its interval: the chance of its coins. The leaves
that share a transcript add up to the joint density of the target and that transcript. The mass of its
heaviest window is the chance that the transcript occurs and the best adversary then succeeds. The leak is the
sum of those masses over all transcripts.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np

from privgym.core.numbers import MOST_ROUNDING, SLACK, Floats
from privgym.search.adversary import Guess, encode_axes, split_by_axis
from privgym.search.leaves import Leaf, Point
from privgym.search.problem import Problem
from privgym.search.windows import BestGuess, Piece, best_guess

_BATCH = 2**18  # Queries in one batch of transcripts.


def pieces_of(leaves: Iterable[Leaf]) -> list[Piece]:
    """The density that each leaf adds."""
    return [Piece(leaf.low, leaf.high, leaf.chance) for leaf in leaves]


def rounding_slack(leaves: Iterable[Leaf], problem: Problem) -> float:
    """How much probability rounding may have moved: a few ulps for each face of each piece."""

    def face_area(leaf: Leaf) -> float:
        """The area of one face of the leaf's box for each axis, times its chance."""
        if not isinstance(leaf.low, tuple):
            return leaf.chance
        return sum(leaf.mass / (high - low) for low, high in zip(leaf.low, leaf.high, strict=True))

    return min(2 * SLACK * math.fsum(map(face_area, leaves)), MOST_ROUNDING / problem.level)


def by_transcript(leaves: Iterable[Leaf]) -> dict[bytes, list[Leaf]]:
    """Group the leaves that the adversary cannot tell apart."""
    groups: dict[bytes, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        groups[leaf.transcript].append(leaf)
    return groups


def best_guesses(leaves: Iterable[Leaf], problem: Problem) -> list[BestGuess]:
    """The best guess against each transcript. Its masses include the chance that the transcript occurs."""
    return [best_guess(pieces_of(group), problem.window) for group in by_transcript(leaves).values()]


def _columns(points: Iterable[Point], problem: Problem) -> Floats:
    """Points as an array with a row for each axis and a column for each point."""
    return np.array(list(points)).reshape(-1, problem.dimensions).T


def missed_shares(leaves: Sequence[Leaf], problem: Problem) -> Floats:
    """The share of each leaf's targets that lie more than ε/2 from its estimate, beyond rounding."""
    low, high, estimate = (
        _columns(map(attrgetter(name), leaves), problem) for name in ("low", "high", "estimate")
    )
    radius = float(problem.epsilon) / 2
    slack = min(SLACK, MOST_ROUNDING * radius)
    below = estimate - low - radius
    above = high - estimate - radius
    missed = np.where(below > slack, below, 0.0) + np.where(above > slack, above, 0.0)
    on_each_axis = np.minimum(missed, high - low) / (high - low)
    on_any_axis: Floats = reduce(lambda so_far, share: so_far + share * (1 - so_far), on_each_axis)
    return on_any_axis


def successes(
    leaves: Sequence[Leaf],
    guess: Callable[[Floats, Problem], Guess],
    problem: Problem,
    combine: Any = np.prod,
) -> Floats:
    """An adversary's chance of success on each leaf, for a target that is uniform on the leaf.

    Args:
        leaves: the leaves to score.
        guess: the adversary's `guess`. It gets batches of distinct transcripts of one length. In several
            dimensions, it guesses each axis from that axis's queries.
        problem: the problem that the leaves are from.
        combine: the NumPy reduction that joins the axes' results. The product is success on every axis.

    Returns:
        A number for each leaf.
    """
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, leaf in enumerate(leaves):
        by_length[leaf.queries].append(index)
    low, high = (_columns(map(attrgetter(name), leaves), problem) for name in ("low", "high"))
    result = np.empty_like(low)
    for length, indices in by_length.items():
        size = max(1, _BATCH // (length + 1))
        for first in range(0, len(indices), size):
            batch = indices[first : first + size]
            distinct: dict[bytes, int] = {}
            rows = np.array([distinct.setdefault(leaves[i].transcript, len(distinct)) for i in batch])
            sent = np.frombuffer(b"".join(distinct))
            if problem.dimensions > 1:
                sent = encode_axes(sent[::2], sent[1::2])
            transcripts = sent.reshape(len(distinct), length)
            for axis, own in enumerate(split_by_axis(transcripts, problem.dimensions)):
                guesses = guess(own, problem).rows(rows)
                result[axis, batch] = guesses.success(low[axis, batch], high[axis, batch])
    combined: Floats = combine(result, axis=0)
    return combined

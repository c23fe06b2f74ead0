"""Adding up leaves: accuracy, the best adversary's success, and given adversaries' success.

The target is uniform, so a leaf adds a constant density to its interval: the chance of its coins. The leaves
that share a transcript add up to the joint density of the target and that transcript. The mass of its
heaviest window is the chance that the transcript occurs and the best adversary then succeeds. The leak is the
sum of those masses over all transcripts.

Under a prior, that density is multiplied by the prior's, and a length becomes the prior's mass on it.

Leaves come in the units of their problem. Their ends are moved to [0, 1) here, but transcripts are grouped as
they were sent, since moving them could round two different ones to the same.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np

from privgym.core.numbers import MOST_ROUNDING, Floats
from privgym.search.guesses import Guess
from privgym.search.leaves import Leaf
from privgym.search.prior_windows import best_guess_under
from privgym.search.problem import Problem
from privgym.search.transcripts import encode_axes, split_by_axis
from privgym.search.windows import BestGuess, Piece

_BATCH = 2**18  # Queries in one batch of transcripts.
_THINNEST = math.ulp(0.0)  # Moving a leaf to [0, 1) can round its width to 0.


def pieces_of(leaves: Iterable[Leaf]) -> list[Piece]:
    """The density that each leaf adds."""
    return [Piece(leaf.low, leaf.high, leaf.chance) for leaf in leaves]


def on_unit(pieces: Iterable[Piece], problem: Problem) -> list[Piece]:
    """Pieces of the problem's range as pieces of [0, 1)."""
    moved = [Piece(problem.to_unit(low), problem.to_unit(high), density) for low, high, density in pieces]
    return [piece._replace(high=max(piece.high, math.nextafter(piece.low, 2))) for piece in moved]


def weigh(pieces: Iterable[Piece], problem: Problem) -> BestGuess:
    """The best guess, on [0, 1), against the problem's prior times a likelihood on its range."""
    pieces = pieces if problem.is_unit else on_unit(pieces, problem)
    return best_guess_under(problem.prior, pieces, problem.window)


def masses_of(leaves: Sequence[Leaf], problem: Problem) -> Floats:
    """The chance that a run ends in each leaf."""
    if problem.prior is None:
        span = float(problem.span)
        return np.array([leaf.mass / span for leaf in leaves])
    low, high = columns(leaves, problem, "low", "high")
    masses: Floats = np.array([leaf.chance for leaf in leaves]) * problem.prior.mass(low[0], high[0])
    return masses


def rounding_slack(leaves: Sequence[Leaf], problem: Problem) -> float:
    """How much probability rounding may have moved: a few ulps for each face of each piece."""

    def face_area(leaf: Leaf) -> float:
        """The area of one face of the leaf's box for each axis, times its chance."""
        if not isinstance(leaf.low, tuple):
            return leaf.chance
        return sum(leaf.mass / (high - low) for low, high in zip(leaf.low, leaf.high, strict=True))

    slack = 2 * problem.slack * math.fsum(map(face_area, leaves))
    if problem.prior:  # The same few ulps hold more mass where the prior is dense.
        ends = np.concatenate(columns(leaves, problem, "low", "high"))
        near_ends = problem.prior.mass(ends - problem.slack, ends + problem.slack).sum(axis=0)
        slack += float(near_ends @ [leaf.chance for leaf in leaves])
    return min(slack, MOST_ROUNDING / problem.level)


def by_transcript(leaves: Iterable[Leaf]) -> dict[bytes, list[Leaf]]:
    """Group the leaves that the adversary cannot tell apart."""
    groups: dict[bytes, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        groups[leaf.transcript].append(leaf)
    return groups


def best_guesses(leaves: Iterable[Leaf], problem: Problem) -> list[BestGuess]:
    """The best guess against each transcript. Its masses include the chance that the transcript occurs."""
    return [weigh(pieces_of(group), problem) for group in by_transcript(leaves).values()]


def columns(leaves: Sequence[Leaf], problem: Problem, *names: str) -> list[Floats]:
    """For each named point of the leaves, an array on [0, 1) with a row for each axis."""
    points = (np.array(list(map(attrgetter(name), leaves))) for name in names)
    return [problem.to_unit(each.reshape(-1, problem.dimensions).T) for each in points]


def missed_shares(leaves: Sequence[Leaf], problem: Problem) -> Floats:
    """The share of each leaf's targets that lie more than ε/2 from its estimate, beyond rounding."""
    low, high, estimate = columns(leaves, problem, "low", "high", "estimate")
    radius = float(problem.unit.epsilon) / 2
    slack = min(problem.slack, MOST_ROUNDING * radius)
    if prior := problem.prior:
        starts = np.array([low[0], np.maximum(estimate[0] + radius, low[0])])
        ends = np.array([np.minimum(estimate[0] - radius, high[0]), high[0]])
        # A miss counts wherever a target can lie, even if its chance is too small for a float.
        shares = np.maximum(prior.share(starts, ends, low, high), np.finfo(float).tiny)
        under_prior: Floats = np.minimum((shares * (prior.room(starts, ends) > slack)).sum(axis=0), 1)
        return under_prior
    below = estimate - low - radius
    above = high - estimate - radius
    missed = np.where(below > slack, below, 0.0) + np.where(above > slack, above, 0.0)
    on_each_axis = np.minimum(missed, high - low) / np.maximum(high - low, _THINNEST)
    on_any_axis: Floats = reduce(lambda so_far, share: so_far + share * (1 - so_far), on_each_axis)
    return on_any_axis


def successes(
    leaves: Sequence[Leaf],
    guess: Callable[[Floats, Problem], Guess],
    problem: Problem,
    combine: Any = np.prod,
) -> Floats:
    """An adversary's chance of success on each leaf, for a target that is drawn from the prior in the leaf.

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
    low, high = columns(leaves, problem, "low", "high")
    high = np.maximum(high, np.nextafter(low, np.inf))
    result = np.empty_like(low)
    for length, indices in by_length.items():
        size = max(1, _BATCH // (length + 1))
        for first in range(0, len(indices), size):
            batch = indices[first : first + size]
            distinct: dict[bytes, int] = {}
            rows = np.array([distinct.setdefault(leaves[i].transcript, len(distinct)) for i in batch])
            sent = problem.to_unit(np.frombuffer(b"".join(distinct)))
            if problem.dimensions > 1:
                sent = encode_axes(sent[::2], sent[1::2])
            transcripts = sent.reshape(len(distinct), length)
            for axis, own in enumerate(split_by_axis(transcripts, problem.dimensions)):
                guesses = guess(own, problem.unit).rows(rows)
                result[axis, batch] = guesses.success(low[axis, batch], high[axis, batch], problem.prior)
    combined: Floats = combine(result, axis=0)
    return combined

"""Adding up leaves: accuracy, the best adversary's success, and given adversaries' success."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from privgym.core.adversary import Guess
from privgym.core.numbers import SLACK, Floats
from privgym.core.problem import Problem
from privgym.core.walk import Leaf
from privgym.core.windows import Best, Piece, best_guess

_BATCH = 2**20  # Queries in one batch of transcripts.


def pieces_of(leaves: Iterable[Leaf]) -> list[Piece]:
    return [Piece(leaf.low, leaf.high, leaf.chance) for leaf in leaves]


def best_guesses(leaves: Iterable[Leaf], problem: Problem) -> list[Best]:
    """The best guess against each transcript, with masses as probabilities of the whole game."""
    groups: dict[bytes, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        groups[leaf.transcript].append(leaf)
    delta = problem.window
    return [best_guess(pieces_of(group), delta) for group in groups.values()]


def misses(leaves: Sequence[Leaf], problem: Problem) -> Floats:
    """The share of each leaf's targets that lie more than ε/2 from its estimate, beyond rounding."""
    low, high, estimate = np.array([(leaf.low, leaf.high, leaf.estimate) for leaf in leaves]).T
    radius = float(problem.epsilon) / 2
    below, above = estimate - radius - low, high - estimate - radius
    missed = np.where(below > SLACK, below, 0.0) + np.where(above > SLACK, above, 0.0)
    shares: Floats = np.minimum(missed, high - low) / (high - low)
    return shares


def successes(leaves: Sequence[Leaf], guess: Callable[[Floats, Problem], Guess], problem: Problem) -> Floats:
    """The mean success of `guess` over each leaf's targets."""
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, leaf in enumerate(leaves):
        by_length[leaf.queries].append(index)
    low, high = np.array([(leaf.low, leaf.high) for leaf in leaves]).T
    result = np.empty(len(leaves))
    for length, indices in by_length.items():
        size = max(1, _BATCH // (length + 1))
        for first in range(0, len(indices), size):
            batch = indices[first : first + size]
            distinct: dict[bytes, int] = {}
            rows = np.array([distinct.setdefault(leaves[i].transcript, len(distinct)) for i in batch])
            transcripts = np.frombuffer(b"".join(distinct)).reshape(len(distinct), length)
            result[batch] = guess(transcripts, problem).rows(rows).success(low[batch], high[batch])
    return result

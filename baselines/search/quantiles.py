"""Replicated Bisection on quantiles, which is private under any prior that allows privacy at all.

It cuts [0, 1) into L parts of equal mass. Each round then cuts one piece in every part, all at the same share
of their mass, and goes on with the target's side of each. Here L = 3, and the prior is densest on the left:

    boundaries   [───────|───────────|───────────────────────)
    round 1          |         |               |
    round 2            |          |                  |

The pieces that a transcript leaves have equal mass, and lie 1/L apart in quantile. No window holds more than
1/L of the prior, so none holds the same quantile offset of two parts, and the leak is at most 1/L.

That argument holds whichever share a round takes, so long as the transcript decides it. Bisection takes a
half, which is slow in a thin tail. The planner's variant takes the share that halves the widest piece.
"""

from collections.abc import Iterator

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, TooLarge, pack
from privgym.search.oracles import Ask
from privgym.search.priors import BinnedPrior, Prior
from privgym.search.problem import Problem
from privgym.search.public_strategy import STATE_COST
from privgym.search.strategy import Strategy

MOST_PIECES = 2**23
"""The most pieces in all the states of a strategy's tree."""
_LEAST_MASS = 16 * SLACK  # Floats cannot halve less than this.


class QuantileReplication(Strategy):
    """The strategy, with its whole tree worked out, one round at a time. It stops once no piece is above ε.

    Args:
        problem: one on [0, 1).
        halves_widest: whether each round halves the widest piece, and not the mass.

    Raises:
        PrivgymError: if the tree is too large.
    """

    NAME = "replicated-quantiles"
    planned_queries: int

    def __init__(self, problem: Problem, halves_widest: bool = False) -> None:
        super().__init__(self.NAME, problem)
        level = problem.level
        prior = problem.prior or BinnedPrior(np.ones(1))
        boundaries = prior.quantile(np.arange(1, level) / level)
        self._boundaries: list[float] = boundaries.tolist()
        # For each round, arrays with a row for each state and a column for each part.
        self._pieces: list[tuple[Floats, Floats]] = []
        self._points: list[Floats] = []  # The queries, or in a state that stops, the estimates.
        self._left: list[list[int]] = []  # The row of its left sides in the next round, or −1 if it stops.

        low = np.array([[0, *boundaries]], float)
        high = np.array([[*boundaries, 1]], float)
        size = 0
        while len(low):
            if (size := size + low.size) > MOST_PIECES:
                raise PrivgymError(f"{self.name} has too many states on {problem}: raise epsilon")
            first, last = prior.trim(low, high)
            goes_on = (last - first).max(axis=1) > float(problem.epsilon) + SLACK / 2
            points = (first + last) / 2
            points[goes_on] = cuts = _cuts(prior, first[goes_on], last[goes_on], halves_widest)
            self._pieces.append((low, high))
            self._points.append(points)
            self._left.append(np.where(goes_on, 2 * goes_on.cumsum() - 2, -1).tolist())
            low = np.stack([low[goes_on], cuts], axis=1).reshape(-1, level)
            high = np.stack([cuts, high[goes_on]], axis=1).reshape(-1, level)
        self.planned_queries = level - 1 + level * (len(self._points) - 1)

    def play(self, ask: Ask, coins: Coins) -> float:
        part = sum(ask(boundary) for boundary in self._boundaries)
        row = depth = 0
        while (left := self._left[depth][row]) >= 0:
            row = left + [ask(query) for query in self._points[depth][row].tolist()][part]
            depth += 1
        return float(self._points[depth][row, part])

    def leaves(self, effort: int) -> list[Leaf]:
        if STATE_COST * sum(map(len, self._left)) > effort:
            raise TooLarge
        return list(self._leaves_below(0, 0, pack(self._boundaries)))

    def _leaves_below(self, depth: int, row: int, transcript: bytes) -> Iterator[Leaf]:
        points = self._points[depth][row]
        if (left := self._left[depth][row]) >= 0:
            for side in (left, left + 1):
                yield from self._leaves_below(depth + 1, side, transcript + points.tobytes())
            return
        lows, highs = (ends[row].tolist() for ends in self._pieces[depth])
        for low, high, estimate in zip(lows, highs, points.tolist(), strict=True):
            if low < high:
                yield Leaf(transcript, low, high, 1.0, estimate)


def _cuts(prior: Prior, low: Floats, high: Floats, halves_widest: bool) -> Floats:
    """One round's queries in each state, whose pieces have no empty stretch at either end.

    Halving the mass would never get across an empty stretch, or to the end of a tail whose mass floats lose.
    So in those cases too, the widest piece is halved.
    """
    widest = np.arange(len(low)), (high - low).argmax(axis=1)
    middles = (low[widest] + high[widest]) / 2
    below, above = prior.below(np.array([low, high]))
    masses = above - below
    reach = (high[widest] - low[widest]) / 16
    is_hollow = prior.mass(middles - reach, middles + reach) < _LEAST_MASS
    by_width = halves_widest | is_hollow | (prior.room(middles - SLACK, middles) == 0)
    shares = np.where(by_width, prior.share(0, middles, low[widest], high[widest]), 0.5)
    cuts: Floats = np.clip(prior.quantile(below + shares[:, None] * masses), low, high)
    cuts = np.where(masses < _LEAST_MASS, (low + high) / 2, cuts)
    cuts[widest] = np.where(by_width, middles, cuts[widest])
    return cuts

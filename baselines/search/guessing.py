"""The strategy of Xu, Xu and Yang (2021) for privacy in the worst case, which `auditing.cover` defines.

A guess at s is the two queries s and s + ε. It hits if the target is between them. The strategy makes L
guesses that are at least δ apart, and that narrow the search as well: the first ones halve what is left, and
the rest cut it into equal cells. It then bisects the target's cell. Here L = 5, and the numbers give the
order:

    1           3     4     5     2
    ||──────────||────||────||────||──────────────────────────)
                         └ bisected

After a hit the learner is done, and coins choose the halves and the cell. So any transcript may have come
from a hit at any of its guesses, and its cover is at least L. A hit is rare, so the leak is near 1.

This departs from Algorithms 2 and 3 of their supplement in two ways. There, the step that hits still follows
its response, which is always "above". A turn to the left then rules that guess out, and the cover can be as
low as 1. Here a coin decides that step too. And after a hit, the estimate is the middle of that guess.
"""

from fractions import Fraction

from privgym.auditing.walk import run_cost
from privgym.core.numbers import ceil_log2
from privgym.search.coins import Coins
from privgym.search.leaves import TooLarge
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece


class GuessingBisection(Strategy):
    """L guesses, and then a bisection. For 2ε ≤ δ, its queries are within `bounds.xxy_cover_upper`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("guessing-bisection", problem)
        level = problem.level
        # L halvings leave the guesses δ apart if δ ≤ 2⁻ᴸ. Otherwise it makes as many as it can.
        depth = (1 // problem.delta).bit_length() - 1
        self._guesses_zero = depth < level
        if self._guesses_zero:
            self._halvings = max(k for k in range(depth + 1) if problem.delta * (level - k) * 2**k <= 1)
        else:
            self._halvings = level
        self._cells = max(1, level - self._halvings)
        self._rounds = ceil_log2(Fraction(1, self._cells << self._halvings) / problem.epsilon)
        self._units = problem.epsilon.denominator * self._cells << self._halvings + self._rounds
        self._guess_width = int(problem.epsilon * self._units)
        self.planned_queries = 2 * level - self._guesses_zero + self._rounds  # A query at 0 is needless.

    def play(self, ask: Ask, coins: Coins) -> float:
        units = self._units
        hit: int | None = None

        def guess(point: int) -> bool:
            """Whether the target is at least this point."""
            nonlocal hit
            above = point == 0 or ask(point / units)
            beyond = ask((point + self._guess_width) / units)
            if above and not beyond:
                hit = point
            return above

        if self._guesses_zero:
            guess(0)
        low, width = 0, units
        for _ in range(self._halvings):
            width //= 2
            above = guess(low + width)
            low += width * (above if hit is None else coins.flip())
        width //= self._cells
        cell = sum(guess(low + index * width) for index in range(1, self._cells))
        low += width * (cell if hit is None else coins.randrange(self._cells))
        for _ in range(self._rounds):
            width //= 2
            above = ask((low + width) / units)
            low += width * (above if hit is None else coins.flip())
        return (2 * low + width if hit is None else 2 * hit + self._guess_width) / (2 * units)

    def leaves(self, effort: int) -> None:
        """Leave them to the walk, unless the runs that follow a hit are too many for it."""
        hits = (self._cells << self._flips(index) + 1 for index in range(self.problem.level))
        if sum(hits) * run_cost(self, self.planned_queries or 0, self._rounds) > effort:
            raise TooLarge

    def _flips(self, index: int) -> int:
        """The coin flips after a hit at the guess with this index, but for the last, which never shows."""
        halvings_before = min(max(index - self._guesses_zero, 0), self._halvings)
        return self._halvings - halvings_before + self._rounds - 1

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """The target is beside the last query, or else a guess hit, and the coins did the rest."""
        if not self._rounds:
            return None
        ends = (0.0,) * self._guesses_zero + queries[: -self._rounds]
        pieces = [
            Piece(ends[2 * index], ends[2 * index + 1], 1 / (self._cells << self._flips(index)))
            for index in range(self.problem.level)
        ]
        last = queries[-1]
        side = 1 / (self._cells << self._halvings + self._rounds)
        low = max([last - side, *(piece.high for piece in pieces if piece.low < last)])
        return [*pieces, Piece(low, last + side, 1.0)]

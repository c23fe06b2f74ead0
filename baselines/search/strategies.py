"""The published strategies: bisection, and the ways to hide it.

Bisection gives the target away, since its queries close in on it. Replication hides it. Cut [0, 1) into L
equal parts, bisect the target's part, and ask each of those queries at the same offset in every other part
too. Here L = 4, each | is a query, and X is the target:

                0              1/4             1/2             3/4              1
                +---------------+---------------+---------------+---------------+
    boundaries                  |               |               |
    round 1             |               |               |               |
    round 2                 |               |               |               |
    round 3               |               |               |               |
                +---------------+---------------+---------------+---------------+
    candidates             ?               ?               X               ?
    a window                            [--δ--)

The responses at the boundaries tell the learner which part is the real one. The adversary sees no response.
The queries show it the target's offset within a part, but a target at any ? would have led to the very same
queries, in the same order. So the L candidates are equally likely. They are 1/L ≥ δ apart, so a window of
width δ holds only one of them, and the leak is at most 1/L.

Each round costs L queries. Two-phase saves some by starting "in the open", with plain bisections whose
responses the adversary can infer, for as long as what is left still holds L parts of width δ.

Every query is computed from integers, so the low bits of its float give nothing away.
"""

from collections.abc import Callable

from privgym.auditing.walk import run_cost
from privgym.baselines.search.combs import Comb, Teeth, halvings
from privgym.core.numbers import ceil_log2
from privgym.search.coins import Coins
from privgym.search.leaves import TooLarge
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece


def _bisect(above: Callable[[int], bool], low: int, width: int, rounds: int) -> int:
    """Halve [low, low + width) `rounds` times, and return the left end of what remains."""
    for _ in range(rounds):
        width //= 2
        if above(low + width):
            low += width
    return low


class Bisection(Comb):
    """Halve the interval that holds the target. It takes the fewest queries, and has no privacy."""

    def __init__(self, problem: Problem) -> None:
        rounds = problem.bisections
        super().__init__("bisection", problem, 1 << rounds, halvings(1 << rounds, rounds), rounds)


class _Replicated(Comb):
    """Bisect in the open, split what is left into L parts, and run the same bisection in all of them."""

    def __init__(self, name: str, problem: Problem, open_rounds: int) -> None:
        level = problem.level
        replicated_rounds = problem.rounds - open_rounds
        units = level << problem.rounds
        part = 1 << replicated_rounds
        boundaries = range(part, level * part, part)
        plan = halvings(units, open_rounds, then=Teeth(boundaries, halvings(part, replicated_rounds)))
        queries = open_rounds + len(boundaries) + level * replicated_rounds
        super().__init__(name, problem, units, plan, queries)


class ReplicatedBisection(_Replicated):
    """Xu (2018), §4: L − 1 boundaries, then each round asks the same offset in all L parts."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("replicated-bisection", problem, open_rounds=0)


class TwoPhase(_Replicated):
    """Xu, Xu and Yang (2021): K open bisections, then Replicated Bisection inside what is left."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("two-phase", problem, problem.open_rounds)


class OpportunisticBisection(Strategy):
    """Tsitsiklis, Xu and Xu (2018): try [i/L, i/L + ε) for each i, then bisect the gap with the target.

    If one of those intervals holds the target, it bisects a random gap with coin flips for responses. That is
    private in their worst-case sense, but such a hit is rare, so its leak is near 1.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__("opportunistic", problem)
        gap = 1 / (problem.level * problem.epsilon) - 1
        self._rounds = ceil_log2(gap) if gap > 1 else 0
        self.planned_queries = 2 * problem.level + self._rounds

    def play(self, ask: Ask, coins: Coins) -> float:
        level = self.problem.level
        numerator, denominator = self.problem.epsilon.as_integer_ratio()
        # In whole units, each of the L parts is a cell of width ε followed by a gap.
        part = denominator << self._rounds
        cell = numerator * level << self._rounds
        gap = part - cell
        units = level * part
        index = sum(ask(i * part / units) for i in range(level)) - 1
        is_in_gap = [ask((i * part + cell) / units) for i in range(level)][index]
        if is_in_gap:
            low = _bisect(lambda point: ask(point / units), index * part + cell, gap, self._rounds)
            return (2 * low + (gap >> self._rounds)) / (2 * units)

        def pretend(point: int) -> bool:
            ask(point / units)
            return coins.flip()

        _bisect(pretend, coins.randrange(level) * part + cell, gap, self._rounds)
        return (2 * index * part + cell) / (2 * units)

    def leaves(self, effort: int) -> None:
        """Leave them to the walk, unless the runs that follow a hit are too many for it."""
        hits = self.problem.level**2 << self._rounds
        if hits * run_cost(self, self.planned_queries or 0, self._rounds) > effort:
            raise TooLarge

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """The target is beside the last query, or else in one of the L cells, and the coins did the rest."""
        if not self._rounds:
            return None
        level = self.problem.level
        edges = sorted([*queries, 1.0])
        last = edges.index(queries[-1])
        chance_of_coins = 1 / (level << (self._rounds - 1))
        cells = (Piece(queries[i], queries[level + i], chance_of_coins) for i in range(level))
        return [Piece(edges[last - 1], edges[last + 1], 1.0), *cells]


class Dense(Comb):
    """Ask every multiple of ε. The transcript never changes, so the leak is δ."""

    def __init__(self, problem: Problem) -> None:
        cell, units = problem.epsilon.as_integer_ratio()
        plan = Teeth(range(cell, units, cell), then=None)
        super().__init__("dense", problem, units, plan, queries=(units - 1) // cell)

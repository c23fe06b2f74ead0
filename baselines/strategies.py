"""The scripted strategies. Each computes its queries from integers, so low bits give nothing away."""

import math
from collections.abc import Callable

from privgym.core.coins import Coins
from privgym.core.numbers import ceil_log2
from privgym.core.problem import Problem
from privgym.core.strategy import Ask, Strategy


def _bisect(above: Callable[[int], bool], low: int, width: int, rounds: int) -> int:
    """Halve [low, low + width) `rounds` times, and return the left end of what remains."""
    for _ in range(rounds):
        width //= 2
        if above(low + width):
            low += width
    return low


class Bisection(Strategy):
    """Halve the bracket: the fewest queries, and no privacy."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("bisection", problem)
        self.planned_queries = problem.bisections

    def play(self, ask: Ask, coins: Coins) -> float:
        rounds = self.problem.bisections
        cells = 1 << rounds
        return (_bisect(lambda point: ask(point / cells), 0, cells, rounds) + 0.5) / cells


class _Replicated(Strategy):
    """Bisect in the open, split what is left into L parts, and run the same bisection in all of them."""

    planned_queries: int

    def __init__(self, name: str, problem: Problem, open_rounds: int) -> None:
        super().__init__(name, problem)
        self._open_rounds, self._rounds = open_rounds, problem.rounds - open_rounds
        self.planned_queries = open_rounds + problem.level - 1 + problem.level * self._rounds

    def play(self, ask: Ask, coins: Coins) -> float:
        width = 1 << self._rounds
        cells = self.problem.level * width << self._open_rounds
        low = _bisect(lambda point: ask(point / cells), 0, cells, self._open_rounds)
        starts = range(low, low + self.problem.level * width, width)
        part = sum(ask(start / cells) for start in starts[1:])

        def ask_everywhere(offset: int) -> bool:
            return [ask((start + offset) / cells) for start in starts][part]

        return (starts[part] + _bisect(ask_everywhere, 0, width, self._rounds) + 0.5) / cells


class ReplicatedBisection(_Replicated):
    """Xu (2018), §4: L − 1 boundaries, then each round asks the same offset in all L parts."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("replicated-bisection", problem, open_rounds=0)


class TwoPhase(_Replicated):
    """Xu, Xu and Yang (2021): K open bisections, then Replicated Bisection inside what is left."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("two-phase", problem, problem.open_rounds)


class OpportunisticBisection(Strategy):
    """Tsitsiklis, Xu and Xu (2018): guess [i/L, i/L + ε) for each i, then bisect the gap with the target.

    After a direct hit it bisects a random gap with coin flips. That is private in their worst-case sense,
    but a hit is rare, so its leak is near 1.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__("opportunistic", problem)
        gap = 1 / (problem.level * problem.epsilon) - 1
        self._rounds = ceil_log2(gap) if gap > 1 else 0
        self.planned_queries = 2 * problem.level + self._rounds

    def play(self, ask: Ask, coins: Coins) -> float:
        level, (top, bottom) = self.problem.level, self.problem.epsilon.as_integer_ratio()
        part, guess = bottom << self._rounds, top * level << self._rounds
        units, gap = level * part, part - guess
        index = sum(ask(i * part / units) for i in range(level)) - 1
        beyond_guess = [ask((i * part + guess) / units) for i in range(level)][index]
        if beyond_guess:
            low = _bisect(lambda point: ask(point / units), index * part + guess, gap, self._rounds)
            return (2 * low + (gap >> self._rounds)) / (2 * units)

        def pretend(point: int) -> bool:
            ask(point / units)
            return coins.flip()

        _bisect(pretend, coins.randrange(level) * part + guess, gap, self._rounds)
        return (2 * index * part + guess) / (2 * units)


class Dense(Strategy):
    """Ask every multiple of ε. The transcript never changes, so the leak is δ."""

    planned_queries: int

    def __init__(self, problem: Problem) -> None:
        super().__init__("dense", problem)
        self.planned_queries = math.ceil(1 / problem.epsilon) - 1

    def play(self, ask: Ask, coins: Coins) -> float:
        top, bottom = self.problem.epsilon.as_integer_ratio()
        cell = sum(ask(index * top / bottom) for index in range(1, self.planned_queries + 1))
        return (cell * top + min((cell + 1) * top, bottom)) / (2 * bottom)


STRATEGIES: dict[str, Callable[[Problem], Strategy]] = {
    "bisection": Bisection,
    "replicated-bisection": ReplicatedBisection,
    "two-phase": TwoPhase,
    "opportunistic": OpportunisticBisection,
    "dense": Dense,
}

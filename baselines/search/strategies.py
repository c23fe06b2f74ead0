"""The published strategies. Each computes its queries from integers, so low bits give nothing away."""

from collections.abc import Callable

from privgym.baselines.search.combs import Comb, Teeth, halvings
from privgym.core.numbers import ceil_log2
from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy


def _bisect(above: Callable[[int], bool], low: int, width: int, rounds: int) -> int:
    """Halve [low, low + width) `rounds` times, and return the left end of what remains."""
    for _ in range(rounds):
        width //= 2
        if above(low + width):
            low += width
    return low


class Bisection(Comb):
    """Halve the bracket: the fewest queries, and no privacy."""

    def __init__(self, problem: Problem) -> None:
        rounds = problem.bisections
        super().__init__("bisection", problem, 1 << rounds, halvings(1 << rounds, rounds), rounds)


class _Replicated(Comb):
    """Bisect in the open, split what is left into L parts, and run the same bisection in all of them."""

    def __init__(self, name: str, problem: Problem, open_rounds: int) -> None:
        level, rounds = problem.level, problem.rounds - open_rounds
        part, units = 1 << rounds, level << problem.rounds
        plan = halvings(units, open_rounds, Teeth(range(part, level * part, part), halvings(part, rounds)))
        super().__init__(name, problem, units, plan, open_rounds + level - 1 + level * rounds)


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


class Dense(Comb):
    """Ask every multiple of ε. The transcript never changes, so the leak is δ."""

    def __init__(self, problem: Problem) -> None:
        top, bottom = problem.epsilon.as_integer_ratio()
        super().__init__("dense", problem, bottom, Teeth(range(top, bottom, top), None), (bottom - 1) // top)

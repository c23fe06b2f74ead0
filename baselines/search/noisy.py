"""The scripted strategies for noisy responses."""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import islice
from typing import Any, cast

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.streams import stream
from privgym.search.grid_posterior import Counts, after_responses, count_against, odds_table
from privgym.search.leaves import Leaf
from privgym.search.noise import NoisyStrategy, Probe, majority_error
from privgym.search.problem import MOST_QUERIES, Problem
from privgym.search.strategy import Strategy

_MOST_VOTES = 201
_TRIALS = 2000
_CELL_COST = 2000  # The work of a cell's leaves, in queries of a plain function.


def _too_noisy(problem: Problem) -> PrivgymError:
    return PrivgymError(
        f"noise = {float(problem.noise):g} is too much: the scripted strategies take at most {_MOST_VOTES} "
        f"votes or {MOST_QUERIES} rounds"
    )


class Votes(NoisyStrategy):
    """A deterministic strategy that asks each query several times, and takes the majority.

    It acts on a majority only where its bracket leaves the response open. The votes are the fewest that reach
    the problem's accuracy.
    """

    first_memory = ()

    def __init__(self, plain: Strategy, problem: Problem) -> None:
        self._plain, self._scripts = plain, dict[Hashable, Any]()
        runs = (plain.run(lambda query, at=at: query <= (at + 0.5) / 256) for at in range(256))
        decisions = np.array([_decisions(run.queries, run.responses) for run in runs])
        for self._votes in range(1, _MOST_VOTES + 1, 2):
            if (
                np.mean((1 - majority_error(float(problem.noise), self._votes)) ** decisions)
                >= problem.accuracy
            ):
                break
        else:
            raise _too_noisy(problem)
        super().__init__(plain.name, problem, f"majority of {self._votes}")
        self.planned_queries = (plain.planned_queries or 0) * self._votes

    def _script(self, memory: Hashable) -> tuple[Probe | None, float]:
        """Play the plain strategy with what was heard, up to the next response that is open."""
        if memory not in self._scripts:
            if len(self._scripts) > 100_000:
                self._scripts.clear()
            heard, low, high = cast(tuple[bool, ...], memory), 0.0, 1.0
            blocks: list[list[float]] = [[]]

            def answer(query: float) -> bool:
                nonlocal low, high
                blocks[-1] += [query] * self._votes
                if low < query < high:
                    above = len(blocks) <= len(heard) and heard[len(blocks) - 1]
                    low, high = (query, high) if above else (low, query)
                    blocks.append([])
                return query <= low

            estimate = self._plain.run(answer).estimate
            block = tuple(blocks[len(heard)]) if len(heard) < len(blocks) else ()
            votes = self._votes if len(heard) + 1 < len(blocks) else 0
            self._scripts[memory] = Probe(block, len(block), votes) if block else None, estimate
        script: tuple[Probe | None, float] = self._scripts[memory]
        return script

    def probe(self, memory: Hashable) -> Probe | None:
        return self._script(memory)[0]

    def hear(self, memory: Hashable, above: bool) -> Hashable:
        return (*cast(tuple[bool, ...], memory), above)

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        return self._script(memory)[1]

    def leaves(self, effort: int) -> list[Leaf] | None:
        return self._all_leaves() if _CELL_COST / self.problem.epsilon <= effort else None


def _decisions(queries: Sequence[float], responses: Sequence[bool]) -> int:
    low, high, made = 0.0, 1.0, 0
    for query, above in zip(queries, responses, strict=True):
        if low < query < high:
            low, high, made = query if above else low, high if above else query, made + 1
    return made


def _weights(misses: Counts, noise: Fraction) -> Floats:
    """The posterior over cells, given how many more responses speak against each than against the best."""
    weights: Floats = odds_table(noise)[misses]
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _median(weights: Floats) -> Any:
    """The inner point of the grid that splits the posterior most evenly."""
    return abs(weights.cumsum(axis=-1)[..., :-1] - 0.5).argmin(axis=-1) + 1


@cache
def _accuracies(cells: int, noise: Fraction, aim: float) -> list[float]:
    """The accuracy of probabilistic bisection after each number of rounds, up to `aim`, by simulation."""
    random, misses = stream("rounds", 0), np.zeros((_TRIALS, cells), np.int16)
    targets, found = random.integers(cells, size=_TRIALS), [1 / cells]
    weights = _weights(misses, noise)
    while found[-1] < aim and len(found) <= MOST_QUERIES:
        points = _median(weights)
        above = (targets >= points) != (random.random(_TRIALS) < float(noise))
        count_against(misses, points, above, np.ones(_TRIALS, np.bool_))
        found.append(float((weights := _weights(misses, noise)).max(axis=1).mean()))
    return found


class ProbabilisticBisection(NoisyStrategy):
    """Horstein (1963): ask the median of the posterior, here on a grid. It has no privacy.

    Its rounds are the fewest that err half as often as the problem allows, so that samples can confirm it.
    """

    planned_queries: int

    def __init__(
        self, problem: Problem, name: str = "probabilistic-bisection", copies: int = 1, parts: int = 1
    ) -> None:
        """Each query is asked in `copies` equal parts. With `parts`, votes first pick the part to search."""
        self.problem, self._copies, self._parts = problem, copies, parts
        self._grid = copies * math.ceil(1 / (copies * problem.epsilon))
        aim, options = (1 + float(problem.accuracy)) / 2, []
        curve = _accuracies(self._grid // parts, problem.noise, aim if parts == 1 else 1 - (1 - aim) / 4)
        for votes in range(1, _MOST_VOTES + 1, 2):
            decisions = np.minimum(np.arange(parts) + 1, parts - 1)
            right = np.mean((1 - majority_error(self._noise, votes)) ** decisions)
            enough = (rounds for rounds, accuracy in enumerate(curve) if right * accuracy >= aim)
            options += [
                ((parts - 1) * votes + copies * rounds, votes, rounds) for rounds in islice(enough, 1)
            ]
        if not options:
            raise _too_noisy(problem)
        self.planned_queries, self._votes, self._rounds = min(options)
        super().__init__(
            name,
            problem,
            f"majority of {self._votes} on the part, then " * (parts > 1) + f"{self._rounds} rounds",
        )
        if parts > 1:  # It is told the responses heard, and whether the part is right: see docs/theory.md.
            wrong = majority_error(self._noise, self._votes)
            self.leak_upper_bound = (1 - wrong) / parts + problem.window * (
                1 - (1 - wrong) ** (parts - 1) + wrong
            )
        self.first_memory = (0, 0, np.zeros(self._grid // parts, np.int16).tobytes())

    def _read(self, memory: Hashable) -> tuple[int, int, Any]:
        """The probes made, the boundaries that the target is above, and the responses against each cell."""
        step, part, misses = cast(tuple[int, int, bytes], memory)
        return step, part, np.frombuffer(misses, np.int16)

    def probe(self, memory: Hashable) -> Probe | None:
        step, part, misses = self._read(memory)
        if step < self._parts - 1:
            return Probe(((step + 1) / self._parts,) * self._votes, self._votes, self._votes * (part == step))
        if step == self._parts - 1 + self._rounds:
            return None
        width = self._grid // self._copies
        copy, offset = divmod(part * width + self._median(misses), width)
        return Probe(
            tuple((start + offset) / self._grid for start in range(0, self._grid, width)), copy + 1, 1
        )

    def hear(self, memory: Hashable, above: bool) -> Hashable:
        step, part, misses = self._read(memory)
        if step < self._parts - 1:
            return step + 1, part + above, misses.tobytes()
        return step + 1, part, after_responses(misses, [(self._median(misses), above)]).tobytes()

    def _median(self, misses: Counts) -> int:
        return _median_of(misses.tobytes(), self.problem.noise)

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        _, part, misses = self._read(memory)
        return float((part * len(misses) + misses.argmin() + 0.5) / self._grid)


@lru_cache(2**14)
def _median_of(misses: bytes, noise: Fraction) -> int:
    return int(_median(_weights(np.frombuffer(misses, np.int16), noise)))


def replicated_probabilistic_bisection(problem: Problem) -> Strategy:
    """As Xu (2018) conjectures it in §6: each median is asked at the same offset in all L parts."""
    return ProbabilisticBisection(problem, "replicated-probabilistic-bisection", problem.level)


def two_stage_probabilistic_bisection(problem: Problem) -> Strategy:
    """Ours: votes on the L − 1 boundaries pick a part, and the replicated search runs inside that part."""
    return ProbabilisticBisection(problem, "two-stage-probabilistic-bisection", problem.level, problem.level)

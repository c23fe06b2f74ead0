"""The scripted strategies for noisy responses: majority votes, and probabilistic bisection.

`Votes` repeats each query of a noiseless strategy, and follows the majority. `ProbabilisticBisection` keeps a
posterior over the cells of a grid and asks its median, so that later responses can outweigh a wrong one. Its
replicated forms also ask each median at the same offset in the other parts, as strategies.py draws it.

Both are written as a `NoisyStrategy`: a memory, the next queries for that memory (a probe), and the memory
after the probe's majority. The audit then sums only over the responses that are acted on.
"""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.streams import stream
from privgym.search.grid_posterior import Counts, count_against, odds_table
from privgym.search.leaves import Leaf
from privgym.search.noise import NoisyStrategy, Probe, majority_error
from privgym.search.problem import MOST_QUERIES, Problem
from privgym.search.strategy import Run, Strategy

_MOST_VOTES = 201
_TRIALS = 2000  # The simulated searches that decide the rounds of probabilistic bisection.
_CELL_COST = 2000  # The audit's work to list the leaves of one cell, in queries of a plain function.
_MOST_REMEMBERED = 100_000
_BOTH_RESPONSES = np.array([False, True])
_BOTH_HEARD = np.ones(2, np.bool_)


def _too_noisy(problem: Problem) -> PrivgymError:
    return PrivgymError(
        f"noise = {float(problem.noise):g} is too much: the scripted strategies take at most {_MOST_VOTES} "
        f"votes or {MOST_QUERIES} rounds"
    )


def _chance_all_right(problem: Problem, votes: int, majorities: NDArray[np.int64]) -> float:
    """The chance that no majority is wrong, on average over targets that each need so many `majorities`."""
    return float(np.mean((1 - majority_error(float(problem.noise), votes)) ** majorities))


class Votes(NoisyStrategy):
    """A noiseless strategy that asks each query several times, and takes the majority.

    It acts on a majority only if the query is inside its bracket, since it knows any other response already.
    Its memory is those majorities. The votes are the fewest that reach the problem's accuracy.

    Args:
        plain: a deterministic strategy for the problem without noise.
        problem: the problem with noise.

    Raises:
        PrivgymError: if 201 votes are too few.
    """

    first_memory = ()

    def __init__(self, plain: Strategy, problem: Problem) -> None:
        self._plain = plain
        self._replays: dict[Hashable, tuple[Probe | None, float]] = {}
        targets = [(cell + 0.5) / 256 for cell in range(256)]
        runs = (plain.run(lambda query, target=target: query <= target) for target in targets)
        majorities = np.array([_informative_queries(run) for run in runs])
        for votes in range(1, _MOST_VOTES + 1, 2):
            if _chance_all_right(problem, votes, majorities) >= problem.accuracy:
                break
        else:
            raise _too_noisy(problem)
        super().__init__(plain.name, problem, f"majority of {votes}")
        self._votes = votes
        self.planned_queries = (plain.planned_queries or 0) * votes

    def _replay(self, memory: Hashable) -> tuple[Probe | None, float]:
        """Run the plain strategy on the majorities so far, and return its next probe and its estimate.

        The run is cut into blocks, each of which ends with a query inside the bracket. The next probe is the
        first block whose majority is not known yet. The estimate counts only once there is no probe.
        """
        if memory not in self._replays:
            if len(self._replays) > _MOST_REMEMBERED:
                self._replays.clear()
            heard = cast(tuple[bool, ...], memory)
            low, high = 0.0, 1.0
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
            votes = self._votes if len(heard) + 1 < len(blocks) else 0  # The last block decides nothing.
            probe = Probe(block, len(block), votes) if block else None
            self._replays[memory] = probe, estimate
        return self._replays[memory]

    def probe(self, memory: Hashable) -> Probe | None:
        probe, _ = self._replay(memory)
        return probe

    def next_memory(self, memory: Hashable, above: bool) -> Hashable:
        return (*cast(tuple[bool, ...], memory), above)

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        _, estimate = self._replay(memory)
        return estimate

    def leaves(self, effort: int) -> list[Leaf] | None:
        return self._all_leaves() if _CELL_COST / self.problem.epsilon <= effort else None


def _informative_queries(run: Run) -> int:
    """The number of a run's queries that fell inside its bracket, so that their responses were news."""
    low, high = 0.0, 1.0
    count = 0
    for query, above in zip(run.queries, run.responses, strict=True):
        if low < query < high:
            low, high = (query, high) if above else (low, query)
            count += 1
    return count


def _posterior(misses: Counts, noise: Fraction) -> Floats:
    """The posterior over cells, given how many more responses speak against each than against the best."""
    weights: Floats = odds_table(noise)[misses]
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _median(weights: Floats) -> Any:
    """The inner point of the grid that splits the posterior most evenly."""
    return abs(weights.cumsum(axis=-1)[..., :-1] - 0.5).argmin(axis=-1) + 1


@lru_cache(2**16)
def _round(misses: bytes, noise: tuple[int, int]) -> tuple[int, tuple[bytes, bytes]]:
    """The median of a posterior, and the posteriors after the responses "below" and "above" there.

    `noise` is a ratio of whole numbers, which is much quicker to hash than a Fraction.
    """
    counts = np.frombuffer(misses, np.int16)
    median = int(_median(_posterior(counts, Fraction(*noise))))
    after = np.array([counts, counts])
    count_against(after, np.array([median, median]), _BOTH_RESPONSES, _BOTH_HEARD)
    return median, (after[0].tobytes(), after[1].tobytes())


@lru_cache(2**12)
def _replicated_probe(point: int, cells: int, replicas: int) -> Probe:
    """A point of the grid, and the same offset in the other parts."""
    width = cells // replicas
    real_replica, offset = divmod(point, width)
    queries = tuple((start + offset) / cells for start in range(0, cells, width))
    return Probe(queries, end=real_replica + 1, votes=1)


@cache
def _accuracies(cells: int, noise: Fraction, aim: float) -> list[float]:
    """The accuracy of probabilistic bisection after each number of rounds, up to `aim`, by simulation."""
    random = stream("rounds", 0)
    targets = random.integers(cells, size=_TRIALS)
    misses = np.zeros((_TRIALS, cells), np.int16)
    weights = _posterior(misses, noise)
    accuracies = [1 / cells]
    while accuracies[-1] < aim and len(accuracies) <= MOST_QUERIES:
        points = _median(weights)
        above = (targets >= points) != (random.random(_TRIALS) < float(noise))
        count_against(misses, points, above, np.ones(_TRIALS, np.bool_))
        weights = _posterior(misses, noise)
        accuracies.append(float(weights.max(axis=1).mean()))
    return accuracies


_Memory = tuple[int, int, bytes]
"""The probes made, the boundaries that the target is above, and the responses against each searched cell."""


class ProbabilisticBisection(NoisyStrategy):
    """Horstein (1963): ask the median of the posterior, here on a grid. By default it has no privacy.

    It takes the fewest queries that err half as often as the problem allows, so that a sampled audit can
    confirm its accuracy.

    Args:
        problem: a problem with noise.
        name: its name in results.
        replicas: each median is asked at the same offset in so many equal parts of [0, 1).
        parts: 1, or `replicas` if votes on the boundaries first pick the part in which to search.

    Raises:
        PrivgymError: if 201 votes and 1,024 rounds are too few.
    """

    planned_queries: int

    def __init__(
        self, problem: Problem, name: str = "probabilistic-bisection", replicas: int = 1, parts: int = 1
    ) -> None:
        self._replicas = replicas
        self._parts = parts
        self._noise_ratio = problem.noise.as_integer_ratio()
        self._cells = replicas * math.ceil(1 / (replicas * problem.epsilon))
        self.planned_queries, self._votes, self._rounds = self._cheapest(problem)
        voting = f"majority of {self._votes} on the part, then " if parts > 1 else ""
        super().__init__(name, problem, f"{voting}{self._rounds} rounds")
        if parts > 1:  # docs/harder-theory.md proves this bound.
            wrong = majority_error(self._noise, self._votes)
            wrong_part = 1 - (1 - wrong) ** (parts - 1) + wrong
            self.leak_upper_bound = (1 - wrong) / parts + problem.window * wrong_part
        self.first_memory = (0, 0, np.zeros(self._cells // parts, np.int16).tobytes())

    def _cheapest(self, problem: Problem) -> tuple[int, int, int]:
        """The fewest queries that are accurate enough, with their votes on each boundary and their rounds."""
        parts = self._parts
        aim = (1 + float(problem.accuracy)) / 2
        search_aim = aim if parts == 1 else 1 - (1 - aim) / 4  # Leave room for the votes to err.
        accuracies = _accuracies(self._cells // parts, problem.noise, search_aim)
        majorities = np.minimum(np.arange(parts) + 1, parts - 1)  # Those that it takes to pick each part.
        options = []
        for votes in range(1, _MOST_VOTES + 1, 2):
            right_part = _chance_all_right(problem, votes, majorities)
            for rounds, accuracy in enumerate(accuracies):
                if right_part * accuracy >= aim:
                    options.append(((parts - 1) * votes + self._replicas * rounds, votes, rounds))
                    break
        if not options:
            raise _too_noisy(problem)
        return min(options)

    def probe(self, memory: Hashable) -> Probe | None:
        step, part, misses = cast(_Memory, memory)
        if step < self._parts - 1:
            # Every boundary is asked, but none counts after the first that the target is below.
            boundary = (step + 1) / self._parts
            return Probe((boundary,) * self._votes, end=self._votes, votes=self._votes if part == step else 0)
        if step == self._parts - 1 + self._rounds:
            return None
        median, _ = _round(misses, self._noise_ratio)
        return _replicated_probe(part * self._cells // self._replicas + median, self._cells, self._replicas)

    def next_memory(self, memory: Hashable, above: bool) -> Hashable:
        step, part, misses = cast(_Memory, memory)
        if step < self._parts - 1:
            return step + 1, part + above, misses
        _, after = _round(misses, self._noise_ratio)
        return step + 1, part, after[above]

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        _, part, misses = cast(_Memory, memory)
        counts = np.frombuffer(misses, np.int16)
        return float((part * len(counts) + counts.argmin() + 0.5) / self._cells)


def replicated_probabilistic_bisection(problem: Problem) -> Strategy:
    """As Xu (2018) conjectures it in §6: each median is asked at the same offset in all L parts."""
    return ProbabilisticBisection(problem, "replicated-probabilistic-bisection", replicas=problem.level)


def two_stage_probabilistic_bisection(problem: Problem) -> Strategy:
    """Ours: votes on the L − 1 boundaries pick a part, and the replicated search runs inside that part."""
    return ProbabilisticBisection(
        problem, "two-stage-probabilistic-bisection", replicas=problem.level, parts=problem.level
    )

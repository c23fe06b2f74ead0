"""A policy for the public view of a noisy search, as a strategy."""

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from privgym.envs.audited import Policy
from privgym.envs.batch import read_choices
from privgym.envs.noisy.public_view import MOVES, Field, Move, PublicView
from privgym.search.grid_posterior import Counts, after_responses
from privgym.search.noise import NoisyStrategy, Probe
from privgym.search.problem import Problem

_MOST_REMEMBERED = 200_000

_Memory = tuple[int, bytes]
"""The queries asked, and two rows of counts: the public posterior's misses, and the silent queries."""


class NoisyAgent(NoisyStrategy):
    """A policy for the public view, as a strategy that acts on the open responses alone.

    Args:
        name: its name in results.
        problem: a problem with noise.
        queries: how many it asks.
        policy: takes one observation and its mask, and returns a move. It must be deterministic.
    """

    query_cost = 2

    def __init__(self, name: str, problem: Problem, queries: int, policy: Policy) -> None:
        super().__init__(name, problem, "greedy, public view")
        self._view = PublicView(problem, queries)
        self._policy = policy
        self._queries: dict[Hashable, tuple[int, bool]] = {}
        self.planned_queries = queries
        self.first_memory = (0, np.zeros((2, self._view.cells), np.int16).tobytes())

    def forget(self) -> None:
        self._queries.clear()

    def _unpack(self, memory: Hashable) -> tuple[int, Counts, Counts]:
        """The queries asked, and fresh copies of the misses and of the silent queries."""
        asked, counts = cast(_Memory, memory)
        misses, silent = np.frombuffer(counts, np.int16).reshape(2, -1).copy()
        return asked, misses, silent

    def _next_query(self, memory: Hashable) -> tuple[int, bool]:
        """The point to ask, and whether in the open. The policy is asked once about each memory."""
        if memory not in self._queries:
            if len(self._queries) > _MOST_REMEMBERED:
                self.forget()
            asked, misses, silent = self._unpack(memory)
            summary = self._view.summarize(misses[None], silent[None], asked)
            seen = summary.observations[0]
            move: int = Move.SILENT
            if not seen[Field.IS_SILENT]:
                action = np.asarray(self._policy(seen, summary.masks()[0]))
                move = read_choices(action, 1, len(MOVES)).item()
            self._queries[memory] = int(summary.points[0, move]), move != Move.SILENT
        return self._queries[memory]

    def probe(self, memory: Hashable) -> Probe | None:
        asked, _ = cast(_Memory, memory)
        if asked == self._view.queries:
            return None
        point, is_open = self._next_query(memory)
        return Probe((point / self._view.cells,), end=1, votes=int(is_open))

    def next_memory(self, memory: Hashable, above: bool) -> Hashable:
        asked, misses, silent = self._unpack(memory)
        point, is_open = self._next_query(memory)
        if is_open:
            misses = after_responses(misses, [(point, above)])
        else:
            silent[point] += 1
        return asked + 1, misses.tobytes() + silent.tobytes()

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        cells = self._view.cells
        responses = ((round(query * cells), above) for query, above in answered)
        misses = after_responses(np.zeros(cells, np.int16), responses)
        return float((misses.argmin() + 0.5) / cells)

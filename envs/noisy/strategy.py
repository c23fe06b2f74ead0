"""A policy for the public view of a noisy search, as a strategy."""

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from privgym.envs.audited import Policy
from privgym.envs.batch import read_choices
from privgym.envs.noisy.public_view import (
    HUSHED,
    MOVES,
    SILENT,
    PublicView,
    offered,
)
from privgym.search.grid_posterior import Counts, after_responses
from privgym.search.noise import NoisyStrategy, Probe
from privgym.search.problem import Problem


class NoisyAgent(NoisyStrategy):
    """A policy for the public view. Its memory is the step, the public posterior and the silent queries."""

    query_cost = 2

    def __init__(self, name: str, problem: Problem, queries: int, policy: Policy) -> None:
        super().__init__(name, problem, "greedy, public view")
        self._view, self._policy, self.planned_queries = PublicView(problem, queries), policy, queries
        self.first_memory = (0, np.zeros((2, self._view.cells), np.int16).tobytes())
        self._moves: dict[Hashable, tuple[int, bool]] = {}

    def forget(self) -> None:
        self._moves.clear()

    def _read(self, memory: Hashable) -> tuple[int, Counts]:
        step, counts = cast(tuple[int, bytes], memory)
        return step, np.frombuffer(counts, np.int16).reshape(2, 1, -1).copy()

    def _move(self, memory: Hashable) -> tuple[int, bool]:
        """The point to ask, and whether in the open."""
        if memory not in self._moves:
            if len(self._moves) > 200_000:
                self.forget()
            step, (misses, silent) = self._read(memory)
            sight = self._view.look(misses, silent, step)
            seen, move = sight.observations[0], SILENT
            if not seen[HUSHED]:
                move = read_choices(np.asarray(self._policy(seen, offered(sight)[0])), 1, len(MOVES))[0]
            self._moves[memory] = int(sight.points[0, move]), bool(move != SILENT)
        return self._moves[memory]

    def probe(self, memory: Hashable) -> Probe | None:
        if cast(tuple[int, bytes], memory)[0] == self._view.queries:
            return None
        point, is_open = self._move(memory)
        return Probe((point / self._view.cells,), 1, int(is_open))

    def hear(self, memory: Hashable, above: bool) -> Hashable:
        (step, counts), (point, is_open) = self._read(memory), self._move(memory)
        if is_open:
            counts[0, 0] = after_responses(counts[0, 0], [(point, above)])
        else:
            counts[1, 0, point] += 1
        return step + 1, counts.tobytes()

    def estimate(self, memory: Hashable, answered: Sequence[tuple[float, bool]]) -> float:
        cells = self._view.cells
        misses = after_responses(np.zeros(cells, np.int16), ((round(q * cells), r) for q, r in answered))
        return float((misses.argmin() + 0.5) / cells)

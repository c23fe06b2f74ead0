"""A policy for the public environment as a strategy that the audit can certify."""

from collections.abc import Hashable, Iterator, Sequence
from typing import cast

import numpy as np

from privgym.envs.audited import Policy
from privgym.envs.batch import read_choices
from privgym.envs.public import rules as kernels
from privgym.envs.public.episodes import PublicEpisodes, setting
from privgym.envs.public.rules import MOVES
from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, Pieces, PublicStrategy


class PublicAgent(PublicStrategy):
    """A policy for the public game, which is a function of one observation and its mask.

    Its memory is the queries left, and the sides of the reveal that its last move ended with.
    """

    query_cost = 40

    def __init__(self, name: str, problem: Problem, queries: int, policy: Policy) -> None:
        super().__init__(name, problem, "greedy, public moves")
        row = setting(problem, queries)
        self.units, self.first_memory, self.planned_queries = row[0], (queries, 0), queries
        self._policy, self._settings = policy, np.array([row])
        self._random = np.random.default_rng(0)  # It draws targets that are never used.
        self._batch = self._new_episode()

    def _new_episode(self) -> PublicEpisodes:
        episode = PublicEpisodes(self._settings, 0, 1)
        episode.restart(episode.over, self._random)
        return episode

    def play(self, ask: Ask, coins: Coins) -> float:
        """An episode of the game, which shows the policy what the environment would, and nothing more."""
        episode = self._new_episode()
        episode.oracle = ask
        while not episode.over[0]:
            episode.step(np.asarray(self._policy(episode.observe()[0], episode.masks()[0])))
        return episode.estimate()

    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        left, sides = cast(tuple[int, int], memory)
        return list(self._reveal(pieces, tuple(range(len(pieces))), left, sides))

    def _reveal(self, pieces: Pieces, group: tuple[int, ...], left: int, sides: int) -> Iterator[Branch]:
        for side in (0, 1):
            if part := tuple(index for at, index in enumerate(group) if sides >> at & 1 == side):
                yield from self._act(pieces, part, left)

    def _act(self, pieces: Pieces, group: tuple[int, ...], left: int) -> Iterator[Branch]:
        batch, state, sides, cut = self._batch, self._batch.states[0], 0, False
        kernels.load(batch.states, np.array([pieces[index] for index in group]), left)
        while not (sides or cut):  # A move that is not on offer only costs a query.
            if kernels.is_over(state):
                yield Branch(group)
                return
            action = np.asarray(self._policy(batch.observe()[0], batch.masks()[0]))
            kernels.move_all(batch.states, read_choices(action, 1, len(MOVES)), batch.over)
            left, sides, cut = int(state["left"]), int(state["sides"]), state["count"] > len(group)
        if cut:
            points = [low for low, _ in batch.pieces()]
            ends = [(index, *pieces[index]) for index in group]
            cuts = tuple(
                (index, point - low) for index, low, high in ends for point in points if low < point < high
            )
            yield Branch(group, cuts, (left, sides))
        else:
            yield from self._reveal(pieces, group, left, sides)

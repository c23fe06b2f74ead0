"""The public search game: a batch of its episodes, and a policy for it as a strategy."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from privgym.core import public_moves as kernels
from privgym.core.batch import Actions, Batch, Masks, Observations, read_choices
from privgym.core.coins import Coins
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, ceil_log2
from privgym.core.oracles import Ask, consult
from privgym.core.problem import Problem
from privgym.core.public import Branch, Pieces, PublicStrategy
from privgym.core.public_moves import MOST_LEVEL, MOVES, OBSERVATION_SIZE, STATE
from privgym.core.rules import read_queries

_MOST_UNITS = 2**53  # So that floats hold every position.


def setting(problem: Problem, queries: int) -> tuple[int, ...]:
    """A problem on the finest lattice that floats hold. Off it, ε is rounded down and δ up."""
    if problem.noise or problem.dimensions > 1:
        raise PrivgymError(f"the public environment has one dimension and no noise, unlike {problem}")
    if problem.level > MOST_LEVEL:
        raise PrivgymError(
            f"the public environment serves a level of at most {MOST_LEVEL}, not {problem.level}"
        )
    units = problem.level << problem.rounds
    for width in (problem.delta, problem.epsilon, problem.epsilon / problem.level):
        if (finer := math.lcm(units, width.denominator)) <= _MOST_UNITS:
            units = finer
    units <<= (_MOST_UNITS // units).bit_length() - 1
    cell, window = math.floor(problem.epsilon * units), math.ceil(problem.delta * units)
    rounds = ceil_log2(problem.delta / problem.epsilon)
    return units, cell, window, problem.level, rounds, read_queries(problem, queries)


class PublicEpisodes(Batch):
    """Episodes of the public game, each on one of the `settings`."""

    secrets = ("target", "problem")
    figures = ("queries", "accuracy", "leak", "estimate")

    def __init__(self, settings: NDArray[np.int64], penalty: float, count: int) -> None:
        self._settings, self._penalty = settings, penalty
        self.states, self.over = np.zeros(count, STATE), np.ones(count, np.bool_)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        kernels.restart(self.states, index, self._settings, secrets)
        self.over[index] = False

    @property
    def targets(self) -> Floats:
        targets: Floats = self.states["target"] / self.states["units"]
        return targets

    def step(self, actions: Actions) -> Floats:
        moves, rewards = read_choices(actions, len(self.over), len(MOVES)), np.zeros(len(self.over))
        if self.oracle:
            self._consult(self.oracle, moves)
        else:
            kernels.move_all(self.states, moves, self.over)
        kernels.reveal_all(self.states, self._penalty, self.over, rewards)
        return rewards

    def _consult(self, oracle: Ask, moves: Actions) -> None:
        """Make the move, and keep the left end of the piece that the responses leave in place of a target."""
        before, state = self.pieces(), self.states[0]
        if not state["asked"]:
            state["target"] = 0
        low, high = next(piece for piece in before if piece[0] == state["target"])
        kernels.move_all(self.states, moves, self.over)
        for point in sorted({start for start, _ in self.pieces()} - {start for start, _ in before}):
            above = consult(oracle, point / int(state["units"]))
            if low < point < high:
                low, high = (point, high) if above else (low, point)
        state["target"] = low

    def pieces(self) -> Pieces:
        """Those of the first episode."""
        rows = self.states["pieces"][0, : self.states["count"][0]].tolist()
        return tuple((low, low + width) for low, width, _ in rows)

    def estimate(self) -> float:
        """The middle of the target's piece in the first episode, correctly rounded."""
        state = self.states[0]
        low, high = next(piece for piece in self.pieces() if piece[1] > state["target"])
        return (low + high) / (2 * int(state["units"]))

    def observe(self) -> Observations:
        observations = np.zeros((len(self.over), OBSERVATION_SIZE), np.float32)
        kernels.observe(self.states, observations)
        return observations

    def masks(self) -> Masks:
        masks = np.empty((len(self.over), len(MOVES)), np.bool_)
        kernels.masks(self.states, masks)
        return masks

    def info(self) -> Floats:
        figures = np.empty((len(self.figures), len(self.over)))
        kernels.info(self.states, figures)
        return figures


class PublicAgent(PublicStrategy):
    """A policy for the public game, which is a function of one observation and its mask.

    Its memory is the queries left, and the sides of the reveal that its last move ended with.
    """

    query_cost = 40

    def __init__(
        self,
        name: str,
        problem: Problem,
        queries: int,
        policy: Callable[[Observations, Masks], Any],
        description: str,
    ) -> None:
        super().__init__(name, problem, description)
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

"""A batch of episodes of the public search game, over the kernels in rules.py."""

import math

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, ceil_log2
from privgym.envs.batch import Batch, read_choices
from privgym.envs.public import rules as kernels
from privgym.envs.public.rules import MOST_LEVEL, MOVES, OBSERVATION_SIZE, STATE, Setting
from privgym.search.oracles import Ask, consult
from privgym.search.problem import Problem, read_queries
from privgym.search.public_strategy import Pieces

_MOST_UNITS = 2**53  # So that floats hold every position.


def setting_for(problem: Problem, queries: int) -> Setting:
    """A problem in the finest units that floats hold. If they are not whole, ε is rounded down and δ up.

    Raises:
        PrivgymError: if the problem has noise, several dimensions or a level above 16, or if the queries are
            too few or too many.
    """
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
    return Setting(
        units=units,
        cell=math.floor(problem.epsilon * units),
        window=math.ceil(problem.delta * units),
        level=problem.level,
        tooth_halvings=ceil_log2(problem.delta / problem.epsilon),
        queries=read_queries(problem, queries),
    )


class PublicEpisodes(Batch):
    """Episodes of the public game, each on one row of `settings`, which the secret "problem" picks."""

    secrets = ("target", "problem")
    info_keys = ("queries", "accuracy", "leak", "estimate", "cost")

    def __init__(self, settings: NDArray[np.int64], penalty: float, count: int) -> None:
        self._settings = settings
        self._penalty = penalty
        self.states = np.zeros(count, STATE)
        self.over = np.ones(count, np.bool_)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        kernels.restart(self.states, index, self._settings, secrets)
        self.over[index] = False

    @property
    def targets(self) -> Floats:
        """The target of each episode, rounded down to a whole unit."""
        targets: Floats = self.states["target"] / self.states["units"]
        return targets

    def step(self, actions: Actions) -> Floats:
        moves = read_choices(actions, len(self.over), len(MOVES))
        rewards = np.zeros(len(self.over))
        if self.oracle:
            self._cut_with_oracle(self.oracle, moves)
        else:
            kernels.cut_all(self.states, moves, self.over)
        kernels.reveal_all(self.states, self._penalty, self.over, rewards)
        return rewards

    def _cut_with_oracle(self, oracle: Ask, moves: NDArray[np.int64]) -> None:
        """Make the move's cuts, and put each to the oracle.

        The target is unknown, so the left end of the piece that the responses leave stands in for it.
        """
        before = self.pieces()
        state = self.states[0]
        if not state["asked"]:
            state["target"] = 0
        low, high = next(piece for piece in before if piece[0] == state["target"])
        kernels.cut_all(self.states, moves, self.over)
        for point in sorted({start for start, _ in self.pieces()} - {start for start, _ in before}):
            above = consult(oracle, point / int(state["units"]))
            if low < point < high:
                low, high = (point, high) if above else (low, point)
        state["target"] = low

    def pieces(self) -> Pieces:
        """The ends of the first episode's pieces, in units."""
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
        values = np.empty((len(self.info_keys), len(self.over)))
        kernels.info(self.states, values)
        return values

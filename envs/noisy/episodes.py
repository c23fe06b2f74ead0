"""Private search with noisy responses, on a grid, as the learner itself sees it.

Each response is wrong with probability p, so none rules a cell out. It only multiplies the weight of the
cells on its other side by p/(1 − p). The posterior is therefore kept as whole numbers, the misses: how many
more responses speak against each cell than against the likeliest.
"""

import math

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Masks, Observations
from privgym.core.streams import keyed_uniform
from privgym.envs.search.episodes import Episodes, Game
from privgym.envs.search.rules import GridRules
from privgym.search.grid_posterior import Counts, count_against, odds_table, weigh
from privgym.search.oracles import Ask, consult
from privgym.search.problem import Problem

ESTIMATE, ACCURACY = 0, 1
"""The rows that `weigh` writes: the middle of the likeliest cell, and that cell's posterior mass."""


class NoisyRules(GridRules):
    """The grid's actions alone. The observation depends on every response, so the episodes make it."""

    def __init__(self, problem: Problem, queries: int, observation_size: int) -> None:
        super().__init__(problem, queries, "all")
        self.observation_size = observation_size

    def fill(self, transcripts: Floats, low: Floats, high: Floats, out: Observations) -> None:
        raise PrivgymError(
            "under noise a transcript and a bracket do not decide the observation: take it from reset or step"
        )


@compiled
def _add_noise(responses: Masks, keys: Floats, step: int, noise: float) -> None:
    """Flip each response with probability `noise`, by a draw that its episode's key and the step decide."""
    for at in range(len(responses)):
        responses[at] ^= keyed_uniform(keys[at], step, 0) < noise


@compiled
def _observe_own(
    misses: Counts, times_asked: Counts, odds: Floats, top_mass: Floats, spent: float, out: Observations
) -> None:
    """Write the own view. `top_mass` is the likeliest cell's, and `spent` the share of the queries asked."""
    cells = misses.shape[1]
    for at in range(len(misses)):
        posterior, asked = out[at, :cells], out[at, cells:]
        for cell in range(cells):
            posterior[cell] = odds[np.uint16(misses[at, cell])] * top_mass[at]
        for cell in range(cells):
            times = np.float32(times_asked[at, cell])
            asked[cell] = times / (times + np.float32(4))
        out[at, 2 * cells] = spent


class NoisyEpisodes(Episodes):
    """The learner sees its own posterior, and asks any point. The adversary guesses once, at the end."""

    secrets = ("target", "noise")
    info_keys: tuple[str, ...] = ("estimate", "accuracy", "adversary_success", "cost")

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
        self._problem = game.rules.problem
        self._cells = math.ceil(1 / self._problem.epsilon)
        self._odds = odds_table(self._problem.noise)
        self._noise = float(self._problem.noise)
        self._all = np.ones(count, np.bool_)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        self._misses, self._times_asked = np.zeros((2, len(index), self._cells), np.int16)
        self._belief = np.empty((2, len(index)))
        weigh(self._misses, self._odds, self._belief)

    def _respond(self, queries: Floats) -> Masks:
        responses = super()._respond(queries)
        _add_noise(responses, self._keys, len(self.responses), self._noise)
        return responses

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        return np.array([consult(oracle, float(queries[0]))])

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        points = self.game.rules.to_actions(queries)
        if shown.shape[1] == self.game.rules.queries:
            low = np.floor(self.targets * self._cells) / self._cells
            self.success = self._adversary.success(shown, low, low + 1 / self._cells, self._problem)
        self._times_asked[np.arange(len(points)), points] += 1
        count_against(self._misses, points, responses, self._all)
        weigh(self._misses, self._odds, self._belief)

    def _earned(self) -> Floats:
        earned: Floats = self._belief[ACCURACY] - self._penalty * self.success
        return earned

    def observe(self) -> Observations:
        observations = np.empty((len(self.over), 2 * self._cells + 1), np.float32)
        spent = len(self.responses) / self.game.rules.queries
        _observe_own(self._misses, self._times_asked, self._odds, self._belief[ACCURACY], spent, observations)
        return observations

    def info(self) -> Floats:
        return np.concatenate([self._belief, self.success[None], (self.success * self.over)[None]])

"""Private search with noisy responses, on a grid.

A posterior is kept as the number of responses that speak against each cell.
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


class NoisyRules(GridRules):
    """The grid's actions. What the learner sees depends on every response, so only its episodes know it."""

    def __init__(self, problem: Problem, queries: int, observation_size: int) -> None:
        super().__init__(problem, queries, "all")
        self.observation_size = observation_size

    def fill(self, transcripts: Floats, low: Floats, high: Floats, out: Observations) -> None:
        raise PrivgymError(
            "under noise a transcript and a bracket do not decide the observation: take it from reset or step"
        )


@compiled
def _flip(truths: Masks, secrets: Floats, step: int, noise: float) -> None:
    for at in range(len(truths)):
        truths[at] ^= keyed_uniform(secrets[at], step, 0) < noise


@compiled
def _observe_own(
    misses: Counts, asks: Counts, odds: Floats, top: Floats, spent: float, out: Observations
) -> None:
    cells = misses.shape[1]
    for at in range(len(misses)):
        posterior, asked = out[at, :cells], out[at, cells:]
        for cell in range(cells):
            posterior[cell] = odds[np.uint16(misses[at, cell])] * top[at]
        for cell in range(cells):
            asked[cell] = np.float32(asks[at, cell]) / (np.float32(asks[at, cell]) + np.float32(4))
        asked[cells] = spent


class NoisyEpisodes(Episodes):
    """The learner sees its own posterior, and asks any point. The adversary guesses once, at the end."""

    secrets = ("target", "noise")
    info_keys: tuple[str, ...] = ("estimate", "accuracy", "adversary_success")

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
        self._problem = game.rules.problem
        self._cells, self._odds = math.ceil(1 / self._problem.epsilon), odds_table(self._problem.noise)
        self._noise, self._everyone = float(self._problem.noise), np.ones(count, np.bool_)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        self._misses, self._asks = np.zeros((2, len(index), self._cells), np.int16)
        self._belief = np.empty((2, len(index)))
        weigh(self._misses, self._odds, self._belief)

    def _respond(self, queries: Floats) -> Masks:
        responses = super()._respond(queries)
        _flip(responses, self._luck, len(self.responses), self._noise)
        return responses

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        return np.array([consult(oracle, float(queries[0]))])

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        points = self.game.rules.to_actions(queries)
        if shown.shape[1] == self.game.rules.queries:
            low = np.floor(self.targets * self._cells) / self._cells
            self.success = self.game.adversary.success(shown, low, low + 1 / self._cells, self._problem)
        self._asks[np.arange(len(points)), points] += 1
        count_against(self._misses, points, responses, self._everyone)
        weigh(self._misses, self._odds, self._belief)

    def _earned(self) -> Floats:
        earned: Floats = self._belief[1] - self._penalty * self.success
        return earned

    def observe(self) -> Observations:
        observations = np.empty((len(self.over), 2 * self._cells + 1), np.float32)
        spent = len(self.responses) / self.game.rules.queries
        _observe_own(self._misses, self._asks, self._odds, self._belief[1], spent, observations)
        return observations

    def info(self) -> Floats:
        return np.concatenate([self._belief, self.success[None]])

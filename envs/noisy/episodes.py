"""Private search with noisy responses, on a grid, as the learner itself sees it.

Each response is wrong with probability p, so none rules a cell out. It only multiplies the weight of the
cells on its other side by p/(1 − p). The posterior is therefore kept as whole numbers, the misses: how many
more responses speak against each cell than against the likeliest.
"""

import math
from typing import Any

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
def _respond(targets: Floats, queries: Floats, keys: Floats, step: int, noise: float, out: Masks) -> None:
    """Each is wrong with probability `noise`, by a draw that its episode's key and the step decide."""
    for at in range(len(out)):
        out[at] = (targets[at] >= queries[at]) ^ (keyed_uniform(keys[at], step, 0) < noise)


@compiled
def _note_queries(queries: Floats, points: Any, times_asked: Counts, asked: Observations) -> None:
    """Turn each query into its point of the grid, and update that point's entry of the observation."""
    for at in range(len(queries)):
        points[at] = point = int(queries[at] * times_asked.shape[1] + 0.5)
        times_asked[at, point] += 1
        asked[at, point] = np.float32(times_asked[at, point]) / np.float32(times_asked[at, point] + 4)


@compiled
def _info(belief: Floats, success: Floats, over: Masks, out: Floats) -> None:
    for at in range(len(over)):
        out[0, at], out[1, at] = belief[ESTIMATE, at], belief[ACCURACY, at]
        out[2, at], out[3, at] = success[at], success[at] * over[at]


@compiled
def _returns(belief: Floats, success: Floats, penalty: float, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = belief[ACCURACY, at] - penalty * success[at]


@compiled
def _observe_own(
    misses: Counts, asked: Observations, odds: Floats, belief: Floats, spent: float, out: Observations
) -> None:
    """Write the own view. `spent` is the share of the queries that were asked."""
    cells = misses.shape[1]
    for at in range(len(misses)):
        posterior, own_asked, top_mass = out[at, :cells], out[at, cells:], belief[ACCURACY, at]
        for cell in range(cells):
            posterior[cell] = odds[np.uint16(misses[at, cell])] * top_mass
        for cell in range(cells):
            own_asked[cell] = asked[at, cell]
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
        self._seen_asked = np.zeros(self._misses.shape, np.float32)
        self._points = np.empty(len(index), np.int64)
        self._belief = np.empty((2, len(index)))
        weigh(self._misses, self._odds, self._belief)

    def _respond(self, queries: Floats) -> Masks:
        responses = np.empty(len(queries), np.bool_)
        _respond(self.targets, queries, self._keys, len(self.responses), self._noise, responses)
        return responses

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        return np.array([consult(oracle, float(queries[0]))])

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        if shown.shape[1] == self.game.rules.queries:
            low = np.floor(self.targets * self._cells) / self._cells
            self.success = self._adversary.success(shown, low, low + 1 / self._cells, self._problem)
        _note_queries(queries, self._points, self._times_asked, self._seen_asked)
        count_against(self._misses, self._points, responses, self._all)
        weigh(self._misses, self._odds, self._belief)

    def _earned(self) -> Floats:
        earned = np.empty(len(self.over))
        _returns(self._belief, self.success, self._penalty, earned)
        return earned

    def observe(self) -> Observations:
        observations = np.empty((len(self.over), 2 * self._cells + 1), np.float32)
        spent = len(self.responses) / self.game.rules.queries
        _observe_own(self._misses, self._seen_asked, self._odds, self._belief, spent, observations)
        return observations

    def info(self) -> Floats:
        values = np.empty((len(self.info_keys), len(self.over)))
        _info(self._belief, self.success, self.over, values)
        return values

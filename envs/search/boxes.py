"""Private search on a grid in several dimensions: the grid's rules, once for each axis.

A query is coded as one number, its axis plus its point, so 1.25 asks 0.25 on axis 1. A bracket is a box, and
`low` and `high` have a column for each axis.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.search.episodes import Episodes, Game, hit_chance
from privgym.envs.search.rules import GridRules
from privgym.search.adversary import Adversary
from privgym.search.oracles import Ask, consult
from privgym.search.problem import Problem
from privgym.search.transcripts import HIDDEN, split_by_axis


class BoxRules(GridRules):
    """Action a asks (a mod N)/N on the axis ⌊a/N⌋."""

    def __init__(self, problem: Problem, queries: int, mask: str = "midpoints") -> None:
        super().__init__(problem, queries, mask)
        self.dimensions = problem.dimensions
        self.one_axis = GridRules(problem.basic, queries, mask)
        self.observation_size *= self.dimensions
        self.choices = self.dimensions * self.cells
        self.description = f"grid of {self.cells} cells on each of {self.dimensions} axes"
        self._points = (np.arange(self.dimensions)[:, None] + self._points).ravel()

    def start(self, count: int) -> tuple[Floats, Floats]:
        return np.zeros((count, self.dimensions)), np.ones((count, self.dimensions))

    def locate(self, queries: Floats) -> tuple[Any, Floats]:
        axes = queries.astype(np.intp)
        return (np.arange(len(queries)), axes), queries - axes

    def narrow(self, low: Floats, high: Floats, queries: Floats, responses: Masks) -> tuple[Floats, Floats]:
        where, points = self.locate(queries)
        low, high = low.copy(), high.copy()
        low[where], high[where] = self.one_axis.narrow(low[where], high[where], points, responses)
        return low, high

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        by_axis = np.stack(split_by_axis(transcripts, self.dimensions), axis=1)
        sides = by_axis.reshape(low.size, transcripts.shape[1])
        return self.one_axis.observe(sides, low.ravel(), high.ravel()).reshape(len(transcripts), -1)

    def masks(self, transcripts: Floats) -> Masks:
        masks = np.hstack([self.one_axis.masks(each) for each in split_by_axis(transcripts, self.dimensions)])
        if self.mask != "all":  # Only the first axis offers its pass, and only once every axis is finished.
            passes = masks[:, :: self.cells]
            passes &= passes.all(axis=1, keepdims=True) & (np.arange(self.dimensions) == 0)
        return masks

    def to_actions(self, queries: Floats) -> Actions:
        (_, axes), points = self.locate(queries)
        actions: Actions = axes * self.cells + self.one_axis.to_actions(points)
        return actions


@compiled
def _respond(targets: Floats, queries: Floats, out: Masks) -> None:
    for at in range(len(out)):
        axis = np.uint32(queries[at])
        out[at] = targets[at, axis] >= queries[at] - axis


@compiled
def _record(
    queries: Floats, responses: Masks, low: Floats, high: Floats, counts: Any, transcripts: Floats
) -> None:
    """Narrow the side that each query asks about, and add the query to that side's transcript."""
    dimensions = low.shape[1]
    for at in range(len(queries)):
        axis = np.uint32(queries[at])
        side = np.uint64(at * dimensions + axis)
        point = queries[at] - axis
        low[at, axis] = max(low[at, axis], point if responses[at] else 0.0)
        high[at, axis] = min(high[at, axis], 1.0 if responses[at] else point)
        transcripts[np.uint64(counts[side]), side] = point
        counts[side] += 1


@compiled
def _multiply_sides(shares: Floats, out: Floats) -> None:
    dimensions = len(shares) // len(out)
    for at in range(len(out)):
        out[at] = 1.0
        for side in range(at * dimensions, (at + 1) * dimensions):
            out[at] *= shares[np.uint64(side)]


@compiled
def _returns(low: Floats, high: Floats, success: Floats, epsilon: float, penalty: float, out: Floats) -> None:
    for at in range(len(out)):
        volume = 1.0
        for axis in range(low.shape[1]):
            volume *= max(high[at, axis] - low[at, axis], epsilon)
        out[at] = -math.log2(volume) - penalty * success[at]


@compiled
def _info(low: Floats, high: Floats, success: Floats, over: Masks, epsilon: float, out: Floats) -> None:
    accuracies, successes, costs = out[-3], out[-2], out[-1]
    for at in range(len(over)):
        accuracies[at] = 1.0
        successes[at] = success[at]
        costs[at] = success[at] * over[at]
    for axis in range(low.shape[1]):
        estimates = out[axis]
        for at in range(len(over)):
            estimates[at] = (low[at, axis] + high[at, axis]) / 2
            accuracies[at] *= hit_chance(high[at, axis] - low[at, axis], epsilon)


class BoxEpisodes(Episodes):
    """Searches in several dimensions. The return counts the bits learned on all the axes.

    Each side of each box is also kept as a search in one dimension, so that one call serves all the axes.
    """

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
        assert isinstance(game.rules, BoxRules)
        self._one_axis = game.rules.one_axis
        axes = range(game.rules.problem.dimensions)
        self.secrets = tuple(f"target_{axis}" for axis in axes)
        self.info_keys = (*(f"estimate_{axis}" for axis in axes), "accuracy", "adversary_success", "cost")

    def _fix(self, secrets: Floats, options: Mapping[str, Any]) -> None:
        """Take the option "target" too, with a number for each axis."""
        if "target" in options:
            if np.shape(options["target"])[-1:] != (len(self.secrets),):
                raise PrivgymError(f"the target must have a number for each axis, not {options['target']!r}")
            options = dict(zip(self.secrets, np.transpose(options["target"]), strict=True))
        super()._fix(secrets, options)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        self.targets = secrets.T
        self._side_counts = np.zeros(self.low.size, np.int64)
        self._side_transcripts = np.full((self.game.rules.queries, self.low.size), HIDDEN)
        self._guesses_by_side = type(self._adversary).box_success is Adversary.box_success

    def _respond(self, queries: Floats) -> Masks:
        responses = np.empty(len(queries), np.bool_)
        _respond(self.targets, queries, responses)
        return responses

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        (_, axes), points = self.game.rules.locate(queries)
        return np.array([consult(oracle, float(points[0]), int(axes[0]))])

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        rules = self.game.rules
        if self.oracle and np.greater_equal(*rules.narrow(self.low, self.high, queries, responses)).any():
            raise PrivgymError("the oracle's responses fit no target")
        _record(queries, responses, self.low, self.high, self._side_counts, self._side_transcripts)
        if self._guesses_by_side:
            transcripts = self._side_transcripts[: shown.shape[1]].T
            self.success = np.empty(len(queries))
            _multiply_sides(
                self._adversary.success(transcripts, self.low.ravel(), self.high.ravel(), rules.problem),
                self.success,
            )
        else:
            self.success = self._adversary.box_success(shown, self.low, self.high, rules.problem)

    def _earned(self) -> Floats:
        earned = np.empty(len(self.over))
        _returns(self.low, self.high, self.success, self._epsilon, self._penalty, earned)
        return earned

    def observe(self) -> Observations:
        transcripts = self._side_transcripts[: len(self.responses)].T
        return self._one_axis.observe(transcripts, self.low.ravel(), self.high.ravel()).reshape(
            len(self.over), -1
        )

    def info(self) -> Floats:
        values = np.empty((len(self.info_keys), len(self.over)))
        _info(self.low, self.high, self.success, self.over, self._epsilon, values)
        return values

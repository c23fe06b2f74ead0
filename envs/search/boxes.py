"""Private search on a grid in several dimensions: the grid's rules, once for each axis.

A query is coded as one number, its axis plus its point, so 1.25 asks 0.25 on axis 1. A bracket is a box, and
`low` and `high` have a column for each axis.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.search.episodes import Episodes, Game, hit_chance
from privgym.envs.search.rules import GridRules
from privgym.search.adversary import split_by_axis
from privgym.search.oracles import Ask, consult
from privgym.search.problem import Problem


class BoxRules(GridRules):
    """Action a asks (a mod N)/N on the axis ⌊a/N⌋."""

    def __init__(self, problem: Problem, queries: int, mask: str = "midpoints") -> None:
        super().__init__(problem, queries, mask)
        self.dimensions = problem.dimensions
        self._one_axis = GridRules(problem.basic, queries, mask)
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
        low[where], high[where] = self._one_axis.narrow(low[where], high[where], points, responses)
        return low, high

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        observations = np.empty(
            (len(transcripts), self.dimensions, self._one_axis.observation_size), np.float32
        )
        for axis, queries in enumerate(split_by_axis(transcripts, self.dimensions)):
            self._one_axis.fill(queries, low[:, axis], high[:, axis], observations[:, axis])
        return observations.reshape(len(transcripts), -1)

    def masks(self, transcripts: Floats) -> Masks:
        masks = np.hstack(
            [self._one_axis.masks(each) for each in split_by_axis(transcripts, self.dimensions)]
        )
        if self.mask != "all":  # Only the first axis offers its pass, and only once every axis is finished.
            passes = masks[:, :: self.cells]
            passes &= passes.all(axis=1, keepdims=True) & (np.arange(self.dimensions) == 0)
        return masks

    def to_actions(self, queries: Floats) -> Actions:
        (_, axes), points = self.locate(queries)
        actions: Actions = axes * self.cells + self._one_axis.to_actions(points)
        return actions


class BoxEpisodes(Episodes):
    """Searches in several dimensions. The return counts the bits learned on all the axes."""

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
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

    def _respond(self, queries: Floats) -> Masks:
        where, points = self.game.rules.locate(queries)
        responses: Masks = self.targets[where] >= points
        return responses

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        (_, axes), points = self.game.rules.locate(queries)
        return np.array([consult(oracle, float(points[0]), int(axes[0]))])

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        rules = self.game.rules
        low, high = rules.narrow(self.low, self.high, queries, responses)
        if self.oracle and (low >= high).any():
            raise PrivgymError("the oracle's responses fit no target")
        self.success = self._adversary.box_success(shown, low, high, rules.problem)
        self.low, self.high = low, high

    def _earned(self) -> Floats:
        sides = np.maximum(self.high - self.low, self._epsilon).T
        earned: Floats = -np.log2(np.prod([*sides], axis=0)) - self._penalty * self.success
        return earned

    def info(self) -> Floats:
        accuracy = np.prod([*hit_chance(self.high - self.low, self._epsilon).T], axis=0)
        return np.vstack([(self.low + self.high).T / 2, accuracy, self.success, self.success * self.over])

"""An adversary: sees transcripts, and guesses a window of width δ."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Masks, Observations, as_scalar, is_finite
from privgym.core.time_limits import TIMEOUT, Guard, Runaway
from privgym.search.guesses import Guess
from privgym.search.problem import Problem
from privgym.search.transcripts import HIDDEN, split_by_axis

ActionModel = Callable[..., Floats]
"""A policy's sampled mode: given a batch of observations and any masks, each action's probability."""


class Adversary(ABC):
    """Guesses where the target is from the queries alone. It is never given a response or a target.

    Subclasses set `name` and implement `guess`.
    """

    name: str
    problem: Problem | None = None
    """The one problem that it is for, if it does not suit them all."""
    most_queries: float = math.inf
    """The longest transcript that it takes."""
    catches_up = False
    """Whether, under partial watching, seeing a query tells it all the earlier ones too."""
    knows_policy = False
    """Whether it has `action_probabilities`, from which an environment can work out its exact posterior."""
    sharpness: float | None = math.inf
    """How firmly it prefers the heaviest window of a posterior, as in `Guess.against`."""

    def action_probabilities(self, observations: Observations, masks: Masks | None = None) -> Floats:
        """The learner's `ActionModel`, if this adversary `knows_policy`."""
        raise NotImplementedError

    def for_episodes(self, rules: Any, count: int) -> "Adversary":
        """What an environment asks about so many episodes, which are starting under its `rules`.

        By default that is this adversary. One that keeps state from step to step returns a new object.
        """
        return self

    def check(self, problem: Problem) -> None:
        """Raise PrivgymError if this adversary is for another problem."""
        if self.problem not in (None, problem.stated, problem.unit):
            raise PrivgymError(f"the adversary {self.name} is for {self.problem}, not for {problem}")

    @abstractmethod
    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        """Guess a window for each transcript.

        Args:
            transcripts: shaped (transcripts, queries so far), with HIDDEN for a query that was not seen.
            problem: the problem that the learner is solving. It and the queries are moved to [0, 1).

        Returns:
            A guess with a row for each transcript. `Guess.at` makes one from points.
        """

    def success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        """The chance that each guess holds the target. The environments' rewards come from this.

        Args:
            transcripts: as for `guess`.
            low: for each transcript, the low end of the learner's bracket.
            high: its high end.
            problem: as for `guess`.
        """
        transcripts = transcripts.view()
        transcripts.flags.writeable = False
        return self.guess(transcripts, problem).success(low, high, problem.prior)

    def box_success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        """`success` in several dimensions, where each axis is guessed from its own queries.

        The transcripts are coded by `encode_axes`, and `low` and `high` have a column for each axis.
        """
        sides = zip(split_by_axis(transcripts, problem.dimensions), low.T.copy(), high.T.copy(), strict=True)
        chances: Floats = np.prod([self.success(*side, problem) for side in sides], axis=0)
        return chances


class PastEpisode(NamedTuple):
    """A search that is over, with its target revealed, on [0, 1): what a learned adversary trains on."""

    queries: tuple[float, ...]
    target: float


def read_sharpness(sharpness: float) -> float:
    """Return a `sharpness` for `Guess.against`. Raises PrivgymError unless it is above 0."""
    if not (sharpness == math.inf or (is_finite(sharpness) and sharpness > 0)):
        raise PrivgymError(f"sharpness must be a positive number, not {sharpness!r}")
    return sharpness


class FunctionAdversary(Adversary):
    """A user's function, which takes the seen queries as a tuple of floats and returns a point.

    Both are in the user's units.

    A guess raises PrivgymError if the function raises, runs out of time, or returns no finite number.
    """

    def __init__(self, function: Callable[[tuple[float, ...]], float], name: str) -> None:
        self.function = function
        self.name = name

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        stated = problem.stated
        points = [self._point(tuple(stated.from_unit(row[row != HIDDEN]).tolist())) for row in transcripts]
        return Guess.at(stated.to_unit(np.array(points)), problem)

    def _point(self, queries: tuple[float, ...]) -> float:
        try:
            with Guard(TIMEOUT):
                point = as_scalar(self.function(queries))
        except Runaway as runaway:
            raise PrivgymError(f"the adversary {self.name} does not stop: {runaway}") from None
        except (Exception, SystemExit) as error:
            raise PrivgymError(f"the adversary {self.name} raised {error!r}") from error
        if not is_finite(point):
            raise PrivgymError(f"the adversary {self.name} guessed {point!r}, which is not a finite number")
        return float(point)

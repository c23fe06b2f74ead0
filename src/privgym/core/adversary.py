"""An adversary: sees transcripts, and guesses a window of width δ."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats, is_finite
from privgym.core.problem import Problem
from privgym.core.windows import overlap


@dataclass(frozen=True)
class Guess:
    """For each transcript, the windows that the adversary may name and the chance that it names each."""

    starts: Floats
    """The windows' left ends, shaped (transcripts, windows)."""
    weights: Floats
    width: float

    @classmethod
    def at(cls, points: Floats, problem: Problem) -> "Guess":
        """One window for each transcript, centred on its point."""
        width = float(problem.delta)
        return cls(points[:, None] - width / 2, np.ones((len(points), 1)), width)

    def rows(self, index: "np.typing.NDArray[np.intp]") -> "Guess":
        """The guesses for the chosen transcripts."""
        return Guess(self.starts[index], self.weights[index], self.width)

    def success(self, low: Floats, high: Floats) -> Floats:
        """The chance that the named window holds a target that is uniform on [low, high)."""
        shared = overlap(self.starts, self.width, low[:, None], high[:, None])
        chance: Floats = (self.weights * shared).sum(axis=1) / (high - low)
        return chance


def query_cells(transcripts: Floats, problem: Problem) -> Guess:
    """Each query's cell of the δ-partition, with weight 1, or 0 for a query outside [0, 1)."""
    width = float(problem.delta)
    inside = (transcripts >= 0) & (transcripts < 1)
    cells = np.floor((np.where(inside, transcripts, 0.0) + SLACK) / width)
    return Guess(cells * width, inside.astype(np.float64), width)


class Adversary(ABC):
    """Guesses from the queries alone. It is never given a response or a target."""

    name: str

    @abstractmethod
    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        """Guess for each row of `transcripts`, which is shaped (transcripts, queries so far)."""


class FunctionAdversary(Adversary):
    """A user's function, which takes one transcript as a tuple of floats and returns a point."""

    def __init__(self, function: Callable[[tuple[float, ...]], float], name: str) -> None:
        self.function = function
        self.name = name

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess.at(np.array([self._point(tuple(row)) for row in transcripts.tolist()]), problem)

    def _point(self, queries: tuple[float, ...]) -> float:
        try:
            point = self.function(queries)
        except Exception as error:
            raise PrivgymError(f"the adversary {self.name} raised {error!r}") from error
        if not is_finite(point):
            raise PrivgymError(f"the adversary {self.name} guessed {point!r}, which is not a finite number")
        return float(point)

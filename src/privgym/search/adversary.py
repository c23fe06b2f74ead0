"""An adversary: sees transcripts, and guesses a window of width δ."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, shared
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats, as_scalar, is_finite
from privgym.core.time_limits import TIMEOUT, Guard, Runaway
from privgym.search.problem import Problem
from privgym.search.windows import overlap

HIDDEN = -1.0
"""Stands in a transcript for a query that the adversary does not see."""


_LAST = 1 - 2.0**-51


def on_one_line(axes: Any, queries: Any) -> Floats:
    """Queries in several dimensions as the environments and the weaker adversaries code them: axis + query.

    That drops low bits, and moves queries from outside [0, 1) into it, so the audit never compares them.
    """
    coded: Floats = np.add(axes, np.clip(queries, 0, _LAST))
    return coded


@compiled
def _sort_by_axis(transcripts: Floats, out: Floats, counts: Any) -> None:
    for at in range(len(transcripts)):
        for step in range(transcripts.shape[1]):
            axis = int(transcripts[at, step])
            out[axis, counts[at, axis], at] = transcripts[at, step] - axis
            counts[at, axis] += 1


def each_axis(transcripts: Floats, dimensions: int) -> list[Floats]:
    """The queries on each axis, in their order, filled up with HIDDEN."""
    if dimensions == 1:
        return [transcripts]
    counts = np.zeros((len(transcripts), dimensions), np.int64)
    split = np.full((dimensions, transcripts.shape[1], len(transcripts)), HIDDEN)
    _sort_by_axis(transcripts, split, counts)
    return [each.T for each in split]


@compiled
def _window_masses(edges: Floats, density: Floats, width: float, starts: Floats, masses: Floats) -> None:
    """The windows that start, then those that end, on an edge of each piece."""
    pieces = density.shape[1]
    for at in range(len(edges)):
        for side in range(2):
            first = 0
            for piece in range(pieces):
                start, mass = min(max(edges[at, piece + side] - side * width, 0.0), 1 - width), 0.0
                while first + 1 < pieces and edges[at, first + 1] <= start:
                    first += 1
                for other in range(first, pieces):
                    if edges[at, other] >= start + width:
                        break
                    mass += density[at, other] * overlap(start, width, edges[at, other], edges[at, other + 1])
                starts[at, side * pieces + piece], masses[at, side * pieces + piece] = start, mass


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
        width = problem.window
        return cls(points[:, None] - width / 2, np.ones((len(points), 1)), width)

    @classmethod
    def from_start(cls, start: float, problem: Problem) -> "Guess":
        """One window for one transcript."""
        return cls(np.array([[start]]), np.ones((1, 1)), problem.window)

    @classmethod
    def against(cls, edges: Floats, density: Floats, problem: Problem, sharpness: float) -> "Guess":
        """The guess against densities that are constant between `edges`.

        The window is drawn from a softmax of `sharpness` times the masses of the windows that have an end on
        an edge. The best window is always among them, and infinite sharpness takes it.
        """
        width, (starts, masses) = problem.window, np.empty((2, len(edges), 2 * density.shape[1]))
        _window_masses(np.ascontiguousarray(edges), np.ascontiguousarray(density), width, starts, masses)
        if sharpness == math.inf:
            return cls.at(starts[np.arange(len(starts)), masses.argmax(axis=1)] + width / 2, problem)
        weights = np.exp(sharpness * (masses - masses.max(axis=1, keepdims=True)))
        return cls(starts, weights / weights.sum(axis=1, keepdims=True), width)

    def rows(self, index: NDArray[np.intp]) -> "Guess":
        """The guesses for the chosen transcripts."""
        return Guess(self.starts[index], self.weights[index], self.width)

    def likeliest(self) -> list[tuple[float, float]]:
        """The left end and the chance of each window for the first transcript, the likeliest first."""
        starts, index = np.unique(self.starts[0], return_inverse=True)
        chances = np.bincount(index, self.weights[0])
        return [(starts[i], chances[i]) for i in np.argsort(-chances, kind="stable") if chances[i] > 0]

    def success(self, low: Floats, high: Floats) -> Floats:
        """The chance that the named window holds a target that is uniform on [low, high)."""
        inside = overlap(self.starts, self.width, low[:, None], high[:, None])
        chance: Floats = (self.weights * inside).sum(axis=1) / (high - low)
        return chance


@shared
def query_cell(query: Any, width: float) -> tuple[Any, Any]:
    """The left end of a query's cell of the δ-partition, and 1, or 0 for a query outside [0, 1)."""
    inside = (query >= 0) & (query < 1)
    return np.floor((query * inside + SLACK) * (1 / width)) * width, inside * 1.0


def query_cells(transcripts: Floats, problem: Problem) -> Guess:
    return Guess(*query_cell(transcripts, problem.window), problem.window)


class Adversary(ABC):
    """Guesses from the queries alone. A guess is never given a response or a target."""

    name: str
    problem: Problem | None = None
    """The one problem that it is for, if it does not suit them all."""
    most_queries: float = math.inf
    """The longest transcript that it takes."""
    catches_up = False
    """Whether, under partial watching, seeing a query tells it all the earlier ones too."""

    def check(self, problem: Problem) -> None:
        if self.problem not in (None, problem):
            raise PrivgymError(f"the adversary {self.name} is for {self.problem}, not for {problem}")

    @abstractmethod
    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        """Guess for each row of `transcripts`, which is shaped (transcripts, queries so far)."""

    def success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        """The chance that each guess holds a target that is uniform on [low, high). Rewards come from it."""
        transcripts = transcripts.view()
        transcripts.flags.writeable = False
        return self.guess(transcripts, problem).success(low, high)

    def box_success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        """The same in several dimensions, with a column an axis. It guesses each from its own queries."""
        sides = zip(each_axis(transcripts, problem.dimensions), low.T.copy(), high.T.copy(), strict=True)
        chances: Floats = np.prod([self.success(*side, problem) for side in sides], axis=0)
        return chances


class PastEpisode(NamedTuple):
    """A search that is over, with its target revealed: what a learned adversary trains on."""

    queries: tuple[float, ...]
    target: float


def read_sharpness(sharpness: float) -> float:
    if not (sharpness == math.inf or (is_finite(sharpness) and sharpness > 0)):
        raise PrivgymError(f"sharpness must be a positive number, not {sharpness!r}")
    return sharpness


class FunctionAdversary(Adversary):
    """A user's function, which takes the seen queries as a tuple of floats and returns a point."""

    def __init__(self, function: Callable[[tuple[float, ...]], float], name: str) -> None:
        self.function = function
        self.name = name

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess.at(
            np.array([self._point(tuple(row[row != HIDDEN].tolist())) for row in transcripts]), problem
        )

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
